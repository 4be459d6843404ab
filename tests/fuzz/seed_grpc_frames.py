"""Writes the first inputs of fuzz_grpc_frames into a folder."""

import gzip
import sys
import zlib
from pathlib import Path

from support.raw_grpc import (
    PING,
    allow,
    data,
    frame,
    greeting,
    header_block,
    headers,
    message,
    reset,
)

METADATA = {
    "grpc-timeout": "2510m",
    "grpc-encoding": "gzip",
    "authorization": "Bearer a",
    "x-request-id": "b",
    "traceparent": f"00-{'c' * 32}-{'d' * 16}-01",
    "triton_grpc_error": "true",
}


def call(stream, method, payload, more=None, end=True):
    return headers(stream, header_block(f"/e/{method}", more)) + data(stream, payload, end)


MIXED = message(b">a") + message(b"!b") + message(b"") + message(zlib.compress(b">c"), 1)
CONVERSATIONS = {
    "unary": greeting() + call(1, "Unary", message(b"a")) + call(3, "Probe", message(b"!%\n")),
    "packed": greeting() + call(1, "Unary", message(gzip.compress(bytes(1 << 21)), 1), METADATA),
    "streams": greeting() + call(1, "Stream", MIXED, METADATA) + call(3, "Worker", MIXED),
    "reset": greeting() + call(1, "Stream", MIXED[:9], end=False) + reset(1) + call(3, "No", b""),
    "stalled": greeting(3) + call(1, "Stream", message(b"") * 300, end=False) + allow(1, 999),
    "ping": greeting() + frame(PING, 0, 0, bytes(8)) + call(1, "Unary", b"\0\0", end=False),
    "http": b"GET / HTTP/1.1\r\n\r\n",
}

for name, conversation in CONVERSATIONS.items():
    for habits in (0, 3, 4, 10):
        Path(sys.argv[1], f"{name}-{habits}").write_bytes(bytes([9, 0, habits]) + conversation)
for failing in range(1, 80):
    treatment = bytes([9, failing, 0])
    Path(sys.argv[1], f"failing-{failing}").write_bytes(treatment + CONVERSATIONS["streams"])
