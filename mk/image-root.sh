#!/bin/sh
# Usage: mk/image-root.sh PROGRAM DIR
# Fills DIR with the container's files: the program, its libraries, their licences and the example.
set -eu

# Before this one, a client can make libnghttp2 abort (CVE-2026-27135).
LEAST_NGHTTP2=1.52.0-1+deb12u3
nghttp2=$(dpkg-query --show --showformat '${Version}' "libnghttp2-14:$(dpkg --print-architecture)")
if dpkg --compare-versions "$nghttp2" lt $LEAST_NGHTTP2; then
    echo "libnghttp2-14 is $nghttp2, and the image needs $LEAST_NGHTTP2: upgrade it, or build with --no-cache." >&2
    exit 1
fi

install -D -s "$1" "$2/usr/bin/inferd"
# Manifests that were written for Triton name its program in either way.
for folder in usr/bin opt/tritonserver/bin; do
    mkdir -p "$2/$folder"
    ln -sfr "$2/usr/bin/inferd" "$2/$folder/tritonserver"
done
install -D -m 644 examples/digits/digits.onnx "$2/models/digits.onnx"
libraries=$(ldd "$1" | grep -o '/[^ ]*')
cp -L --parents $libraries "$2"

# dpkg knows a library by its path under either /lib or /usr/lib. OpenBLAS is linked statically.
packages=$(for file in $libraries; do dpkg -S "$file" "/usr$file" 2>/dev/null || :; done | cut -d: -f1)
for package in $packages libopenblas-pthread-dev; do
    install -D -m 644 "/usr/share/doc/$package/copyright" "$2/usr/share/doc/$package/copyright"
done
