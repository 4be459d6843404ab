#!/bin/sh
# Usage: tests/deploy/image.sh WORK_DIR
# Builds the Dockerfile, starts it in several ways under a user that it does not know, and calls it.
set -eu
. tests/deploy/common.sh
LIMIT_BYTES=50000000 USER_ID=12345
mkdir -p "$1"
work=$(realpath "$1")
install -D -m 644 examples/digits/digits.onnx "$work/models/digits/1/model.onnx"

# Each engine has `build`, which sets $bytes; `start ENTRYPOINT ARG...`, with "" for the image's
# own; `published PORT`; `health_check`; and `stop`.

docker_build() {
    docker build --tag inferd .
    container=$(docker create inferd)
    trap 'docker rm --force "$container" >/dev/null' EXIT
    bytes=$(docker export "$container" | wc -c)
}

docker_start() {
    docker rm "$container" >/dev/null
    entrypoint=$1
    shift
    container=$(docker run --detach --read-only --cap-drop ALL --user $USER_ID \
        $(printf -- '--publish 127.0.0.1::%s ' 8000 8001 8002 8080 9000) \
        --volume "$work/models:/mnt/models:ro" ${entrypoint:+--entrypoint "$entrypoint"} inferd "$@")
    sleep 1
}

docker_published() {
    docker port "$container" "$1" | sed 's/.*://'
}

docker_health_check() {
    docker exec "$container" $(docker inspect --format '{{join (slice .Config.Healthcheck.Test 1) " "}}' inferd)
}

docker_stop() {
    docker stop "$container" >/dev/null
    [ "$(docker wait "$container")" = 0 ]
}

store() {
    buildah --root "$work/store" --runroot "$work/run" --storage-driver overlay "$@"
}

# With no registry to pull from, a minimal Debian stands in for the base image.
make_base_image() {
    minimal_debian "$work/base.tar"
    base=$(store from scratch)
    store add --quiet "$base" "$work/base.tar" /
    store config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$base"
    store commit --quiet --rm "$base" debian:bookworm-slim
    rm "$work/base.tar"
}

image_config() {
    store inspect --type image --format "{{range .Docker.Config.$1}}{{.}} {{end}}" inferd
}

buildah_build() {
    store images debian:bookworm-slim >/dev/null 2>&1 || make_base_image
    store build --isolation chroot --pull-never --layers --format docker --tag inferd .
    container=$(store from --pull-never inferd)
    trap '[ -z "${server:-}" ] || kill $server; store rm "$container" >/dev/null' EXIT
    root=$(store mount "$container")
    bytes=$(tar -C "$root" -c . | wc -c)
    mkdir "$root/proc" "$root/mnt"
    cp -r "$work/models" "$root/mnt/"
    inside="env -i $(image_config Env) $(command -v chroot) --userspec $USER_ID:$USER_ID $root"
    curl() {
        nsenter --target "$server" --net curl "$@"
    }
}

# As process 1, in a network that has only its own loopback.
buildah_start() {
    entrypoint=${1:-$(image_config Entrypoint)}
    shift
    [ $# -gt 0 ] || set -- $(image_config Cmd)
    rm -f "$work/log"
    unshare --net --pid --kill-child --mount-proc="$root/proc" \
        sh -c 'ip link set lo up && exec "$@"' sh $inside $entrypoint "$@" 2>"$work/log" &
    parent=$!
    await "$work/log" 'info *ready' $parent
    server=$(pgrep --parent $parent)
    ! grep ' on ' "$work/log" | grep -v '0\.0\.0\.0:' | grep ':[0-9]*$' || fail "it is not on 0.0.0.0"
}

buildah_published() {
    echo "$1"
}

buildah_health_check() {
    command=$(image_config Healthcheck.Test)
    nsenter --target "$server" --net --pid --mount $inside ${command#CMD}
}

buildah_stop() {
    kill "$server"
    server=
    wait $parent
}

url() {
    echo "http://127.0.0.1:$(${engine}_published "$1")"
}

# Usage: ask_http PORT. On /v2, which every way of starting has.
ask_http() {
    curl -fsS --retry 10 --retry-connrefused -o /dev/null "$(url "$1")/v2/health/ready"
    pixels=$(grep -o '\[\[.*\]\]' examples/digits/request.json)
    curl -fsS "$(url "$1")/v2/models/digits/infer" \
        -d '{"inputs":[{"name":"pixels","datatype":"FP32","shape":[1,64],"data":'"$pixels}]}" |
        expect_a_seven
}

# Usage: ask_grpc PORT. The messages are {name: "digits"} and {ready: true}, each after its length.
ask_grpc() {
    answer=$(printf '\0\0\0\0\10\12\6digits' | curl -fsS --http2-prior-knowledge --data-binary @- \
        -H 'content-type: application/grpc' -H 'te: trailers' \
        "$(url "$1")/inference.GRPCInferenceService/ModelReady" | od -An -tx1)
    [ "$answer" = ' 00 00 00 00 02 08 01' ] || fail "gRPC on port $1 answered '$answer'"
    echo "gRPC on port $1 has the example ready."
}

# Usage: ask_metrics PORT, after one request.
ask_metrics() {
    curl -fsS "$(url "$1")/metrics" | grep '^nv_inference_request_success{model="digits",.*} 1$' ||
        fail "port $1 has not counted the request"
}

start() {
    echo "Starting the image with: $*"
    ${engine}_start "$@"
}

finish() {
    ${engine}_health_check || fail "the health check does not pass"
    ${engine}_stop || fail "it did not stop cleanly"
}

if docker info >/dev/null 2>&1; then engine=docker; else engine=buildah; fi
${engine}_build

start ""
ask_example "$(${engine}_published 8000)" examples/digits/request.json
ask_grpc 8001
finish

# HTTP may have the port that gRPC would take.
start "" serve /models --port 8001
ask_http 8001
finish

# As KServe starts Triton.
start "" tritonserver --model-store=/mnt/models --grpc-port=9000 --http-port=8080 \
    --allow-grpc=true --allow-http=true
ask_http 8080
ask_grpc 9000
ask_metrics 8002
finish

# As a pod's `command` does, with Triton's own ports.
for program in tritonserver /opt/tritonserver/bin/tritonserver; do
    start $program --model-repository=/mnt/models
    ask_http 8000
    ask_grpc 8001
    ask_metrics 8002
    finish
done

echo "The image unpacks to $(numfmt --to=si "$bytes")B."
[ "$bytes" -lt $LIMIT_BYTES ] || fail "the image is larger than $LIMIT_BYTES bytes"
