"""What docs/numerics.md says of float32, at every opt level."""

import numpy as np
import pytest

from support import Const, Graph, assert_same, randn, run_onnxruntime
from support.differences import retyped
from support.plans import checked_kernels

LEVELS = (0, 1, 2, 3)
BITS = {"levels": LEVELS, "rtol": 0, "atol": 0}


def product_of(g, kind, values):
    """A layer whose result is exactly `values`, in each of 20 channels."""
    x = np.float32(values)
    if kind == "MatMul":
        return g.MatMul(g.input(x[:, None]), np.ones((1, 20), np.float32)), [20]
    image = g.input(np.tile(x, (1, 20, 1, 1)))
    if kind == "depthwise":
        return g.Conv(image, np.ones((20, 1, 1, 1), np.float32), group=20), [20, 1, 1]
    weight = np.eye(20, dtype=np.float32)[:, :, None, None]
    return g.node(kind, image, weight), [20, 1, 1]


@pytest.mark.parametrize("kind", ["MatMul", "Conv", "depthwise", "ConvTranspose"])
def test_arithmetic_after_a_product_rounds_as_written(engine, kind):
    chains = [
        (41 * np.arange(100), [("Div", 41), ("Floor", None)]),
        ([100000.125], [("Sub", 1e5), ("Mul", 1000.1)]),
        ([0, 1e-30], [("Mul", 1e25), ("Mul", 1e25)]),
        ([1e30], [("Mul", 1e-25), ("Mul", 1e-25)]),
        ([0.25], [("Add", 1e8), ("Sub", 1e8)]),
        ([10], [("Mul", 0.7), ("Sub", 7), ("Floor", None)]),
        (np.arange(100), [("Add", 1), ("Mul", 0.1), ("Add", 3), ("Ceil", None)]),
        (np.arange(100), [("Sub", 3), ("Div", 4), ("Div", 3)]),
    ]
    g, outputs = Graph(), []
    for values, steps in chains:
        for per_channel in (False, True):
            y, along = product_of(g, kind, values)
            for op, number in steps:
                constant = np.full(along if per_channel else [], number or 0, np.float32)
                y = g.node(op, y, *([constant] if number else []))
            outputs.append(y)
    got = engine.check(g.build(*outputs), **BITS)
    assert got[0].max() == 99 and got[2].max() == np.float32(125.0125) and got[4].min() == 0


def test_a_bias_after_a_residual_is_added_after_it(engine):
    g = Graph()
    y, along = product_of(g, "MatMul", [1e8, 1e8])
    y = g.Add(g.Add(y, g.input(np.full((2, 20), -1e8, np.float32))), np.ones(along, np.float32))
    engine.check(g.build(y), expected=[np.ones((2, 20), np.float32)], **BITS)


@pytest.mark.parametrize("after_convolution", [False, True])
def test_batch_normalization_takes_a_large_mean_off_first(engine, after_convolution):
    g, values = Graph(), np.float32([100000, 100000.125])
    x = (
        product_of(g, "Conv", values)[0]
        if after_convolution
        else g.input(np.tile(values, (1, 20, 1, 1)))
    )
    statistics = (np.full(20, number, np.float32) for number in (1, 0.5, 1e5, 0.03))
    case = g.build(g.BatchNormalization(x, *statistics, epsilon=0.0))
    expected = np.tile(np.float32([0.5, 0.5 + 0.125 / 0.03**0.5]), (1, 20, 1, 1))
    engine.check(case, expected=[expected], levels=LEVELS, rtol=1e-6, atol=0)


@pytest.mark.parametrize("mean", [0.1, 100])
def test_batch_normalization_stays_in_the_epilogue(engine, mean):
    g = Graph()
    y = g.Conv(g.input(randn(1, 8, 1, 1)), randn(8, 8, 1, 1), randn(8))
    y = g.BatchNormalization(y, randn(8), randn(8), mean * randn(8), np.ones(8, np.float32))
    assert checked_kernels(engine, g.build(g.Relu(y))) == ["conv_direct"]


def spelled_layer_norm(g, x, axis):
    centred = g.Sub(x, g.ReduceMean(x, [axis]))
    return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Mul(centred, centred), [axis]), 1e-12)))


