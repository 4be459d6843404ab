"""Other implementations of ONNX, and the comparison with them."""

import os

import numpy as np

from support.tensors import datatype_of, strings_of

# (rtol, atol) by datatype; the other types must be exact.
_TOLERANCES = {
    "FP64": (1e-7, 1e-10),
    "FP32": (1e-4, 1e-5),
    "FP16": (2e-3, 1e-3),
    "BF16": (2e-2, 1e-2),
}


def import_onnxruntime():
    """The module, on first use since it is slow to load, and with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def as_tensor(output):
    """Another engine's output as an array, even if it is a ZipMap's list of dictionaries."""
    if isinstance(output, list):
        return np.array([list(row.values()) for row in output], np.float32)
    return np.asarray(output)


class OnnxRuntime:
    """A file, or its bytes, on one thread and with ONNX Runtime's own graph rewrites off."""

    def __init__(self, model):
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(model, options)

    def run(self, inputs):
        """The outputs in order, with a ZipMap as the tensor that inferd gives."""
        return [
            as_tensor(value) if output.type.startswith("seq(map(") else value
            for output, value in zip(self._session.get_outputs(), self._session.run(None, inputs))
        ]

    def infer(self, inputs):
        return dict(zip((output.name for output in self._session.get_outputs()), self.run(inputs)))


def run_onnxruntime(case):
    return OnnxRuntime(case.model.SerializeToString()).run(case.inputs)


def run_reference(case):
    """The outputs in order, from onnx's reference evaluator."""
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        return ReferenceEvaluator(case.model).run(None, case.inputs)


def assert_same(got, want, rtol=None, atol=None, what="value"):
    """Datatype and shape are equal, integers and strings too, and floats are close."""
    if want is None or got is None:
        assert got is None and want is None, f"{what}: got {got}, expected {want}"
        return
    if isinstance(want, list):
        assert isinstance(got, list), f"{what}: got a tensor, expected a sequence"
        assert len(got) == len(want), f"{what}: got {len(got)} items, expected {len(want)}"
        for i, pair in enumerate(zip(got, want)):
            assert_same(*pair, rtol, atol, f"{what}[{i}]")
        return
    assert not isinstance(got, list), f"{what}: got a sequence, expected a tensor"
    got, want = np.asarray(got), np.asarray(want)
    datatype = datatype_of(want)
    got_type, want_type = (f"{datatype_of(a)} {list(a.shape)}" for a in (got, want))
    assert got_type == want_type, f"{what}: got {got_type}, expected {want_type}"
    if datatype == "BYTES":
        same = np.array([a == b for a, b in zip(strings_of(got), strings_of(want))], bool)
    elif "FP" in datatype or datatype == "BF16":
        default_rtol, default_atol = _TOLERANCES.get(datatype, (0, 0))
        with np.errstate(invalid="ignore"):
            same = np.isclose(
                got.astype(np.float64),
                want.astype(np.float64),
                default_rtol if rtol is None else rtol,
                default_atol if atol is None else atol,
                equal_nan=True,
            )
    else:
        same = got == want
    wrong = np.flatnonzero(~np.ravel(same))
    if wrong.size:
        at = tuple(int(i) for i in np.unravel_index(wrong[0], want.shape))
        raise AssertionError(
            f"{what}: {wrong.size} of {want.size} elements differ; "
            f"at {list(at)} got {got[at]}, expected {want[at]}"
        )


def relative_error(got, want):
    """The largest difference, as a share of the largest expected magnitude."""
    assert got.shape == want.shape, f"got shape {got.shape}, expected {want.shape}"
    got, want = got.astype(np.float64), want.astype(np.float64)
    return np.abs(got - want).max(initial=0) / np.abs(want).max(initial=1e-30)
