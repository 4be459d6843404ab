"""Weights stay as narrow as their file has them, are held once, and give float32's answers."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from support import ApiError, Graph, assert_same, randn, run_onnxruntime
from support.plans import planned_kernels
from support.serving import metric
from support.weight_formats import PRODUCTS, TENSORS, dequantized, nbits

K, N = 592, 333


def assert_held_once(server, case):
    """Zeros fill the last panel, and a small tensor, such as the scales, keeps its original."""
    weights = case.model.graph.initializer
    stored = sum(len(weight.raw_data) for weight in weights)
    small = sum(size for w in weights if (size := numpy_helper.to_array(w).nbytes) <= 32768)
    assert metric(server, "inferd_weight_bytes") < 1.05 * stored + small + 2048


def assert_near(got, wanted):
    assert_same(got, np.float32(wanted), 0, 1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_and_its_gradient_share_one_narrow_copy(engine, name, threads):
    g, x = Graph(), randn(40, K)
    y, weights = PRODUCTS[name](g, g.input(x, "x", ["rows", K]), K, N)
    case = g.build(g.Neg(y, outputs="y"), annotate=False)
    with engine.serve(case, "--threads", threads) as server:
        together = server.infer(case.inputs)["y"]
        assert_near(together, -np.float64(x) @ weights)
        seed = randn(40, N)
        assert_near(server.gradients(case.inputs, {"y": seed})["x"], -seed @ weights.T)
        assert_held_once(server, case)
        assert_same(server.infer(case.inputs, outputs=[y])[y], -together, 0, 0)
        assert_held_once(server, case)
    assert_near(engine.run(case, level=0)[0], together)


@pytest.mark.parametrize(
    ("precision", "k", "n"),
    [("exact", K, 109), ("fast", K, 109), ("exact", 1104, 1), ("exact", 48, 1)],
)
def test_a_row_has_the_same_bits_among_any_others(engine, precision, k, n):
    g, x, other = Graph(), randn(256, k), randn(256, n)
    rows, beside = g.input(x, "x", ["rows", k]), g.input(other, "other", ["rows", n])
    outputs = []
    for product in *PRODUCTS.values(), partial(nbits, accuracy_level=4):
        y = g.Add(g.Add(product(g, rows, k, n)[0], randn(n)), beside)
        outputs.append(g.Mul(g.Mul(y, g.Sigmoid(y)), beside))
    case, together = g.build(*outputs, annotate=False), None
    for threads in 1, 3:
        with engine.serve(case, "--precision", precision, "--threads", threads) as server:
            together = together or server.infer(case.inputs)
            for count in 1, 2, 3, 4, 5, 8, 31:
                some = np.arange(count) * -7 + 250
                for name, y in server.infer({"x": x[some], "other": other[some]}).items():
                    assert_same(y, together[name][some], 0, 0, f"{name} of {count} rows")


def test_accuracy_level_4_rounds_activations_unless_the_answer_must_be_exact(engine):
    g, x = Graph(), randn(9, 640)
    rows = g.input(x)
    y, weights = nbits(g, rows, 640, N, accuracy_level=4)
    case = g.build(g.Add(y, g.input(np.zeros(N, np.float32), "shift"), outputs="y"), annotate=False)
    blocks = x.reshape(9, -1, 32)
    largest = np.abs(blocks).max(-1, keepdims=True)
    rounded = np.float64(np.rint(blocks * (127 / largest))) * largest / 127
    exact = np.float64(x) @ weights
    with engine.serve(case) as server:
        assert_near(server.infer(case.inputs)["y"], rounded.reshape(x.shape) @ weights)
        assert planned_kernels(server, case) == ["nbits-int8-gemm"]
        session = server.post("/sessions", {})["session"]
        assert_near(server.infer(case.inputs, session=session, record=True)["y"], exact)
        seed = randn(9, N)
        (gradient,) = server.gradients(case.inputs, {"y": seed}, wrt=[rows]).values()
        assert_near(gradient, np.float64(seed) @ weights.T)
        assert_held_once(server, case)
    assert_near(engine.run(case, level=1)[0], exact)
    with engine.serve(case, "--disable-pass", "quantized-products") as server:
        assert_near(server.infer(case.inputs)["y"], exact)


@pytest.mark.parametrize("name", TENSORS)
def test_the_numbers_of_a_packed_weight_can_be_asked_for(engine, name):
    g = Graph()
    weight, numbers = TENSORS[name](g, K, N)
    case = g.build(g.MatMul(g.input(randn(2, K)), weight), annotate=False)
    with engine.serve(case) as server:
        assert_same(server.infer(case.inputs, outputs=[weight])[weight], numbers, 0, 0)


@pytest.mark.parametrize("name", TENSORS)
def test_tied_embeddings_are_held_once(engine, name):
    g, ids = Graph(), np.int64([[0, -1, 17, 590], [300, 17, -K, 16]])
    table, numbers = TENSORS[name](g, K, N)
    rows = g.Gather(table, g.input(ids, "ids"))
    case = g.build(rows, g.MatMul(rows, g.Transpose(table)), annotate=False)
    with engine.serve(case) as server:
        looked_up, logits = server.infer(case.inputs).values()
        assert_same(looked_up, numbers[ids], 0, 0)
        assert_near(logits, np.float64(numbers[ids]) @ numbers.T)
        assert planned_kernels(server, case) == ["gather-packed", "gemm"]
        seed = randn(*logits.shape)
        gradient = server.gradients(case.inputs, {case.output_names[1]: seed}, wrt=[rows])[rows]
        assert_near(gradient, np.float64(seed) @ numbers)
        assert_held_once(server, case)
        with pytest.raises(ApiError, match=f"index {K} .*{K}"):
            server.infer({"ids": np.full_like(ids, K)})


@pytest.mark.parametrize(("bits", "has_zero_points"), [(4, False), (4, True), (8, True)])
def test_embeddings_that_are_tied_to_matmul_nbits_are_held_once(engine, bits, has_zero_points):
    g, ids, n, k, blocks = Graph(), np.int64([[0, -1, 17], [4090, 16, 7]]), 4099, 576, 18
    random_bytes = partial(np.random.default_rng(0).integers, 0, 256, dtype=np.uint8)
    codes, scales = g.const(random_bytes((n, blocks, 4 * bits))), g.const(randn(n, blocks) / 99)
    zeros = g.const(random_bytes((n, blocks * bits // 8))) if has_zero_points else None
    form = {"bits": bits, "block_size": 32, "domain": "com.microsoft"}
    table = g.Reshape(codes, np.int64([n, -1]))
    rows = g.GatherBlockQuantized(table, g.input(ids), scales, zeros, **form)
    case = g.build(
        rows, g.MatMulNBits(rows, codes, scales, zeros, K=k, N=n, **form), annotate=False
    )
    wanted = engine.run(case, level=0)
    with engine.serve(case) as server:
        looked_up, logits = server.infer(case.inputs).values()
        assert_same(looked_up, wanted[0], 0, 0)
        assert_near(logits, wanted[1])
        server.gradients(case.inputs, {case.output_names[1]: logits}, wrt=[rows], outputs=[rows])
        assert_held_once(server, case)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_16_bit_model_holds_its_tied_embeddings_once(engine, dtype):
    g, ids, numbers = Graph(), np.int32([5, 591]), randn(K, N).astype(dtype)
    table = g.const(numbers)
    rows = g.Gather(table, g.input(ids))
    case = g.build(rows, g.Cast(g.MatMul(rows, g.Transpose(table)), to=TensorProto.FLOAT))
    with engine.serve(case) as server:
        looked_up, logits = server.infer(case.inputs).values()
        assert_same(looked_up, numbers[ids], 0, 0)
        assert_near(logits, np.float64(numbers[ids]) @ np.float64(numbers).T)
        assert_held_once(server, case)


@pytest.mark.parametrize(("taps", "stride"), [(1, 1), (1, 2), (3, 2)])
@pytest.mark.parametrize("name", ["float16", "bfloat16", "uint8, one scale", "int8 by rows"])
def test_filters_stay_narrow(engine, name, taps, stride):
    g, twin, x = Graph(), Graph(), randn(2, 200, 9, 11)
    filters, numbers = TENSORS[name](g, 192, 200, taps, taps)
    window = {"strides": [stride] * 2, "pads": [taps // 2] * 4}
    case = g.build(g.Relu(g.Conv(g.input(x), filters, **window)), annotate=False)
    (wanted,) = run_onnxruntime(twin.build(twin.Relu(twin.Conv(twin.input(x), numbers, **window))))
    with engine.serve(case) as server:
        assert_near(*server.infer(case.inputs).values(), wanted)
        assert_held_once(server, case)


def test_the_gradient_of_a_pointwise_convolution_shares_its_filters(engine):
    g, filters = Graph(), randn(192, 200, 1, 1)
    case = g.build(g.Conv(g.input(randn(1, 200, 7, 7), "x"), filters, outputs="y"))
    with engine.serve(case) as server:
        seed = randn(1, 192, 7, 7)
        wanted = np.einsum("bohw,oi->bihw", np.float64(seed), filters[:, :, 0, 0])
        assert_near(server.gradients(case.inputs, {"y": seed})["x"], wanted)
        assert_held_once(server, case)


@pytest.mark.parametrize(
    "layout", [{"axis": 0, "block": 5}, {"axis": 1, "block": 7}, {"axis": 0, "block": 1000}]
)
def test_blocks_of_any_size_give_the_right_answer(engine, layout):
    g, x = Graph(), randn(3, K)
    weight, numbers = dequantized(ml_dtypes.int4, g, K, N, zeros=True, **layout)
    case = g.build(g.MatMul(g.input(x), weight), g.Mul(weight, g.input(np.float32([2]))))
    product, doubled = engine.run(case)
    assert_near(product, np.float64(x) @ numbers)
    assert_same(doubled, 2 * numbers, 0, 0)


def test_the_gradient_of_bnb4s_scales(engine):
    g, x = Graph(), randn(2, 24)
    y, weights = PRODUCTS["MatMulBnb4"](g, g.input(x), 24, 6)
    case = g.build(y, annotate=False)
    scales = case.model.graph.initializer[1]
    seed = randn(2, 6)
    with engine.serve(case) as server:
        got = server.gradients(case.inputs, {y: seed}, wrt=[scales.name])[scales.name]
    terms = ((x.T @ seed) * weights).T.reshape(-1, 16)
    assert_near(got, terms.sum(1) / np.frombuffer(scales.raw_data, np.float32))