@pytest.mark.parametrize("length", [3, 7, 384, 5000])
def test_equal_numbers_normalise_to_zero(engine, length):
    g, ones = Graph(), np.ones(length, np.float32)
    rows = np.float32([0.3, -7.7, 1234.567, 1e7 / 3])[None, :, None] * ones
    x, scale, bias = g.input(rows), np.ones(4, np.float32), np.zeros(4, np.float32)
    case = g.build(
        g.LayerNormalization(x, ones, epsilon=1e-12),
        g.InstanceNormalization(x, scale, bias, epsilon=1e-12),
        g.GroupNormalization(x, scale, bias, num_groups=4, epsilon=1e-12),
        g.MeanVarianceNormalization(x, axes=[2]),
        spelled_layer_norm(g, x, 2),
        g.Transpose(spelled_layer_norm(g, g.Transpose(x, perm=[0, 2, 1]), 1), perm=[0, 2, 1]),
    )
    engine.check(case, expected=[np.zeros_like(rows)] * 6, **BITS)


def layer_norm_case(x, op="LayerNormalization", epsilon=1e-12):
    g = Graph()
    y = g.node(op, g.input(x, "x"), np.ones(x.shape[-1], x.dtype), epsilon=epsilon, outputs="y")
    return g.build(y)


@pytest.mark.parametrize("length", [3, 10, 49, 1000])
def test_a_mean_of_whole_numbers_is_rounded_once(engine, length):
    g, rows = Graph(), np.float32(randn(37, length) > 0)
    rows[0, :3] = 1e8, -1e8, 1
    case = g.build(
        g.ReduceMean(g.input(rows), [1], keepdims=0), g.ReduceMean(g.input(rows.T), [0], keepdims=0)
    )
    engine.check(case, expected=[np.float32(rows.mean(1, np.float64))] * 2, **BITS)


def test_an_outlier_in_any_place_leaves_the_rest_of_a_norm_exact(engine):
    x = randn(3, 20000)
    x[[0, 1, 2], [0, 777, -1]] = 1e6
    centred = x - x.mean(1, np.float64, keepdims=True)
    expected = np.float32(centred / centred.std(1, keepdims=True))
    engine.check(layer_norm_case(x), expected=[expected], rtol=1e-5, atol=0)


def test_a_norm_and_its_gradient_see_a_deviation_of_a_few_bits(engine):
    x = np.float32(1e6) + np.round(randn(5, 384)) / 16
    x[0] = 0.3
    case, seeds = layer_norm_case(x), {"y": randn(5, 384)}
    exact = retyped(case, np.float64)
    with engine.serve(exact, level=0) as server:
        y = server.infer(exact.inputs)["y"]
        dx = server.gradients(exact.inputs, {"y": np.float64(seeds["y"])})["x"]
    engine.check(case, expected=[np.float32(y)], levels=LEVELS)
    for level in LEVELS:
        with engine.serve(case, level=level) as server:
            for got, want in zip(server.gradients(case.inputs, seeds)["x"], dx):
                assert_same(got, np.float32(want), 0, 1e-5 * np.abs(want).max())


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_a_norm_takes_numbers_whose_squares_float32_cannot_hold(engine, op):
    row = randn(1, 50)
    (expected,) = run_onnxruntime(layer_norm_case(row, op, 0.0))
    rows = np.float32([[1e25], [1], [1e-25]]) * row
    engine.check(
        layer_norm_case(rows, op, 0.0), expected=[np.tile(expected, (3, 1))], levels=LEVELS
    )


def test_only_fast_products_flush_denormals(engine):
    g, tiny = Graph(), np.full((2, 2), 2.0**-140, np.float32)
    x = g.input(tiny)
    case = g.build(g.Mul(x, 2.0), g.ReduceSum(x, [1]), g.MatMul(x, np.ones((2, 2), np.float32)))
    for level in LEVELS:
        expected = [2 * tiny, 2 * tiny[:, :1], tiny * (0 if level else 2)]
        engine.check(case, expected=expected, levels=[level], rtol=0, atol=0)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_winograd_spreads_what_is_not_finite_no_further_than_its_tiles(engine, poison):
    x = randn(2, 32, 24, 24)
    x[0, 5, 10, 13] = poison
    reached = np.zeros((2, 32, 24, 24), bool)
    reached[0, :, 9:12, 12:15] = True
    tiles = np.zeros_like(reached)
    tiles[0, :, 10 - 4 : 10 + 5, 13 - 4 : 13 + 5] = True
    options = {"pads": [1] * 4, "atol": 1e-3}
    operands = ("Conv", x, Const(randn(32, 32, 3, 3)))
    (direct,) = engine.check_op(*operands, levels=(0, 2), **options)
    assert np.array_equal(~np.isfinite(direct), reached)
    g = Graph()
    (y,) = engine.run(g.build(g.Conv(g.input(x), operands[2].value, pads=[1] * 4)))
    assert not np.isfinite(y[reached]).any()
    assert_same(y[~tiles], direct[~tiles], atol=1e-3)
