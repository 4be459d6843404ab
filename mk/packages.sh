#!/bin/sh
# Usage: mk/packages.sh GROUP...
# Installs the system packages of those groups that are missing. INSTALL_PACKAGES=no only names them.
set -eu

has() { command -v "$1"; }
header() { ${CC:-cc} -E -include "$1" -x c /dev/null; }
library() { test -f "$(${CC:-cc} -print-file-name="$1")"; }

# A group, a Debian or Ubuntu package, and a command that succeeds when it is not needed.
table() {
    cat <<'END'
build    gcc                      ${CC:-cc} --version
build    libc6-dev                header stdio.h
build    libcsv-dev               header csv.h
build    libjansson-dev           header jansson.h
build    libjpeg-dev              header jerror.h
build    libmicrohttpd-dev        header microhttpd.h
build    libgnutls28-dev          header gnutls/gnutls.h
build    libnghttp2-dev           header nghttp2/nghttp2.h
build    libopenblas-pthread-dev  library libopenblas.a
build    libpcre2-dev             library libpcre2-8.so
build    libprotobuf-c-dev        header protobuf-c/protobuf-c.h
build    libspng-dev              header spng.h
build    libutf8proc-dev          header utf8proc.h
build    libwebp-dev              header webp/decode.h
build    protobuf-c-compiler      has protoc-c
build    zlib1g-dev               header zlib.h
make     make                     has make
run      curl                     has curl
python   ca-certificates          test -d /etc/ssl/certs
python   python3-venv             python3 -c 'import ensurepip'
test     libcmocka-dev            library libcmocka.so
fuzz     clang                    has clang
fuzz     libclang-rt-dev          test -f "$(clang -print-runtime-dir)/libclang_rt.fuzzer-$(uname -m).a"
load     nghttp2-client           has h2load
load     wrk                      has wrk
test     openssl                  has openssl
test     graphviz                 has dot
ui       chromium                 has chromium
ui       fonts-dejavu-core        test -d /usr/share/fonts/truetype/dejavu
lint     clang-format             has clang-format
lint     clang-tidy               has clang-tidy
neon     gcc-aarch64-linux-gnu    has aarch64-linux-gnu-gcc
neon     libc6-dev-arm64-cross    test -d /usr/aarch64-linux-gnu/include
neon     qemu-user                has qemu-aarch64
deb      dpkg-dev                 has dpkg-shlibdeps
deploy   docker-compose           docker compose version || has docker-compose
deploy   nginx-light              has nginx || has /usr/sbin/nginx
deploy   openssl                  has openssl
deploy   systemd                  has systemd-analyze
chroot   mmdebstrap               has mmdebstrap
image    buildah                  docker info || has buildah
image    iproute2                 docker info || has ip
image    procps                   docker info || has pgrep
END
}

missing=$(table | while read -r group package probe; do
    case " $* " in
    *" $group "*) eval "$probe" </dev/null >/dev/null 2>&1 || printf '%s ' "$package" ;;
    esac
done)
[ -n "$missing" ] || exit 0

give_up() {
    echo "Missing packages (by their Debian names): $missing" >&2
    echo "$1 Install them, then run make again." >&2
    exit 1
}
[ "${INSTALL_PACKAGES:-yes}" != no ] || give_up "INSTALL_PACKAGES is no."
has apt-get >/dev/null || give_up "This system has no apt-get."
sudo=
if [ "$(id -u)" != 0 ]; then
    has sudo >/dev/null || give_up "You are not root, and there is no sudo."
    sudo=sudo
fi

echo "Installing missing packages with ${sudo:+sudo }apt-get: $missing"
$sudo apt-get update -qq || echo "Some package lists could not be updated; trying with the rest."
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
