# Shared by the checks that need a Debian root of their own.

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# Usage: minimal_debian TARGET MMDEBSTRAP_OPTIONS...
# Takes packages from where a Debian 12 host takes them, and else from Debian's default mirror.
minimal_debian() {
    target=$1
    shift
    sources=$(grep -ls bookworm /etc/apt/sources.list.d/debian.sources /etc/apt/sources.list || :)
    mmdebstrap --variant=minbase "$@" bookworm "$target" $sources
}

# Usage: await LOG PATTERN PID. Waits until the process has logged the pattern.
await() {
    until grep -qs "$2" "$1"; do
        kill -0 "$3" 2>/dev/null || { cat "$1"; fail "it ended before logging '$2'"; }
        sleep 0.2
    done
}

logged_port() {
    sed -n 's|.*listening on http://.*:\([0-9]*\).*|\1|p' "$1"
}

# Reads the example's reply, whose largest logit must be that of the digit 7.
expect_a_seven() {
    digit=$(tr -d ' \n' | sed 's/.*"data":\[//; s/\].*//' | tr , '\n' | grep -n . | sort -t: -k2 -g |
        tail -n 1 | cut -d: -f1)
    [ "$digit" = 8 ] || fail "the example did not see a 7"
    echo "The example saw a 7."
}

# Usage: ask_example PORT REQUEST_FILE
ask_example() {
    curl -fsS --retry 10 --retry-connrefused -o /dev/null "http://127.0.0.1:$1/v2/health/ready"
    curl -fsS "http://127.0.0.1:$1/infer" -d "@$2" | expect_a_seven
}
