"""Axes so long that kernels take them in pieces, between which they can stop."""

import numpy as np
import pytest

from support import Const, node_case, randn
from support.plans import checked_kernels

LONG = 2**17 + 77


def whole(*shape, dtype=np.float32):
    """Small integers, whose sums are exact in any order."""
    return np.rint(np.abs(randn(*shape))).astype(dtype)


@pytest.mark.parametrize(
    "m, k, n, constant, kernel",
    [
        (1, LONG, 35, True, "gemm"),
        (3, LONG, 5, False, "gemm-dynamic"),
        (1, LONG, 35, False, "openblas-gemv"),
        (70, 2**16 + 5, 1, False, "openblas-gemv"),
        (1, 35, LONG, False, "openblas-gemv"),
    ],
)
def test_products(engine, m, k, n, constant, kernel):
    a, b = whole(m, k), whole(k, n)
    case = node_case("MatMul", a, Const(b) if constant else b)
    assert checked_kernels(engine, case, expected=[a @ b]) == [kernel]


@pytest.mark.parametrize("turned", [0, 1])
def test_a_float64_product_that_is_cut_along_every_side(engine, turned):
    a, b = whole(1100, 1030, dtype=np.float64), whole(1030, 1070, dtype=np.float64)
    operands = (a.T.copy(), b.T.copy()) if turned else (a, b)
    engine.check_op("Gemm", *operands, transA=turned, transB=turned, expected=[a @ b], levels=[3])


def test_a_product_of_bytes(engine):
    a, b = whole(7, LONG, dtype=np.uint8) * 50, whole(LONG, 3, dtype=np.int8) - 1
    case = node_case("MatMulInteger", a, Const(b))
    assert checked_kernels(engine, case, expected=[a.astype(np.int32) @ b]) == ["int8-gemm"]


@pytest.mark.parametrize("axis", [0, 1])
def test_rows_and_columns(engine, axis):
    x = randn(LONG, 3) if axis == 0 else randn(3, LONG)
    terms = np.exp(x.astype(np.float64))
    softmax = (terms / terms.sum(axis, keepdims=True)).astype(np.float32)
    checked_kernels(engine, node_case("Softmax", x, axis=axis), atol=0, expected=[softmax])
    checked_kernels(engine, node_case("ReduceMean", x, [axis]))
    checked_kernels(engine, node_case("ReduceMax", x, [axis]))


def test_a_normalization(engine):
    checked_kernels(engine, node_case("LayerNormalization", randn(2, LONG), randn(LONG)), atol=1e-3)


def test_windows(engine):
    x = whole(1, 2, LONG + 9)
    checked_kernels(engine, node_case("MaxPool", randn(*x.shape), kernel_shape=[LONG]))
    checked_kernels(engine, node_case("Conv", x, Const(whole(5, 2, LONG)), strides=[2]))


def test_a_recurrence(engine):
    weights = Const(randn(2, 1024, 2)), Const(randn(2, 1024, 256) / 30)
    operands = randn(600, 2, 2), *weights, None, np.int32([600, 290])
    case = node_case("LSTM", *operands, hidden_size=256, direction="bidirectional", outputs=3)
    assert checked_kernels(engine, case, atol=1e-4) == ["recurrent"]
