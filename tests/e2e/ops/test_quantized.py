"""Quantized operators. Integer results must be exact, on every instruction set.

ONNX Runtime saturates on some CPUs, so it is the oracle only where the weights have 7 bits.
"""

import ml_dtypes
import numpy as np
import pytest

from support import ApiError, Const, Graph, assert_same, node_case, randn
from support.oracles import run_onnxruntime, run_reference
from support.plans import checked_kernels, planned_kernels

MS = "com.microsoft"
U8, I8 = np.uint8, np.int8
# An instruction set that the CPU lacks is ignored, with a warning.
KERNELS = [
    {},
    {"INFERD_INT8_DOT": "0"},
    {"INFERD_ISA": "avx2"},
    {"INFERD_ISA": "avx2", "INFERD_INT8_DOT": "0"},
    {"INFERD_ISA": "portable"},
]


def codes(dtype, *shape):
    """A third are at either end of the type, where pairs of products pass 16 bits."""
    low = np.iinfo(dtype).min
    return np.asarray(np.clip(randn(*shape) * 130 + 127.5, 0, 255) + low, dtype)


def scales(size, *shape):
    return np.asarray(size * (1 + abs(randn(*shape))), np.float32)


def check_kernels(engine, case, expected, **tolerances):
    engine.check(case, expected=expected, levels=[0, 1], **tolerances)
    for env in KERNELS:
        engine.check(case, expected=expected, levels=[3], env=env, **tolerances)


SIGNS = [(U8, I8), (U8, U8), (I8, I8), (I8, U8)]
PRODUCTS = [
    ((1, 1), (1, 1)),
    ((7,), (7, 3)),
    ((5, 64), (64, 64)),
    ((2, 37, 131), (131, 83)),
    ((301, 36), (36, 200)),
    ((2, 3, 9, 22), (2, 3, 22, 17)),
    ((2, 1, 4, 5), (3, 5, 6)),
    ((3, 0), (0, 2)),
]


def test_matmul_integer(engine):
    g, outputs = Graph(), []
    for i, (a_shape, b_shape) in enumerate(PRODUCTS):
        for j, (a_type, b_type) in enumerate(SIGNS):
            a, b = g.input(codes(a_type, *a_shape)), codes(b_type, *b_shape)
            b_zero = [None, codes(b_type), codes(b_type, b_shape[-1])][(i + j) % 3]
            weights = g.input(b) if j % 2 else b
            outputs.append(g.MatMulInteger(a, weights, g.input(codes(a_type)), b_zero))
    outputs.append(g.MatMulInteger(g.input(np.full((2, 4), 255, U8)), np.full((4, 2), 127, I8)))
    case = g.build(*outputs)
    expected = run_reference(case)
    assert expected[-1][0, 0] == 4 * 255 * 127
    check_kernels(engine, case, expected)


def test_a_zero_point_for_each_row(engine):
    a, b, zero = codes(U8, 3, 3), codes(I8, 3, 3), codes(U8, 3)
    expected = (a.astype(np.int32) - zero[:, None]) @ b
    engine.check_op("MatMulInteger", a, b, zero, expected=[expected])


def test_qlinear_matmul(engine):
    g, outputs = Graph(), []
    for (a_shape, b_shape), (a_type, b_type) in zip(PRODUCTS, SIGNS * 2):
        a = g.input(codes(a_type, *a_shape)), scales(0.01), codes(a_type)
        b = codes(b_type, *b_shape), scales(0.01, b_shape[-1]), codes(b_type, b_shape[-1])
        outputs.append(g.QLinearMatMul(*a, *b, scales(0.3), codes(a_type)))
    for zero in (U8(4), I8(-3)):  # Every other result is a tie.
        a = g.input(np.arange(256, dtype=U8).reshape(-1, 1)), 1.0, U8(100)
        outputs.append(g.QLinearMatMul(*a, np.ones((1, 20), I8), 0.5, I8(0), 1.0, zero))
    case = g.build(*outputs)
    check_kernels(engine, case, run_reference(case))


