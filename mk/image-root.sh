#!/bin/sh
# Usage: mk/image-root.sh PROGRAM DIR
# Fills DIR with the container's files: the program, its libraries, their licences and the example.
set -eu

install -D -s "$1" "$2/usr/bin/inferd"
install -D -m 644 examples/digits/digits.onnx "$2/models/digits.onnx"
libraries=$(ldd "$1" | grep -o '/[^ ]*')
cp -L --parents $libraries "$2"

# dpkg knows a library by its path under either /lib or /usr/lib. OpenBLAS is linked statically.
packages=$(for file in $libraries; do dpkg -S "$file" "/usr$file" 2>/dev/null || :; done | cut -d: -f1)
for package in $packages libopenblas-pthread-dev; do
    install -D -m 644 "/usr/share/doc/$package/copyright" "$2/usr/share/doc/$package/copyright"
done
