"""float16 and bfloat16 models compute in float32, at every opt level."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from support import Graph, assert_same, randn, run_onnxruntime
from support.differences import retyped

LEVELS = (0, 1, 2, 3)
HALVES = [np.float16, ml_dtypes.bfloat16]


def test_the_square_in_a_norm_does_not_overflow(engine):
    g, x = Graph(), np.float32([[300, 1, 2, 3]])
    h = g.Cast(g.input(x), to=TensorProto.FLOAT16)
    y = g.Div(h, g.Sqrt(g.ReduceMean(g.Pow(h, np.float16(2)), [-1])))
    expected = x / np.sqrt(np.mean(x * x))
    engine.check(g.build(g.Cast(y, to=TensorProto.FLOAT)), expected=[expected], levels=LEVELS)


def test_only_a_cast_from_another_type_rounds(engine):
    g, half = Graph(), TensorProto.FLOAT16
    narrow = g.Cast(g.input(np.float32([1.0001, 70000])), to=half)
    h = g.input(np.float16([300, 1.732]))
    square = g.Mul(h, h)
    wide = [narrow, square, g.Cast(square, to=half), g.Cast(g.Cast(square, to=1), to=half)]
    case = g.build(*(g.Cast(y, to=1) for y in wide), g.Cast(square, to=TensorProto.INT64))
    exact = np.float32(np.float16([300, 1.732])) ** 2
    expected = [
        np.float32([1, np.inf]),
        exact,
        exact,
        np.float32([np.inf, 3]),
        np.int64([90000, 3]),
    ]
    expected[3][1], expected[4][1] = np.float16(exact[1]), int(exact[1])
    engine.check(case, expected=expected, levels=LEVELS, rtol=0, atol=0)


def test_casts_keep_every_float16_and_round_ties_to_even(engine):
    halves = np.arange(2**16 + 3).astype(np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        exact = np.float32(halves)
        ties = np.append((exact[:-1] + exact[1:]) / 2, np.float32([65520, -65520, 1e-40]))
        floats = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
        expected = [exact, np.float16(floats)]
    g = Graph()
    case = g.build(
        g.Cast(g.input(halves), to=TensorProto.FLOAT),
        g.Cast(g.input(floats), to=TensorProto.FLOAT16),
    )
    engine.check(case, expected=expected, rtol=0, atol=0)


ONES = np.ones(4, np.float32)
OPERATORS = {
    "reductions": lambda g, x: g.ReduceMax(g.ReduceSum(g.ReduceMean(x, [3]), [2]), [1]),
    "composite": lambda g, x: g.ReduceL2(g.Einsum(x, equation="abcd->abdc"), [3]),
    "attributes": lambda g, x: g.Elu(g.LeakyRelu(x, alpha=0.5), alpha=2.0),
    "batch norm": lambda g, x: g.BatchNormalization(x, ONES, ONES, ONES, ONES),
    "bias": lambda g, x: g.Conv(x, np.ones((4, 4, 1, 1), np.float32), ONES),
    "resize": lambda g, x: g.Resize(x, None, None, [1, 4, 8, 8], mode="linear"),
    "ranking": lambda g, x: g.TopK(g.CumSum(x, 3), [2], outputs=2)[0],
    "indices": lambda g, x: g.GatherElements(g.Trilu(x), np.zeros((1, 4, 4, 2), np.int64), axis=3),
    "scatter": lambda g, x: g.ScatterND(x, [[0]], x, reduction="add"),
    "dynamic shape": lambda g, x: g.Compress(g.Dropout(x), g.input([True, False, True]), axis=1),
    "attention": lambda g, x: g.Attention(*(g.input(randn(1, 4, 4, 4)) for _ in range(2)), x),
}


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", OPERATORS)
def test_values_stay_float32_through_any_operator(engine, name, dtype):
    """Only float32 holds the large numbers, and the difference of two."""
    g = Graph()
    large = g.Mul(g.Mul(g.input(randn(1, 4, 4, 4)), 4096.0), 4096.0)
    y = OPERATORS[name](g, g.Mul(large, 3.0))
    rest = g.Sub(g.Mul(y, 1.125), y)
    narrow = retyped(g.build(g.Div(g.Div(rest, 4096.0), 4096.0), annotate=False), dtype)
    wide = retyped(narrow, np.float32)
    expected = [run_onnxruntime(wide)[0].astype(dtype)]
    engine.check(
        narrow, expected=expected, levels=LEVELS, rtol=ml_dtypes.finfo(dtype).eps, atol=1e-5
    )


def rms_norm(g, x):
    """As ONNX Runtime's converter leaves a Llama's, whose Casts were to and from float32."""
    x = g.Cast(x, to=TensorProto.FLOAT)
    variance = g.Add(g.ReduceMean(g.Pow(x, 2.0), [-1]), 1e-5)
    unit = g.Cast(g.Mul(x, g.Div(1.0, g.Sqrt(variance))), to=TensorProto.FLOAT)
    return g.Mul(randn(24), unit)


def layer_norm(g, x):
    centred = g.Sub(x, g.ReduceMean(x, [-1]))
    deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), [-1]), 1e-5))
    return g.Add(g.Mul(g.Div(centred, deviation), randn(24)), randn(24))


def gelu(g, x):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), 0.5)


def tanh_gelu(g, x):
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), (2 / math.pi) ** 0.5)
    return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1.0))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    ("spell", "op", "scale"),
    [
        (rms_norm, "RMSNormalization", 1000),
        (layer_norm, "LayerNormalization", 1000),
        (gelu, "Gelu", 1),
        (tanh_gelu, "Gelu", 1),
    ],
)
def test_norms_and_activations_are_recomposed(engine, spell, op, scale, dtype):
    g = Graph()
    case = retyped(g.build(spell(g, g.Neg(g.input(scale * randn(3, 24))))), dtype)
    (expected,) = run_onnxruntime(retyped(case, np.float32))
    engine.check(case, expected=[expected.astype(dtype)])
    with engine.serve(case, "--disable-pass", "fuse") as server:
        steps = server.get("/graph/plan")["steps"]
    assert [step["op"] for step in steps] == ["Cast", "Neg", op, "Cast"]


@pytest.mark.parametrize("level", LEVELS)
def test_gradients_stay_float32_too(engine, level):
    g = Graph()
    y = g.MatMul(rms_norm(g, g.input(1000 * randn(3, 24), "x")), g.const(randn(24, 5), "w"))
    narrow = retyped(g.build(g.ReduceL2(g.Mul(y, 256.0), [1], outputs="y")), np.float16)
    wide, seed = retyped(narrow, np.float32), np.float16(randn(3, 1))
    with engine.serve(wide, level=0) as server:
        expected = server.gradients(wide.inputs, {"y": np.float32(seed)}, wrt=["x", "w"])
    with engine.serve(narrow, level=level) as server:
        for name, got in server.gradients(narrow.inputs, {"y": seed}, wrt=["x", "w"]).items():
            assert_same(got, np.float16(expected[name]), what=name)


def test_a_subgraph_computes_in_float32_and_has_a_gradient(engine):
    g = Graph()
    x = g.input(np.float32([300, -400]), "x")
    yes, no = Graph(parent=g), Graph(parent=g)
    length = yes.graph(yes.Sqrt(yes.ReduceSum(yes.Mul(x, x))))
    y = g.If(
        g.input(np.True_), then_branch=length, else_branch=no.graph(no.ReduceSum(x)), outputs="y"
    )
    case = retyped(g.build(y), np.float16)
    engine.check(case, expected=[np.float16([500])], levels=LEVELS)
    for level in LEVELS:
        with engine.serve(case, level=level) as server:
            gradient = server.gradients(case.inputs, {"y": np.float16([1])})["x"]
            assert_same(gradient, np.float16([0.6, -0.8]))


def test_a_table_is_not_widened_for_one_of_its_rows(engine):
    g, table = Graph(), randn(1000, 64, dtype=np.float16)
    case = g.build(g.Neg(g.Gather(table, g.input([7]))))
    with engine.serve(case) as server:
        assert_same(*server.infer(case.inputs).values(), -table[[7]])
        assert server.get("/graph/plan")["weight_bytes"] < 1.1 * table.nbytes