CONVOLUTIONS = [
    ((1, 3, 9, 19), (17, 3, 5, 5), {"strides": [2, 2], "pads": [2, 1, 2, 3]}),
    ((2, 4, 1, 4), (70, 4, 1, 1), {}),
    ((1, 70, 3, 4), (2, 70, 3, 3), {"pads": [1] * 4}),
    ((1, 12, 8, 9), (6, 4, 3, 2), {"group": 3, "dilations": [2, 3], "pads": [3, 0, 1, 4]}),
    ((2, 19, 3, 9), (19, 1, 3, 3), {"group": 19, "pads": [1] * 4}),
    ((1, 16, 9, 12), (16, 1, 5, 5), {"group": 16, "pads": [2] * 4, "strides": [2, 2]}),
    ((1, 10, 4, 4), (4, 5, 1, 1), {"group": 2}),
    ((1, 6, 5, 5), (8, 6, 1, 1), {"strides": [2, 2]}),
]


def test_convolutions(engine):
    g, outputs = Graph(), []
    for i, (x_shape, w_shape, attributes) in enumerate(CONVOLUTIONS):
        for x_type, w_type in (SIGNS[i % 4], SIGNS[(i + 2) % 4]):
            filters = w_shape[0]
            x, x_zero, w = g.input(codes(x_type, *x_shape)), codes(x_type), codes(w_type, *w_shape)
            w_zero = codes(w_type, filters) if w_type == U8 else np.zeros(filters, I8)
            bias = (randn(filters) * 5000).astype(np.int32)
            operands = x, scales(0.01), x_zero, w, scales(0.01, filters), w_zero
            outputs.append(g.QLinearConv(*operands, scales(0.2), codes(x_type), bias, **attributes))
            outputs.append(g.ConvInteger(x, w, x_zero, codes(w_type), **attributes))
    for spatial in ([9], [3, 4, 5]):
        x, w = codes(U8, 1, 2, *spatial), codes(I8, 3, 2, *[2] * len(spatial))
        outputs.append(g.ConvInteger(g.input(x), w, U8(9)))
    case = g.build(*outputs)
    check_kernels(engine, case, run_reference(case))


def test_convolutions_divided_among_threads(engine):
    """Too large for onnx's evaluator, so level 0, which is held to it above, stands in."""
    g = Graph()
    x, outputs = (g.input(codes(U8, 2, 32, 29, 31)), 0.01, U8(99)), []
    for shape, more in (
        ((80, 32, 3, 3), {}),
        ((32, 1, 3, 3), {"group": 32}),
        ((400, 32, 1, 1), {"strides": [4, 4]}),
    ):
        w = codes(I8, *shape), scales(0.01, shape[0]), I8(0)
        outputs.append(g.QLinearConv(*x, *w, 0.2, U8(128), pads=[1] * 4, **more))
    case = g.build(*outputs)
    engine.check(case, expected=engine.run(case, 0), levels=[3], args=["--threads", "3"])


def test_quantize_and_dequantize(engine):
    g, outputs = Graph(), []
    ties = np.arange(-300, 301, dtype=np.float32) / 4
    for x in (ties, randn(3, 70, 301) * 40, np.zeros(5, np.float32), abs(randn(33))):
        outputs += g.DynamicQuantizeLinear(g.input(x), outputs=3)
        for zero in (U8(3), I8(-7)):
            outputs.append(g.QuantizeLinear(g.input(x), 0.5, zero))
            outputs.append(g.DequantizeLinear(outputs[-1], 0.3, zero))
    x = g.input(randn(3, 70, 5) * 40)
    for shape, attributes in (((70,), {}), ((5,), {"axis": -1}), ((3, 5, 5), {"block_size": 16})):
        code = scales(0.3, *shape), codes(I8, *shape)
        outputs.append(g.QuantizeLinear(x, *code, **attributes))
        outputs.append(g.DequantizeLinear(outputs[-1], *code, **attributes))
    case = g.build(*outputs)
    check_kernels(engine, case, run_reference(case), rtol=0, atol=0)


