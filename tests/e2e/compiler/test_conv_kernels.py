"""Convolution and pooling on the fast kernels, and the layout pass around them."""

import numpy as np
import pytest

from support import Const, Graph, randn, run_inferd

TO_LAST, TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
CLOSE = {"levels": (1, 3), "rtol": 1e-4, "atol": 1e-4}


def filters(*shape):
    return randn(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def conv(g, x, channels, outputs, size=3, group=1, **attributes):
    weights = filters(outputs, channels // group, size, size)
    attributes.setdefault("pads", [size // 2] * 4)
    return g.Conv(x, weights, randn(outputs), group=group, **attributes)


def planned(engine, case):
    return run_inferd("graph", engine.save(case), "--stage", "optimized").stdout


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize(
    ("op", "x", "w", "attributes"),
    [
        ("Conv", (2, 3, 23, 19), (20, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
        ("Conv", (1, 40, 18, 21), (70, 40, 3, 3), {"auto_pad": "SAME_UPPER"}),
        ("Conv", (1, 24, 9, 11), (24, 1, 5, 5), {"group": 24, "pads": [2, 1, 0, 2]}),
        ("Conv", (1, 24, 9, 11), (24, 4, 3, 3), {"group": 6, "strides": [2, 1]}),
        ("Conv", (1, 6, 9, 11), (12, 1, 3, 3), {"group": 6}),
        ("Conv", (2, 33, 300), (35, 33, 7), {"dilations": [3], "pads": [9, 9]}),
        ("Conv", (1, 4, 5, 6, 7), (9, 4, 2, 3, 2), {"pads": [1, 0, 1, 0, 1, 1]}),
        ("Conv", (2, 24, 4, 6, 7), (24, 1, 1, 3, 3), {"group": 24, "pads": [0, 1, 1] * 2}),
        ("Conv", (1, 24, 3, 6, 7), (24, 2, 1, 3, 2), {"group": 12, "strides": [1, 2, 1]}),
        ("ConvTranspose", (1, 20, 3, 4, 5), (20, 1, 1, 3, 3), {"strides": [1, 2, 2], "group": 20}),
        ("Conv", (1, 40, 90), (1, 40, 7), {"pads": [3, 3]}),
        ("ConvTranspose", (1, 40, 9, 8), (40, 2, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
        ("ConvTranspose", (1, 20, 31), (20, 10, 16), {"strides": [8], "pads": [4, 4]}),
        ("ConvTranspose", (2, 48, 13, 12), (48, 64, 3, 3), {"pads": [1] * 4}),
        (
            "ConvTranspose",
            (1, 8, 4, 5),
            (8, 3, 1, 1),
            {"strides": [2, 2], "output_padding": [1, 1]},
        ),
        ("ConvTranspose", (1, 20, 6, 5), (20, 1, 3, 3), {"strides": [2, 2], "group": 20}),
    ],
)
def test_one_convolution(engine, op, x, w, attributes, constant):
    weights = Const(filters(*w)) if constant else filters(*w)
    engine.check_op(op, randn(*x), weights, **attributes, **CLOSE)


def test_a_depthwise_convolution_reads_each_frame_of_a_video(engine):
    x, ones = (
        np.arange(6, dtype=np.float32).reshape(1, 2, 3, 1, 1),
        np.ones((2, 1, 1, 1, 1), np.float32),
    )
    engine.check_op("Conv", x, Const(ones), group=2, expected=[x], **CLOSE)


def test_the_gradient_of_a_depthwise_convolution_of_a_video(engine):
    g = Graph()
    x, w = g.input(randn(1, 4, 3, 5, 5), "x"), g.const(randn(4, 1, 1, 3, 3), "w")
    engine.check_gradients(g.build(g.Conv(x, w, group=4)), wrt=["x", "w"])


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("MaxPool", {"pads": [1] * 4}),
        ("MaxPool", {"ceil_mode": 1, "dilations": [2, 1]}),
        ("AveragePool", {"pads": [1, 0, 2, 1]}),
        ("AveragePool", {"pads": [1] * 4, "ceil_mode": 1, "count_include_pad": 1}),
        ("LpPool", {"p": 2}),
    ],
)
def test_one_pool(engine, op, attributes):
    x = randn(2, 21, 12, 10)
    engine.check_op(op, x, kernel_shape=[3, 3], strides=[2, 2], **attributes, **CLOSE)


def batch_norm(g, x):
    return g.BatchNormalization(x, randn(8), randn(8), randn(8), 1 + randn(8) ** 2)


def shuffle(g, x):
    groups = g.Transpose(g.Reshape(x, [2, 2, 4, 9, 7]), perm=[0, 2, 1, 3, 4])
    return g.Reshape(groups, [2, 8, 9, 7])


def squeeze_excite(g, x):
    return g.Mul(x, g.Sigmoid(conv(g, g.GlobalAveragePool(x), 8, 8, size=1)))


def swap_halves(g, x):
    return g.Concat(*reversed(g.Split(x, [3, 5], axis=1, outputs=2)), axis=1)


BETWEEN_CONVOLUTIONS = {
    "batch_norm": batch_norm,
    "shuffle": shuffle,
    "squeeze_excite": squeeze_excite,
    "swap_halves": swap_halves,
    "prelu": lambda g, x: g.PRelu(x, randn(8, 1, 1)),
    "per_column": lambda g, x: g.Add(x, randn(7)),
    "where": lambda g, x: g.Where(g.Less(x, 0.5), x, randn(9, 1)),
    "concat_rows": lambda g, x: g.Concat(x, x, axis=-2),
    "slice": lambda g, x: g.Slice(x, [-1, 1], [-100, 8], [1, 2], [-1, 2]),
    "reflect": lambda g, x: g.Pad(x, [0, 0, 1, 2, 0, 0, 3, 1], mode="reflect"),
    "pad_ones": lambda g, x: g.Pad(x, [0, 0, 1, 2, 0, 0, 3, 1], 1.0),
    "crop": lambda g, x: g.Pad(x, [0, 0, -1, 2, 0, 0, 0, 0]),
    "resize": lambda g, x: g.Resize(x, None, [1.0, 1.0, 2.0, 1.5], mode="linear"),
    "resize_axes": lambda g, x: g.Resize(x, None, None, [5, 20], axes=[3, 2]),
    "pools": lambda g, x: g.AveragePool(g.MaxPool(x, kernel_shape=[2, 2]), kernel_shape=[2, 3]),
    "channel_max": lambda g, x: g.Sub(x, g.ReduceMax(x, [1])),
    "row_mean": lambda g, x: g.ReduceMean(x, [2]),
    "softmax": lambda g, x: g.Softmax(x, axis=1),
    "regroup": lambda g, x: g.Reshape(x, [2, 8, 3, 21]),
}


@pytest.mark.parametrize("name", BETWEEN_CONVOLUTIONS)
def test_transposes_remain_only_at_the_edges(engine, name):
    g = Graph()
    x = conv(g, g.input(randn(2, 5, 9, 7)), 5, 8)
    case = g.build(conv(g, BETWEEN_CONVOLUTIONS[name](g, x), 8, 6))
    engine.check(case, **CLOSE)
    assert planned(engine, case).count("Transpose(") == 2 + (name == "shuffle")


def test_a_channels_last_model_needs_no_transposes(engine):
    g = Graph()
    x = g.input(randn(1, 10, 12, 3))
    for channels in (3, 8):
        x = g.Transpose(g.Pad(x, [0, 0, 1, 0, 0, 1, 1, 0]), perm=TO_FIRST)
        x = g.Relu(g.Transpose(conv(g, x, channels, 8, strides=[2, 2]), perm=TO_LAST))
    case = g.build(x)
    engine.check(case, **CLOSE)
    text = planned(engine, case)
    assert "Transpose(" not in text
    assert "Pad(" not in text


def test_values_used_in_both_layouts(engine):
    g = Graph()
    x = g.input(randn(2, 8, 6, 5))
    y = g.Relu(g.Add(conv(g, x, 8, 8), x))
    tokens = g.Transpose(g.Reshape(y, [2, 8, 30]), perm=[0, 2, 1])
    means = g.ReduceMean(y, [2, 3], keepdims=0), g.ReduceSum(y, [1], keepdims=0)
    engine.check(g.build(y, tokens, g.Flatten(y), conv(g, y, 8, 4), *means), **CLOSE)


def test_gradient_through_the_layout(engine):
    g = Graph()
    x = g.Tanh(conv(g, g.input(randn(2, 3, 15, 14)), 3, 16, strides=[2, 2]))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = g.Add(conv(g, g.Tanh(conv(g, x, 16, 16, group=16)), 16, 16), x)
    x = g.AveragePool(conv(g, x, 16, 5, size=1), kernel_shape=[2, 2])
    engine.check_gradients(g.build(g.GlobalAveragePool(x)), levels=(1, 3))


def inverted_residual(g, x):
    y = g.Clip(conv(g, x, 6, 48, size=1), 0.0, 6.0)
    y = g.HardSwish(conv(g, y, 48, 48, size=5, group=48))
    return g.Add(conv(g, y, 48, 6, size=1), x)


def stem(g, x):
    y = g.Relu(conv(g, x, 6, 40, size=7))
    return g.MaxPool(y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1)


def gated_then_pooled(g, x):
    y = conv(g, x, 6, 40, size=1)
    y = conv(g, g.Mul(y, g.Sigmoid(g.GlobalAveragePool(y))), 40, 40, size=1)
    y = g.AveragePool(y, kernel_shape=[3, 2], pads=[1, 0, 2, 1], count_include_pad=1)
    return conv(g, g.Tanh(y), 40, 5, dilations=[3, 1], strides=[2, 1])


def mostly_padding(g, x):
    y = conv(g, x, 6, 64, size=1, pads=[30, 0, 40, 0])
    y = conv(g, y, 64, 64, group=64, pads=[50, 1, 45, 1])
    return conv(g, y, 64, 4, size=1, strides=[3, 1])


def one_dimensional(g, x):
    y = g.Conv(g.Reshape(x, [0, 6, -1]), filters(32, 6, 3), pads=[1, 1])
    z = g.Conv(g.LeakyRelu(y), filters(32, 32, 5), dilations=[3], pads=[6, 6])
    return g.Add(g.Conv(g.LeakyRelu(z), filters(32, 32, 3), pads=[1, 1]), y)


@pytest.mark.parametrize(
    "chain", [inverted_residual, stem, gated_then_pooled, mostly_padding, one_dimensional]
)
def test_chains_run_in_bands(engine, chain):
    g = Graph()
    case = g.build(chain(g, g.input(randn(2, 6, 83, 71))))
    assert (
        "conv_bands" in run_inferd("bench", engine.save(case), "--runs", 1, "--threads", 1).stdout
    )
    (alone,) = engine.check(case, args=["--threads", 1], **CLOSE)
    for args in (["--threads", 3], ["--disable-pass", "bands"]):
        np.testing.assert_array_equal(engine.run(case, args=args)[0], alone)


def random_layer(g, x, channels, rng):
    """Returns its result and how many channels that has."""
    size = rng.integers(1, 5, 2)
    window = {"strides": 1 + (rng.random(2) < 0.15), "pads": rng.integers(0, np.tile(size, 2))}
    window = {key: value.tolist() for key, value in window.items()}
    kind = rng.choice(["dense", "dense", "depthwise", "grouped", "pool"])
    if kind == "pool":
        op = rng.choice(["MaxPool", "AveragePool"])
        extra = {"count_include_pad": int(rng.integers(2))} if op == "AveragePool" else {}
        return g.node(op, x, kernel_shape=size.tolist(), **window, **extra), channels
    group = {"dense": 1, "depthwise": channels, "grouped": channels // 2}[kind]
    outputs = group * int(rng.integers(1, 3)) * 2 if kind == "grouped" else channels
    outputs = 2 * int(rng.integers(1, 30)) if kind == "dense" else outputs
    weights = filters(outputs, channels // group, *size)
    y = g.Conv(x, weights, group=group, dilations=rng.integers(1, 3, 2).tolist(), **window)
    return g.Tanh(g.Add(y, randn(outputs, 1, 1))) if rng.integers(2) else y, outputs


@pytest.mark.parametrize("seed", range(8))
def test_random_chains_do_not_depend_on_bands_or_threads(engine, seed):
    rng = np.random.default_rng(seed)
    g, channels = Graph(), 2 * int(rng.integers(4, 20))
    x = g.Abs(g.input(randn(rng.integers(1, 3), channels, *rng.integers(90, 130, 2))))
    for _ in range(4):
        x, channels = random_layer(g, x, channels, rng)
    case = g.build(x)
    (alone,) = engine.check(case, args=["--threads", 1], levels=(3,), rtol=1e-4, atol=1e-4)
    for args in (["--threads", 5], ["--disable-pass", "bands"]):
        np.testing.assert_array_equal(engine.run(case, args=args)[0], alone)
