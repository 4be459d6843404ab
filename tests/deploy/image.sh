#!/bin/sh
# Usage: tests/deploy/image.sh WORK_DIR
# Builds the Dockerfile and calls the example in it, under a user that the image does not know.
set -eu
. tests/deploy/common.sh
LIMIT_BYTES=50000000 USER_ID=12345
mkdir -p "$1"
work=$(realpath "$1")

with_docker() {
    docker build --tag inferd .
    container=$(docker run --detach --read-only --cap-drop ALL --user $USER_ID \
        --publish 127.0.0.1::8000 inferd)
    trap 'docker rm --force "$container" >/dev/null' EXIT
    bytes=$(docker export "$container" | wc -c)
    sleep 1
    ask_example "$(docker port "$container" 8000 | sed 's/.*://')" examples/digits/request.json
    docker exec "$container" /usr/bin/inferd health
    docker stop "$container" >/dev/null
    [ "$(docker wait "$container")" = 0 ] || fail "it did not stop cleanly"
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

# A chroot shares the host's network, so the image listens on a free loopback port instead.
with_buildah() {
    store images debian:bookworm-slim >/dev/null 2>&1 || make_base_image
    store build --isolation chroot --pull-never --layers --format docker --tag inferd .
    container=$(store from --pull-never inferd)
    trap 'kill ${server:-} 2>/dev/null; store rm "$container" >/dev/null' EXIT
    root=$(store mount "$container")
    bytes=$(tar -C "$root" -c . | wc -c)
    image_config Env | grep -q 'INFERD_HOST=0.0.0.0' || fail "it does not listen on 0.0.0.0"

    inside="env INFERD_HOST=127.0.0.1 chroot --userspec $USER_ID:$USER_ID $root"
    rm -f "$work/log" # or the port of an earlier run may be read from it
    INFERD_PORT=0 $inside $(image_config Entrypoint) $(image_config Cmd) 2>"$work/log" &
    server=$!
    await "$work/log" 'listening on' $server
    port=$(logged_port "$work/log")
    ask_example "$port" examples/digits/request.json
    healthcheck=$(image_config Healthcheck.Test)
    INFERD_PORT=$port $inside ${healthcheck#CMD}
    kill $server
    wait $server || fail "it did not stop cleanly"
    trap 'store rm "$container" >/dev/null' EXIT
}

if docker info >/dev/null 2>&1; then with_docker; else with_buildah; fi
echo "The image unpacks to $(numfmt --to=si "$bytes")B."
[ "$bytes" -lt $LIMIT_BYTES ] || fail "the image is larger than $LIMIT_BYTES bytes"