def test_what_no_byte_holds_saturates(engine):
    x = np.float32([np.inf, -np.inf, 3e38, -3e38, np.nan])
    expected = I8([127, -128, 127, -128, -128])
    engine.check_op("QuantizeLinear", x, 0.5, Const(I8(3)), expected=[expected])


def test_dynamically_quantized_layer(engine):
    g = Graph()
    a, a_scale, a_zero = g.DynamicQuantizeLinear(g.input(randn(2, 19, 50)), outputs=3)
    sums = g.Cast(g.MatMulInteger(a, codes(I8, 50, 77), a_zero, np.zeros(77, I8)), to=1)
    y = g.Add(randn(77), g.Mul(sums, g.Mul(a_scale, scales(0.01, 77))))
    case = g.build(g.Tanh(g.Add(y, g.input(randn(2, 19, 77)))))
    check_kernels(engine, case, run_reference(case))


class Qdq(Graph):
    """Builds models as a static quantizer leaves them."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.scale_of = dtype, {}

    def rounded(self, x, scale, zero=120):
        code = np.float32(scale), self.dtype(zero + np.iinfo(self.dtype).min)
        y = self.DequantizeLinear(self.QuantizeLinear(x, *code), *code)
        self.scale_of[y] = code[0]
        return y

    def layer(self, op, x, *shape, **attributes):
        units = scales(0.002, shape[0])
        w = self.DequantizeLinear(codes(I8, *shape), units, np.zeros(shape[0], I8), axis=0)
        stored = (randn(shape[0]) * 3000).astype(np.int32)
        bias = self.DequantizeLinear(stored, units * self.scale_of[x], axis=0)
        return self.node(op, x, w, bias, **attributes)


@pytest.mark.parametrize("dtype", [U8, I8])
def test_steps_between_products_are_exact(engine, dtype):
    g = Qdq(dtype)
    a, b = (g.rounded(g.input(randn(2, 5, 7, 9)), scale) for scale in (0.02, 0.03))
    results = [
        g.Add(a, b),
        g.Relu(g.Add(a, b)),
        g.Mul(g.rounded(g.input(randn(2, 5, 1, 1)), 0.02), a),
        g.Add(a, g.rounded(g.input(randn(2, 1, 7, 9)), 0.02)),
        g.Mul(a, g.rounded(g.input(randn(5, 1, 9)), 0.02)),
        g.LeakyRelu(g.Clip(a, -1.0, 1.5), alpha=0.25),
        g.Transpose(g.Concat(a, g.Abs(b), axis=1), perm=[0, 2, 3, 1]),
        g.MaxPool(a, kernel_shape=[2, 2]),
    ]
    case = g.build(*[g.rounded(y, 0.02, zero) for y in results for zero in (0, 120)])
    check_kernels(engine, case, run_reference(case), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [U8, I8])
def test_qdq_products_are_within_a_step_of_the_floats(engine, dtype):
    g = Qdq(dtype)
    x, rows = g.rounded(g.input(randn(2, 8, 9, 9)), 0.02), g.rounded(g.input(randn(5, 30)), 0.02)
    results = [
        g.layer("Conv", x, 20, 8, 3, 3, pads=[1] * 4),
        g.Clip(g.layer("Conv", x, 8, 1, 3, 3, group=8), -0.5, 1.0),
        g.Relu(g.layer("Gemm", rows, 21, 30, transB=1)),
        g.MatMul(x, x),
    ]
    case = g.build(*[g.rounded(y, 0.0625) for y in results])
    with engine.serve(case) as server:
        steps = server.get("/graph/plan")["steps"]
    products = [step["kernel"] for step in steps if step["kernel"].startswith("int8")]
    assert sorted(set(products) - {"int8-table"}) == ["int8-conv", "int8-depthwise", "int8-gemm"]
    assert products.count("int8-gemm") == 2
    for got, want in zip(engine.run(case), run_reference(case)):
        assert_same(got, want, 0, 0.0625)
        assert np.mean(got != want) < 0.01


def one_filter(op, x, w, y_code, w_scale=1.0, bias=None):
    """A QDQ layer with one output for each row of x, as a Conv or a MatMul."""
    g = Graph()
    convolves = op == "Conv"
    x = g.DequantizeLinear(g.input(x[..., None] if convolves else x), 1.0)
    w = g.DequantizeLinear(w.reshape((1, -1, 1) if convolves else (-1, 1)), w_scale)
    bias = bias and g.DequantizeLinear(np.int32([bias[0]]), *bias[1:])
    y = g.Conv(x, w, bias) if convolves else g.MatMul(x, w)
    y = g.Add(y, bias) if bias and not convolves else y
    return g.build(g.Reshape(g.QuantizeLinear(y, *y_code), [-1]))


@pytest.mark.parametrize("op", ["Conv", "MatMul"])
def test_qdq_ties_go_to_even_steps_under_an_odd_zero_point(engine, op):
    case = one_filter(op, U8([[1], [3], [5], [7]]), I8([1]), (2.0, U8(11)))
    check_kernels(engine, case, [U8([11, 13, 13, 15])])


@pytest.mark.parametrize("op", ["Conv", "MatMul"])
@pytest.mark.parametrize(
    ("w_scale", "bias", "y_scale", "expected"),
    [
        pytest.param(1e-9, (50, 1.0), 1.0, 50, id="coarser than the sum"),
        pytest.param(1.0, (-9960, 0.01), 0.01, 40, id="finer than the sum"),
        pytest.param(0.0, (50, 1.0), 1.0, 50, id="of a dead channel"),
        pytest.param(2**-24, (2**31 - 1, 2**-24), 1.0, 128, id="filling 32 bits"),
    ],
)
def test_qdq_bias_that_cannot_join_the_sum(engine, op, w_scale, bias, y_scale, expected):
    case = one_filter(op, U8([[100]]), I8([1]), (y_scale, U8(0)), w_scale, bias)
    engine.check(case, expected=[U8([expected])])


@pytest.mark.parametrize("op", ["Conv", "MatMul"])
def test_qdq_output_scale_too_small_to_divide_by(engine, op):
    engine.check(one_filter(op, U8([[0], [1]]), I8([1]), (1e-42, U8(7))), expected=[U8([7, 255])])


def test_a_table_is_not_made_of_what_could_fail(engine):
    g = Graph()
    divisors = g.Cast(g.DequantizeLinear(g.input(U8([5, 9])), 1.0), to=6)
    y = g.QuantizeLinear(g.Cast(g.Div(np.int32(90), divisors), to=1), 1.0)
    engine.check(g.build(y), expected=[U8([18, 10])])


def test_qdq_bias_as_pytorch_exports_it_joins_the_sum(engine):
    g, filters = Qdq(U8), 100
    x, units = g.rounded(g.input(randn(1, 2, 3, 3)), 1 / 32), np.full(filters, 1 / 512, np.float32)
    zeros = g.Cast(g.ConstantOfShape([filters], value=np.int32([0])), to=6)
    bias = g.DequantizeLinear(np.int32(randn(filters) * 3000), units / 32, zeros, axis=0)
    y = g.Conv(x, g.DequantizeLinear(codes(I8, filters, 2, 3, 3), units, axis=0), bias)
    assert "int8-conv" in checked_kernels(engine, g.build(g.rounded(y, 1 / 16)))


@pytest.mark.parametrize("op", ["Conv", "MatMul"])
def test_qdq_sum_past_32_bits(engine, op):
    full = np.full((1, 40_000), 255, U8)
    engine.check(one_filter(op, full, full, (2.601e7, U8(0))), expected=[U8([100])])


@pytest.mark.parametrize(("depth", "in_integers"), [(400, True), (40_000, False)])
def test_qdq_sum_whose_depth_the_request_gives(engine, depth, in_integers):
    g, full = Graph(), np.full((2, depth), 255, U8)
    a = g.DequantizeLinear(g.input(full, shape=[2, "depth"]), 1.0)
    b = g.DequantizeLinear(g.input(full.T, shape=["depth", 2]), 1.0)
    case = g.build(g.QuantizeLinear(g.MatMul(a, b), 650.25 * depth, U8(0)))
    with engine.serve(case) as server:
        assert_same(*server.infer(case.inputs).values(), np.full((2, 2), 100, U8))
        assert ("int8-gemm" in planned_kernels(server, case)) == in_integers


def test_onnxruntime_operators(engine):
    g = Graph()
    x = g.input(codes(U8, 2, 4, 6, 5)), 0.02, U8(120)
    other = g.input(codes(U8, 2, 4, 6, 5)), 0.031, U8(99)
    y, a = (0.027, U8(110)), (g.input(codes(U8, 9, 7)), 0.02, U8(3))
    w, w_scale, w_zero = codes(I8, 9, 11) // 2, scales(0.003, 11), np.zeros(11, I8)
    bias, turned = (randn(11) * 1000).astype(np.int32), {"transA": 1, "transB": 1, "alpha": 0.5}
    nodes = [
        ("QLinearAdd", [*x, *other, *y], {}),
        ("QLinearMul", [*x, *other, *y], {}),
        ("QLinearSigmoid", [*x, *y], {}),
        ("QLinearLeakyRelu", [*x, *y], {"alpha": 0.1}),
        ("QLinearSoftmax", [*x, 1 / 256, U8(0)], {"axis": 2, "opset": 13}),
        ("QLinearSoftmax", [*x, 1 / 256, U8(0)], {"axis": 2, "opset": 11}),
        ("QLinearGlobalAveragePool", [*x, *y], {"channels_last": 1}),
        ("QLinearAveragePool", [*x, *y], {"kernel_shape": [3, 3], "pads": [1] * 4}),
        ("QLinearConcat", [*y, *x, *other], {"axis": 1}),
        ("QLinearWhere", [g.input(randn(2, 4, 6, 5) > 0), *x, *other, *y], {}),
        ("QGemm", [*a, w.T.copy(), w_scale, w_zero, bias, *y], turned),
        ("QGemm", [*a, w.T.copy(), w_scale, w_zero, bias], turned),
        ("DequantizeLinear", x, {}),
        ("DynamicQuantizeMatMul", [g.input(randn(3, 9)), w, w_scale, w_zero, randn(11)], {}),
        (
            "MatMulIntegerToFloat",
            [g.input(codes(U8, 3, 9)), w, 0.1, w_scale, U8(7), w_zero, randn(11)],
            {},
        ),
    ]
    case = g.build(*[g.node(op, *args, domain=MS, **more) for op, args, more in nodes])
    expected = run_onnxruntime(case)
    for level in (0, 3):
        for (op, _, _), got, want in zip(nodes, engine.run(case, level), expected):
            if want.dtype == U8:  # ONNX Runtime rounds in its own order.
                assert got.dtype == U8
                assert_same(got.astype(float), want.astype(float), 0, 1, op)
            else:
                assert_same(got, want, what=op)


def test_quantized_encoder_blocks(engine):
    g, width = Graph(), 12
    ids, mask = np.int32([[3, 0, 4, 1, 1]]), np.int32([[1, 1, 1, 0, 0]])
    tables = [codes(U8, *shape) for shape in ((5, width), (6, width), (2, width), [width], [width])]
    inputs = g.input(ids), g.input(mask), *tables, g.input(mask), *[0.01] * 5, *[U8(128)] * 5
    x, lengths = g.QEmbedLayerNormalization(*inputs, domain=MS, outputs=2)
    a, a_scale, a_zero = g.DynamicQuantizeLinear(x, outputs=3)
    weights = codes(I8, width, 3 * width) // 2, randn(3 * width)
    y = g.QAttention(a, *weights, a_scale, 0.003, lengths, a_zero, I8(0), num_heads=3, domain=MS)
    engine.check(g.build(x, y), atol=1e-4)


@pytest.mark.parametrize("shape", [(2,), (2, 16)])
def test_lstm_with_quantized_weights(engine, shape):
    weights = codes(I8, 2, 5, 16) // 2, codes(I8, 2, 4, 16) // 2
    code = Const(scales(0.004, *shape)), Const(np.zeros(shape, I8))
    operands = randn(6, 3, 5), *map(Const, weights), Const(randn(2, 32)), *[None] * 4, *code, *code
    options = {"hidden_size": 4, "direction": "bidirectional", "domain": MS}
    engine.check_op("DynamicQuantizeLSTM", *operands, **options, atol=0.02)


def test_matmul_nbits(engine):
    g, outputs = Graph(), []
    shapes = [(1, 96, 70, 32), (7, 40, 5, 16), (11, 300, 64, 128), (40, 600, 90, 64)]
    shapes.append((6, 64, 130, 32))
    for bits in (2, 4, 8):
        for i, (m, k, n, block) in enumerate(shapes):
            blocks = -(-k // block)
            zeros = codes(U8, n * -(-blocks * bits // 8)) if i % 2 else None
            if bits == 4 and i == 2:
                zeros = scales(4, n * blocks)
            operands = codes(U8, n, blocks, block * bits // 8), scales(0.1 / 2**bits, n * blocks)
            sizes = {"K": k, "N": n, "bits": bits, "block_size": block}
            x = g.input(randn(m, k))
            outputs.append(g.MatMulNBits(x, *operands, zeros, None, randn(n), domain=MS, **sizes))
    case = g.build(*outputs)
    check_kernels(engine, case, run_onnxruntime(case))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_gradient_of_matmul_nbits(engine, dtype):
    """The product with an identity matrix gives the weights, as ONNX Runtime reads them."""
    g, twin, outputs, matrices, seeds = Graph(), Graph(), [], [], []
    shapes = [(1, 96, 70, 32), (7, 40, 5, 16), (11, 300, 64, 128), (250, 70, 600, 64)]
    for bits in (2, 4, 8):
        for i, (m, k, n, block) in enumerate(shapes):
            blocks = -(-k // block)
            zeros = codes(U8, n * -(-blocks * bits // 8)) if i % 2 else None
            if bits == 4 and i == 2:
                zeros = scales(4, n * blocks).astype(dtype)
            b, units = codes(U8, n, blocks, block * bits // 8), scales(1 / 2**bits, n * blocks)
            form = {"K": k, "N": n, "bits": bits, "block_size": block, "domain": MS}
            x, units = g.input(randn(m, k).astype(dtype)), units.astype(dtype)
            outputs.append(g.MatMulNBits(x, b, units, zeros, accuracy_level=4, **form))
            seeds.append(randn(m, n).astype(dtype))
            zeros = zeros if zeros is None or zeros.dtype == U8 else np.float32(zeros)
            eye = twin.input(np.eye(k, dtype=np.float32))
            matrices.append(twin.MatMulNBits(eye, b, np.float32(units), zeros, **form))
    case, weights = g.build(*outputs), run_onnxruntime(twin.build(*matrices))
    for level in 0, 3:
        with engine.serve(case, "--opt-level", level) as server:
            gradients = server.gradients(case.inputs, dict(zip(outputs, seeds)))
            for name, seed, matrix in zip(case.inputs, seeds, weights):
                wanted = np.float64(seed) @ matrix.T
                error = max(np.finfo(dtype).eps, 1e-5) * np.abs(wanted).max()
                assert_same(gradients[name], wanted.astype(dtype), 0, error)
            unit = case.model.graph.node[0].input[2]
            with pytest.raises(ApiError, match="none for its scales"):
                server.gradients(case.inputs, {outputs[0]: seeds[0]}, wrt=[unit])


@pytest.mark.parametrize("large", [1e37, np.inf])
def test_matmul_nbits_overflows_only_as_its_weights_would(engine, large):
    x, ones = np.float32([[large] + [0] * 15]), np.full((1, 1, 16), 129, U8)
    sizes = {"K": 16, "N": 1, "bits": 8, "block_size": 16}
    engine.check_op(
        "MatMulNBits", x, Const(ones), [0.5], domain=MS, **sizes, expected=[x[:, :1] / 2]
    )


def test_matmul_bnb4(engine):
    g, outputs = Graph(), []
    for quant_type in (0, 1):
        for k, n, block in [(64, 48, 64), (13, 7, 16), (3, 3, 256)]:
            weights = codes(U8, (k * n + 1) // 2), scales(0.1, -(-k * n // block))
            form = {"K": k, "N": n, "block_size": block, "quant_type": quant_type}
            outputs.append(g.MatMulBnb4(g.input(randn(2, 3, k)), *weights, domain=MS, **form))
    engine.check(g.build(*outputs))
    short = node_case("MatMulBnb4", randn(1, 3), codes(U8, 4), randn(1), domain=MS, **form)
    assert "B has shape [4], expected 5 elements" in engine.refusal(short)


def test_gather_block_quantized(engine):
    g = Graph()
    ids, units = g.input(np.int64([[4, 0], [-1, 2]])), scales(0.1, 5, 3)
    nibbles = [(codes(I8, 5, width) // 16).astype(ml_dtypes.int4) for width in (48, 3)]
    tables = [
        (codes(U8, 5, 24), None, {}),
        (codes(U8, 5, 24), codes(U8, 5, 2), {}),
        (codes(U8, 5, 48), codes(U8, 5, 3), {"bits": 8}),
        (nibbles[0], None, {}),
        (*nibbles, {"gather_axis": 1}),
    ]
    outputs = [
        g.GatherBlockQuantized(data, ids, units, zeros, block_size=16, domain=MS, **more)
        for data, zeros, more in tables
    ]
    engine.check(g.build(*outputs))


BYTES, SIZES = np.ones((2, 16), U8), {"K": 16, "N": 2, "block_size": 16, "domain": MS}
FLOATS, PAIR = np.ones((2, 16), np.float32), np.ones(2, np.float32)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("QuantizeLinear", [FLOATS, PAIR], {}, "the scale is [2]"),
        ("QuantizeLinear", [FLOATS, PAIR], {"axis": 2}, "axis"),
        ("QuantizeLinear", [FLOATS, PAIR, U8([1, 2, 3])], {"axis": 0}, "zero point"),
        ("QuantizeLinear", [FLOATS, PAIR, U8(1)], {"axis": 0}, "zero point"),
        ("QuantizeLinear", [FLOATS, 1.0], {"output_dtype": 8}, "output_dtype"),
        ("DequantizeLinear", [BYTES, FLOATS], {"block_size": 4}, "expected [2, 4]"),
        ("MatMulInteger", [BYTES, BYTES], {}, "16"),
        ("MatMulInteger", [BYTES, BYTES.T, U8([1, 2, 3])], {}, "a_zero_point"),
        ("MatMulInteger", [BYTES, BYTES.T, None, BYTES.T], {}, "b_zero_point"),
        ("ConvInteger", [BYTES[None], BYTES[None], None, U8([1, 2])], {}, "w_zero_point"),
        ("MatMulNBits", [FLOATS, BYTES, PAIR], SIZES, "B has 32 elements, expected 16"),
        ("MatMulNBits", [FLOATS, BYTES, PAIR], SIZES | {"bits": 3}, "bits"),
        (
            "MatMulNBits",
            [FLOATS, BYTES, PAIR, None, np.ones(16, np.int32)],
            SIZES | {"bits": 8},
            "out of range",
        ),
    ],
)
def test_refusals(engine, op, operands, attributes, message):
    assert message in engine.refusal(node_case(op, *operands, annotate=False, **attributes))
