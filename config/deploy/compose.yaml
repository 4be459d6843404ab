# Three replicas behind nginx on port 8000. MODELS names the folder to serve, and MEMORY is
# what each replica may use.
x-replica: &replica
  build: ../..
  volumes: ["${MODELS:-../../examples/digits}:/models:ro"]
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
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    restart: unless-stopped
    depends_on: [inferd-1, inferd-2, inferd-3]
