# Two replicas on one Redis: GISTLINE_KEY=… UPSTREAM_KEY=… docker compose up
name: gistline

x-replica: &replica
  build: .
  command: [--config, /etc/gistline/gistline.yaml]
  environment:
    GISTLINE_KEY: ${GISTLINE_KEY:?choose the key that clients will send}
    UPSTREAM_KEY: ${UPSTREAM_KEY:?give the provider's API key}
    UPSTREAM_URL: ${UPSTREAM_URL:-https://api.openai.com/v1}
    STATE_URL: redis://redis:6379/0
  networks: [default, state]
  depends_on:
    redis: {condition: service_healthy}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 610s # longer than limits.drain_seconds
  restart: unless-stopped

services:
  a:
    <<: *replica
    ports: ["127.0.0.1:8484:8484"]
    volumes: ["./deploy:/etc/gistline:ro", "a:/data"]
  b:
    <<: *replica
    ports: ["127.0.0.1:8485:8484"]
    volumes: ["./deploy:/etc/gistline:ro", "b:/data"]
  redis:
    image: redis:7-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory, 512mb, --maxmemory-policy, volatile-lru]
    networks: [state]
    volumes: ["redis:/data"]
    healthcheck: {test: [CMD, redis-cli, ping], interval: 5s}
    restart: unless-stopped

networks:
  state: {internal: true}

volumes: {a: {}, b: {}, redis: {}}
