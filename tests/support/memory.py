"""Models that take memory in known amounts, and what a daemon says of its own."""

from pathlib import Path

import numpy as np

from support.models import Graph, randn
from support.serving import metric

MIB = 1 << 20
# Resident beyond the limit and the weights: the program, stacks, connections, gaps in the heap.
ALLOWANCE = 50_000_000


def spreader():
    """y is about 1 for each element of x, and each takes a MiB of activations on the way."""
    g = Graph()
    column = g.Unsqueeze(g.input(randn(1), "x", ["mebibytes"]), [1])
    wide = g.Mul(column, np.ones((1, MIB // 4), np.float32))
    return g.build(g.ReduceMax(wide, [1], keepdims=0, outputs="y"))


def half_layers(count, width):
    """float16 products from x through h0, h1, ... to y."""
    g = Graph()
    y = g.input(randn(1, width, dtype=np.float16), "x", ["rows", width])
    for i in range(count):
        weight = (randn(width, width) / width**0.5).astype(np.float16)
        y = g.Tanh(g.MatMul(y, weight), outputs=f"h{i}")
    return g.build(g.Neg(y, outputs="y"))


def used(server, **labels):
    return metric(server, "inferd_memory_used_bytes", **labels)


def is_instrumented(server):
    """Under a sanitizer or an emulator, resident memory says nothing of ours."""
    program = Path(f"/proc/{server.process.pid}/exe").resolve()
    return "inferd" not in program.name or b"san_init" in program.read_bytes()


def assert_within_limit(server, limit):
    if not is_instrumented(server):
        weights = metric(server, "inferd_weight_bytes")
        assert server.status("VmHWM") * 1024 <= limit + weights + ALLOWANCE
    assert used(server) <= metric(server, "inferd_memory_limit_bytes") == limit
