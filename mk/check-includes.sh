#!/bin/sh
# Includes point one way (server -> config, runtime -> ir), and each library stays in its layer.
status=0

# Usage: forbid HEADER_PATTERN REASON GREP_ARGUMENTS...
forbid() {
    pattern=$1 reason=$2
    shift 2
    if grep -rnE --include='*.[ch]' "^\s*#\s*include\s*[<\"]($pattern)" "$@"; then
        echo "^ $reason" >&2
        status=1
    fi
}

forbid '\.\./' 'includes start at the root' ir runtime config server
forbid '(runtime|config|server)/' 'ir/ depends on no other layer' ir
forbid '(config|server)/' 'runtime/ depends on ir/ only' runtime
forbid 'server/' 'config/ does not depend on server/' config
forbid 'jansson|microhttpd' 'only server/ and config/ know JSON and HTTP' ir runtime
forbid 'protobuf-c|onnx\.pb-c' 'only ir/onnx/ knows protobuf' --exclude-dir=onnx ir runtime config server
forbid '\w*intrin\.h|arm_neon|cpuid' 'only runtime/kernels/ knows instruction sets' \
    --exclude-dir=kernels ir runtime config server
exit $status
