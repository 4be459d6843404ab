#!/bin/bash
# Clones the committed tree into a Debian that has only git and make. There it runs `make run` and
# the curl line that this prints, `make test`, and the package with the checkout gone.
set -eu -o pipefail
. "$(dirname "$0")/common.sh"

outside() {
    bundle=$(mktemp)
    trap 'rm "$bundle"' EXIT
    git bundle create --quiet "$bundle" HEAD
    # The host's own certificate authorities, in case it reaches PyPI through a proxy.
    minimal_debian /dev/null --include=git,make \
        --customize-hook='mkdir -p "$1/usr/local/share"; cp -r /usr/local/share/ca-certificates "$1/usr/local/share" || :' \
        --customize-hook="upload $bundle /inferd.bundle" \
        --customize-hook='chroot "$1" env -i PATH=/usr/sbin:/usr/bin HOME=/root \
            PIP_CERT=/etc/ssl/certs/ca-certificates.crt sh -c \
            "git clone --quiet /inferd.bundle /inferd && cd /inferd && tests/deploy/bare.sh inside"'
}

serve() {
    rm -f /tmp/log # or the last server's line might be taken for this one's
    setsid "$@" >/tmp/log 2>&1 &
    server=$!
    trap 'kill -- -$server' EXIT
    await /tmp/log 'listening on' $server
    ask_example "$(logged_port /tmp/log)" /tmp/request.json
}

stop() {
    trap - EXIT
    kill -- -$server
    wait $server || :
}

inside() {
    cp examples/digits/request.json /tmp
    serve make run PORT=$((20000 + RANDOM % 10000))
    grep 'Installing missing' /tmp/log
    sh -c "$(grep '^ *curl ' /tmp/log)" | expect_a_seven
    stop

    make test || tests_failed=1

    make deb
    dpkg --install build/inferd_*.deb
    cd / && rm -rf /inferd
    serve inferd serve --config /etc/inferd/config.json --port 0
    stop
    [ -z "${tests_failed:-}" ] || fail "make test"
}

"${1:-outside}"
