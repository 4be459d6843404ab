"""Optimisation changes no answer, and the graphs that show it reach every kernel and pass.

GRAPH_SEEDS=START:STOP tries other graphs, and -n0 -s prints how many reach each.
"""

import os
from collections import Counter

import ml_dtypes
import numpy as np
import pytest

from support import assert_same
from support.random_graphs import RandomGraph, random_trial

SEEDS = range(*map(int, os.environ.get("GRAPH_SEEDS", "0:400").split(":")))
SEEDS_FOR_EACH_VISIT = 400
KERNELS = """attention cast conv_bands conv_depthwise conv_direct conv_merged conv_thin
    conv_winograd_2x2 conv_winograd_4x4 copy dequantize elementwise gemm gemm-dynamic int8-binary
    int8-conv int8-depthwise int8-gemm int8-table move nbits-gemm nbits-int8-gemm normalize
    normalize_gradient openblas-gemv pooling pooling_gradient quantize quantize-dynamic recurrent
    reduce softmax transpose trees trees-general"""
# These need larger weights than random graphs have, so they have tests of their own.
LARGE_KERNELS = "conv_fast gather-packed gemm-fast"
NOT_KERNELS = {"reference", "dynamic", "planned at run time"}
_reached = {}


def assert_close(got, want, what, tolerance=None, share=1e-4):
    """By default within `share` of the largest number, or one rounding of a 16-bit type."""
    if tolerance is None and want.dtype.kind not in "biuO":
        largest = np.abs(want[np.isfinite(want)].astype(np.float64)).max(initial=1)
        tolerance = (share + float(ml_dtypes.finfo(want.dtype).eps)) * largest
    if tolerance and want.dtype.kind in "iu":
        assert got.dtype == want.dtype, what
        got, want = got.astype(np.float64), want.astype(np.float64)
    assert_same(got, want, 0, tolerance, what)


def gradients(server, case, trial):
    rng = np.random.default_rng(0)
    seeds = {
        name: rng.standard_normal(y.shape).astype(y.dtype).astype(case.inputs[trial.wrt[0]].dtype)
        for name, y in zip(case.output_names, trial.expected)
    }
    return server.gradients(case.inputs, seeds, wrt=trial.wrt)


def kernels_and_passes(server, case):
    shapes = [f"{name}:{'x'.join(map(str, x.shape))}" for name, x in case.inputs.items() if x.ndim]
    steps = server.get("/graph/plan", shape=shapes)["steps"]
    passes = server.get("/graph/passes", shape=shapes)["passes"]
    kernels = {("kernel", step["kernel"]) for step in steps if step["kernel"] not in NOT_KERNELS}
    return kernels | {("pass", row["name"]) for row in passes if row["changed"]}


def check(engine, seed):
    """Returns the kernels that ran, and the passes that changed the graph."""
    trial = random_trial(seed)
    case, reached = trial.case, set()
    reference = engine.run(case, 0)
    if trial.wrt:
        with engine.serve(trial.in_float32, level=0) as server:
            reference_gradients = gradients(server, trial.in_float32, trial)
    for level in (3, 1 + seed % 2):
        narrow_vectors = {"INFERD_ISA": "portable"} if seed % 7 == 0 else {}
        flags = ("--threads", 1 + seed % 3)
        with engine.serve(case, *flags, level=level, env=narrow_vectors) as server:
            outputs = server.infer(case.inputs)
            for oracle, values in (("level 0", reference), ("ONNX Runtime", trial.expected)):
                for name, want, tolerance in zip(case.output_names, values, trial.tolerances):
                    what = f"level {level}, {name} against {oracle}"
                    assert_close(outputs[name], want, what, tolerance)
            reached |= kernels_and_passes(server, case)
            for name, got in gradients(server, case, trial).items() if trial.wrt else ():
                with np.errstate(over="ignore"):
                    want = reference_gradients[name].astype(got.dtype)
                assert_close(got, want, f"level {level}, gradient of {name}", share=1e-3)
    # No route shows the plan of a gradient, but these lie between an input and a seed.
    for kernel in "pooling", "normalize":
        if trial.wrt and ("kernel", kernel) in reached:
            reached.add(("kernel", f"{kernel}_gradient"))
    return reached


@pytest.mark.parametrize("seed", SEEDS)
def test_optimised_levels_agree_with_level_0_and_onnxruntime(engine, seed):
    _reached[seed] = set()
    _reached[seed] = check(engine, seed)


def test_the_graphs_reach_every_kernel_and_pass(engine):
    counts = Counter()
    for seed in SEEDS:
        counts.update(_reached[seed] if seed in _reached else check(engine, seed))
    with engine.serve(RandomGraph(0).build()) as server:
        passes = {row["name"] for row in server.get("/graph/passes", stage="optimized")["passes"]}
    wanted = [("kernel", name) for name in KERNELS.split()]
    wanted += [("pass", name) for name in sorted(passes)]
    print("\n".join(f"{counts[kind, name]:6} {kind} {name}" for kind, name in wanted))
    assert set(counts) - set(wanted) == set(), "a kernel is missing from KERNELS"
    assert [item for item in wanted if counts[item] < len(SEEDS) // SEEDS_FOR_EACH_VISIT] == []
