"""Holds an engine's outputs to a reference. Each check returns the largest relative L2 error."""

import numpy as np

from models import catalog
from support import assert_same
from support.oracles import OnnxRuntime

FLOAT32 = 1e-3
ROUNDED = {"fast": 5e-3, "bf16": 1e-1}
FLOAT16 = 1e-2  # engines round to 16 bits in different places
GRADIENT = 5e-2  # a last bit decides which ReLUs pass it on
QUANTIZED = 0.25  # from the float original, since engines round activations differently


def _check(outputs, expected, tolerance):
    assert len(outputs) == len(expected), f"{len(outputs)} outputs, expected {len(expected)}"
    distances = [0.0]
    for i, (got, want) in enumerate(zip(outputs, expected)):
        if want.dtype.kind != "f" or got.shape != want.shape:
            assert_same(got, want, what=f"output {i}")
            continue
        distances.append(float(np.linalg.norm(got - want) / max(np.linalg.norm(want), 1e-30)))
        assert distances[-1] <= tolerance, f"output {i} is wrong by {distances[-1]:.2g} of its norm"
    return max(distances)


def check_outputs(outputs, workload, variant, feed):
    """Against ONNX Runtime with its graph rewrites off."""
    original = workload.model_for("float")
    expected = OnnxRuntime(catalog.for_rivals(catalog.path(original))).run(feed)
    if workload.model_for(variant) != original:
        return _check(outputs, expected, QUANTIZED)
    is_half = original.endswith(("_float16", "_o4"))
    return _check(outputs, expected, ROUNDED.get(variant, FLOAT16 if is_half else FLOAT32))


def check_gradient(gradients, expected):
    return _check(gradients, expected, GRADIENT)
