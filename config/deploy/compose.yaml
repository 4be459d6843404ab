# Three replicas behind nginx on ports 8000 (HTTP) and 8001 (gRPC). MODELS names the folder to
# serve, and MEMORY is what each replica may use. Scrape each one's own port 8002.
x-replica: &replica
  build: ../..
  volumes: ["${MODELS:-../../examples/digits}:/models:ro"]
  environment: {INFERD_GRPC_PORT: "8001", INFERD_METRICS_PORT: "8002"}
  mem_limit: ${MEMORY:-2g}
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 30s

services:
  inferd-1: *replica
  inferd-2: *replica
  inferd-3: *replica
  proxy:
    image: nginx:stable-alpine
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    restart: unless-stopped
    depends_on: [inferd-1, inferd-2, inferd-3]
