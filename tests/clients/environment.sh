#!/bin/sh
# Usage: tests/clients/environment.sh DIR
# Puts other people's clients in DIR/bin: a Python with KServe's, perf_analyzer, grpcurl and promtool.
set -eu
requirements=$(realpath "$(dirname "$0")/requirements.txt")
python3 -m venv "$1"
cd "$1"
bin/pip install --quiet -r "$requirements"

# Usage: from_conda_forge WHY PREFIX PACKAGE...
from_conda_forge() {
    conda=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "$1, or micromamba to fetch it." >&2
        exit 1
    }
    prefix=$PWD/$2
    shift 2
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

if ! command -v grpcurl >/dev/null; then
    from_conda_forge "The tests need grpcurl on the PATH" grpcurl grpcurl=1.9.3
    ln -sf ../grpcurl/bin/grpcurl bin/grpcurl
fi

# The wheel is for glibc 2.38. On an older system it runs on conda-forge's.
bin/pip install --quiet --upgrade --no-deps --target triton --only-binary :all: \
    --platform "manylinux_2_38_$(uname -m)" perf-analyzer==2.60.0
program=$PWD/triton/perf_analyzer/bin/perf_analyzer
loader=
if ! "$program" --version >/dev/null 2>&1; then
    from_conda_forge "perf_analyzer needs glibc 2.38" glibc sysroot_linux-64=2.39 libstdcxx
    libraries=$PWD/glibc/x86_64-conda-linux-gnu/sysroot/lib64
    loader="'$libraries/ld-linux-x86-64.so.2' --library-path '$libraries:$PWD/glibc/lib:/usr/lib/x86_64-linux-gnu'"
fi
printf '#!/bin/sh\nexec %s "%s" "$@"\n' "$loader" "$program" >bin/perf_analyzer
chmod +x bin/perf_analyzer

# Only unpacked, since installing the package would start a Prometheus server.
if ! command -v promtool >/dev/null; then
    apt-get download -qq prometheus
    dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x --strip-components=2 ./usr/bin/promtool
    rm prometheus_*.deb
fi
