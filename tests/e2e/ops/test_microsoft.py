"""Operators of com.microsoft, which mean what ONNX Runtime makes of them.

Attention is in test_ops_attention.py, and the quantized kernels are in test_quantized.py.
"""

import itertools

import ml_dtypes
import numpy as np
import pytest

from support import Const, assert_same, node_case, randn, run_onnxruntime
from support.batches import batch, check_batch, node

MS = "com.microsoft"
U8 = np.uint8


def codes(*shape):
    return np.asarray(np.clip(randn(*shape) * 60 + 128, 0, 255), U8)


def check_within_a_step(engine, nodes):
    """ONNX Runtime rounds in its own order."""
    expected = run_onnxruntime(batch(nodes))
    for level in (0, 3):
        outputs = engine.run(batch(nodes, unknown_sizes=level == 3), level)
        for (_, _, attributes), got, want in zip(nodes, outputs, expected, strict=True):
            assert got.dtype == want.dtype
            assert_same(got.astype(float), want.astype(float), 0, 1, f"level {level}, {attributes}")


def test_every_activation_of_fused_gemm(engine):
    """Each takes the parameters that it has, and ignores the others."""
    names = """Relu LeakyRelu ThresholdedRelu Elu Celu Selu Sigmoid HardSigmoid Tanh ScaledTanh
        Softplus ParametricSoftplus Softsign"""
    given = {"activation_alpha": 0.7, "activation_beta": 0.3, "activation_gamma": 1.3, "domain": MS}
    operands = randn(5, 3), Const(randn(3, 4)), Const(randn(4))
    check_batch(
        engine, [node("FusedGemm", *operands, activation=a, **given) for a in names.split()]
    )


def test_every_activation_of_fused_conv(engine):
    activations = dict.fromkeys(("Relu", "Tanh", "Sigmoid", "HardSwish"))
    activations |= {"LeakyRelu": [0.3], "Clip": [-0.3, 0.6], "HardSigmoid": [0.3, 0.6]}
    operands = randn(1, 2, 5, 5), Const(randn(3, 2, 3, 3)), Const(randn(3))
    nodes = [
        node("FusedConv", *operands, activation=name, activation_params=parameters, domain=MS)
        for name, parameters in activations.items()
    ]
    check_batch(engine, nodes)


def test_murmur_hash_of_a_word(engine):
    foo = np.array(["foo"], object)
    engine.check_op("MurmurHash3", foo, positive=0, domain=MS, expected=[np.int32([-156908512])])


def test_murmur_hash_of_every_type(engine):
    keys = [np.array(["naïve 中文 text"[:length] for length in range(12)], object).reshape(3, 4)]
    keys += [(randn(2, 3) * 1e8).astype(dtype) for dtype in (np.int32, np.float32, np.float64)]
    keys += [np.uint32([0, 2**32 - 1]), np.uint64([2**64 - 1]), np.array(-(2**40)), randn(0, 2)]
    forms = {}, {"positive": 0, "seed": 42}, {"positive": 1, "seed": -1}
    nodes = [node("MurmurHash3", x, domain=MS, **form) for x in keys for form in forms]
    check_batch(engine, nodes)


def test_qlinear_softmax_defaults_to_the_last_axis_at_every_opset(engine):
    operands = codes(2, 3, 4), 0.03, U8(120), 1 / 256, U8(0)
    nodes = [
        node("QLinearSoftmax", *operands, opset=opset, axis=axis, domain=MS)
        for opset, axis in itertools.product((1, 12, 13), (None, 0, 1, -1))
    ]
    check_within_a_step(engine, nodes)


def test_qlinear_average_pool_counts_what_a_window_hangs_over(engine):
    def pool(x, **attributes):
        return node("QLinearAveragePool", x, 0.03, U8(20), 0.02, U8(9), domain=MS, **attributes)

    nodes, rounding_up = [], {"ceil_mode": 1, "count_include_pad": 1}
    for size, kernel, stride in itertools.product((4, 5, 6), (1, 2, 3, 4), (1, 2, 3)):
        x, window = codes(1, 2, size), {"kernel_shape": [kernel], "strides": [stride]}
        for pads in {(0, 0), (kernel // 2, 0), (0, kernel - 1), (kernel // 2, kernel // 2)}:
            nodes.append(pool(x, pads=pads, **window, **rounding_up))
    for rank, last, counts in itertools.product((2, 3), (0, 1), (0, 1)):
        form = {"kernel_shape": [3, 2, 3][:rank], "strides": [2, 2, 3][:rank], "ceil_mode": 1}
        form |= {"channels_last": last, "count_include_pad": counts}
        x = codes(2, *[6, 5, 4, 7][: rank + 1])
        nodes += [pool(x, auto_pad=mode, **form) for mode in ("NOTSET", "VALID", "SAME_LOWER")]
    check_within_a_step(engine, nodes)


def test_scales_of_an_integer_product_in_either_order(engine):
    """The product is square, so a vector would fit its rows as well as its columns."""
    a, b, scales = codes(3, 5), Const(codes(5, 3)), np.float32([0.01, 0.02, 0.04])
    pairs = [(scales, 0.5), (0.5, scales), (scales[:, None], scales), (scales, scales[:, None])]
    check_batch(engine, [node("MatMulIntegerToFloat", a, b, *pair, domain=MS) for pair in pairs])


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn])
def test_gather_of_floating_point_blocks(engine, dtype):
    table, ids = Const(randn(5, 40).astype(dtype)), np.int64([[4, 0], [-1, 2]])
    forms = [
        ((5, 3), {"block_size": 16}),
        ((1, 3), {"block_size": 16, "gather_axis": 1}),
        ((5, 1), {"block_size": 0, "bits": 8}),
        ((1, 1), {"block_size": 0}),
    ]
    nodes = [
        node("GatherBlockQuantized", table, ids, Const(randn(*shape)), domain=MS, **form)
        for shape, form in forms
    ]
    check_batch(engine, nodes)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "cause"),
    [
        ("FusedGemm", [randn(2, 2)] * 2, {"activation": "ScaledTanh"}, "activation_alpha"),
        ("MurmurHash3", [U8([1])], {}, "UINT8"),
        ("GatherBlockQuantized", [U8([[1]]), [0], [[1.0]]], {"block_size": 0}, "block_size"),
    ],
)
def test_refusals(engine, op, operands, attributes, cause):
    assert cause in engine.refusal(node_case(op, *operands, domain=MS, **attributes))
