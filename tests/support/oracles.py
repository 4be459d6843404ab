"""Other implementations of ONNX, and the comparison with them."""

import numpy as np

from support.tensors import datatype_of, strings_of

# (rtol, atol) by datatype; the other types must be exact.
_TOLERANCES = {
    "FP64": (1e-7, 1e-10),
    "FP32": (1e-4, 1e-5),
    "FP16": (2e-3, 1e-3),
    "BF16": (2e-2, 1e-2),
}


def run_onnxruntime(case):
    """The outputs in order, with ONNX Runtime's own graph rewrites off."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
    return session.run(None, case.inputs)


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
