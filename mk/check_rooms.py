#!/usr/bin/env python3
"""Checks that includes point one way, that each library stays in its rooms, and that a name shows
whether a function raises."""

import re
import sys
from functools import cache
from pathlib import Path

# A room includes only itself and the rooms before it.
ORDER = """
    ir/support text text/template image
    ir/value ir/graph ir/autodiff
    ir/ops/shared ir/ops/shape ir/ops/math ir/ops/nn ir/ops/quantized ir/ops/text ir/ops/ml
    ir/ops/control ir/ops/attention
    ir/analysis ir/passes ir/overlay ir/decoder ir/onnx

    runtime/cpu
    runtime/kernels/rows runtime/kernels/product runtime/kernels/conv runtime/kernels/attention
    runtime/kernels/isa runtime/kernels/trees
    runtime/passes runtime/lower runtime/plan runtime/model runtime/inspect runtime/train
    runtime/session

    generate task explain

    config/json config/settings config/model config/side

    server/core server/models server/policies server/service
    server/codec server/http server/grpc server/routes/native server/routes/v2
    server/routes/openai server/routes/tei server/grpc/methods server/commands server
"""
ROOMS = ORDER.split()

# A header, and the only folders that may see it, even through another header.
CONFINED = {
    r"jansson": (
        "config/",
        "server/codec/",
        "server/http/",
        "server/routes/",
        "server/grpc/methods/",
        "server/commands/",
        "server/main.c",
    ),
    r"microhttpd": ("server/http/",),
    r"nghttp2": ("server/grpc/",),
    r"protobuf-c|\w+\.pb-c": ("ir/onnx/", "server/grpc/methods/"),
    r"\w*intrin\.h|arm_neon|cpuid": ("runtime/cpu/", "runtime/kernels/", "runtime/lower/"),
}


@cache
def includes(path: str) -> list[str]:
    file = Path(path)
    text = file.read_text() if file.is_file() else ""
    return re.findall(r'^\s*#\s*include\s*[<"]([^>"]+)', text, re.MULTILINE)


@cache
def all_includes(path: str) -> frozenset[str]:
    found: set[str] = set()
    pending = list(includes(path))
    while pending:
        header = pending.pop()
        if header not in found:
            found.add(header)
            pending += includes(header)
    return frozenset(found)


def room_of(path: str) -> str | None:
    """The rooms of ir/onnx/ and the like have no order among themselves."""
    folders = (str(folder) for folder in Path(path).parents)
    room = next((folder for folder in folders if folder in ROOMS), None)
    return None if room == "server" and str(Path(path).parent) != room else room


def faults(path: str) -> list[str]:
    room = room_of(path)
    if room is None:
        return ["is in no room: add its folder to ORDER in mk/check_rooms.py"]
    found = []
    for header in includes(path):
        other = room_of(header)
        if header.startswith("."):
            found.append(f"includes {header}, but includes start at the root")
        elif other and ROOMS.index(other) > ROOMS.index(room):
            found.append(f"includes {header}, but {other}/ comes after {room}/")
    for pattern, folders in CONFINED.items():
        seen = sorted(header for header in all_includes(path) if re.match(pattern, header))
        if seen and not path.startswith(folders):
            found.append(f"sees {seen[0]}, which is for {', '.join(folders)}")
    if path.endswith(".h"):
        for name in re.findall(r"(\w+)\([^;{}/]*(?<!const )Error \*err\);", Path(path).read_text()):
            if not re.search("try|attempt|fail", name):
                found.append(f"{name} fills an Error, so it needs 'try' in its name")
    return found


def main() -> int:
    tops = sorted({room.split("/")[0] for room in ROOMS})
    paths = sorted(str(path) for top in tops for path in Path(top).rglob("*.[ch]"))
    messages = [f"{path}: {fault}" for path in paths for fault in faults(path)]
    for message in messages:
        print(message, file=sys.stderr)
    return 1 if messages else 0


if __name__ == "__main__":
    sys.exit(main())
