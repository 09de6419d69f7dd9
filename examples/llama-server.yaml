# gistline in front of: llama-server -m MODEL.gguf --jinja --chat-template-file examples/smollm2-tools.jinja
upstreams:
  llama: {type: openai, base_url: "http://127.0.0.1:8080/v1"}
routes:
  - {name: fused, upstream: llama, policy: concise}
  - {name: two-stage, upstream: llama, policy: {type: concise, mode: two-stage}}
