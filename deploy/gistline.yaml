# For the replicas in compose.yaml. The audit log is at its default place, on each replica's own volume.
upstreams:
  provider: {type: openai, base_url: "${UPSTREAM_URL}", api_key: "${UPSTREAM_KEY}"}
routes:
  - {name: default, upstream: provider}
state: "${STATE_URL}"
client_keys: "${GISTLINE_KEY}"
audit: {keep_days: 90}
