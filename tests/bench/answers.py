"""Holds an engine's outputs to a reference. Each check returns the largest relative L2 error."""

import numpy as np

from models import catalog
from support import assert_same
from support.oracles import OnnxRuntime

FLOAT32 = 1e-3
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
    return _check(
        outputs, expected, FLOAT32 if workload.model_for(variant) == original else QUANTIZED
    )


def check_gradient(gradients, expected):
    return _check(gradients, expected, GRADIENT)
