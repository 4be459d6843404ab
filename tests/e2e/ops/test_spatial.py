"""Convolution, pooling and resampling."""

import itertools

import numpy as np
import pytest

from support import Graph, randn
from support.batches import batch, check_batch, check_batch_gradients, node

OPSET = 22


def convolutions():
    return [
        node("Conv", randn(2, 3, 7), randn(4, 3, 3), randn(4), strides=[3], pads=[0, 2]),
        node("Conv", randn(1, 4, 6, 5), randn(6, 2, 3, 2), group=2, dilations=[2, 1], pads=[1] * 4),
        node("Conv", randn(1, 3, 8, 7), randn(3, 1, 3, 3), group=3, strides=[2, 3]),
        node("Conv", randn(1, 2, 5, 6), randn(2, 2, 2, 3), auto_pad="SAME_LOWER", strides=[2, 2]),
        node("Conv", randn(1, 2, 5, 6), randn(2, 2, 2, 2), auto_pad="SAME_UPPER"),
        node("Conv", randn(1, 2, 2, 2), randn(3, 2, 1, 1), pads=[3, 0, 1, 2]),
        node("Conv", randn(2, 2, 3, 4, 3), randn(2, 2, 2, 3, 2), pads=[1, 0, 1, 0, 1, 0]),
        node("Col2Im", randn(2, 8, 12), [4, 5], [2, 2]),
        node("Col2Im", randn(1, 3, 3), np.array([7]), [3], strides=[2], dilations=[2], pads=[1, 1]),
    ]


def transposed_convolutions():
    def transposed(*weights, **attributes):
        return node("ConvTranspose", randn(2, 4, 3, 4), randn(4, *weights), **attributes)

    return [
        node("ConvTranspose", randn(1, 2, 5), randn(2, 3, 4), randn(3), strides=[2], pads=[1, 1]),
        transposed(3, 3, 3, group=2, strides=[2, 3], output_padding=[1, 2], pads=[1, 0, 0, 1]),
        transposed(1, 2, 2, group=4, dilations=[2, 3]),
        transposed(2, 3, 3, strides=[2, 2], output_shape=[6, 8]),
        transposed(2, 3, 3, strides=[2, 2], auto_pad="SAME_UPPER"),
        transposed(2, 3, 4, strides=[2, 1], auto_pad="SAME_LOWER"),
        transposed(2, 1, 1, strides=[3, 2]),
        node("ConvTranspose", randn(1, 2, 2, 3, 2), randn(2, 1, 2, 2, 3), strides=[1, 2, 2]),
    ]


def deformable_convolutions():
    return [
        node("DeformConv", randn(1, 2, 4, 4), randn(3, 2, 2, 2), randn(1, 8, 3, 3)),
        node(
            "DeformConv",
            *(randn(2, 4, 4, 5), randn(2, 2, 2, 1), randn(2, 8, 4, 3), randn(2), randn(2, 4, 4, 3)),
            group=2,
            offset_group=2,
            strides=[1, 2],
            dilations=[2, 1],
            pads=[1, 0, 1, 0],
        ),
    ]


def pools():
    windows = [
        ((2, 2, 9), {"kernel_shape": [3], "strides": [2], "pads": [1, 2]}),
        (
            (1, 3, 7, 6),
            {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1},
        ),
        ((1, 2, 7, 8), {"kernel_shape": [2, 3], "dilations": [3, 2]}),
        ((1, 2, 5, 6), {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((1, 1, 4, 3, 5), {"kernel_shape": [2, 2, 3], "strides": [1, 2, 2], "ceil_mode": 1}),
    ]
    kinds = [
        ("MaxPool", {"outputs": 2}),
        ("MaxPool", {"outputs": 2, "storage_order": 1}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {"p": 3}),
    ]
    return [
        *(
            node(op, randn(*shape), **window, **attributes)
            for (shape, window), (op, attributes) in itertools.product(windows, kinds)
        ),
        node("GlobalAveragePool", randn(2, 3, 5)),
        node("GlobalMaxPool", randn(2, 3, 2, 4)),
    ]


def resizes():
    mappings = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners")
    roundings = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")

    def resize(scales=None, sizes=None, roi=None, mapping="half_pixel", **attributes):
        attributes["coordinate_transformation_mode"] = mapping
        return node("Resize", randn(1, 2, 5, 7), roi, scales, sizes, **attributes)

    return [
        *(
            resize([1, 1, 1.73, 0.65], mode=mode, mapping=mapping)
            for mode in ("nearest", "linear", "cubic")
            for mapping in (*mappings, "asymmetric")
        ),
        *(resize(sizes=[1, 2, 10, 21], nearest_mode=r, mapping="asymmetric") for r in roundings),
        *(resize(sizes=[1, 2, 1, 4], mode="linear", mapping=mapping) for mapping in mappings),
        resize(sizes=[1, 2, 9, 3], mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5),
        resize([1, 1, 0.4, 0.45], mode="linear", antialias=1, exclude_outside=1),
        resize(sizes=[1, 2, 3, 3], mode="cubic", antialias=1, exclude_outside=1),
        resize(sizes=[4, 4], axes=[3, 2], keep_aspect_ratio_policy="not_larger", mode="linear"),
        resize(sizes=[8, 8], axes=[2, 3], keep_aspect_ratio_policy="not_smaller"),
        resize(
            sizes=[1, 2, 4, 4],
            roi=[0, 0, 0.3, -0.2, 1, 1, 1.2, 0.9],
            mapping="tf_crop_and_resize",
            mode="linear",
            extrapolation_value=9.0,
        ),
        resize([1.0] * 4, mode="linear"),
        node("Resize", randn(1, 1, 3, 4, 2), None, [1, 1, 2.0, 0.5, 3.0], mode="linear"),
    ]


def grid_samples():
    outsides = ("zeros", "border", "reflection")
    return [
        *(
            node("GridSample", randn(2, 2, 4, 5), randn(2, 3, 2, 2), mode=mode, **attributes)
            for mode in ("linear", "nearest", "cubic")
            for outside, corners in itertools.product(outsides, (0, 1))
            for attributes in [{"padding_mode": outside, "align_corners": corners}]
        ),
        node("GridSample", randn(1, 2, 3, 4, 2), randn(1, 2, 2, 3, 3) / 2),
        node("AffineGrid", randn(2, 2, 3), [2, 1, 3, 4]),
        node("AffineGrid", randn(1, 3, 4), np.array([1, 1, 2, 3, 2]), align_corners=1),
    ]


def regions():
    boxes = np.array(
        [[0.3, 1.1, 6.2, 4.6], [-3.1, 2.3, 3.4, 9.7], [2.2, 2.1, 2.7, 2.4]], np.float32
    )
    pooled = {"output_height": 2, "output_width": 3}
    return [
        node("RoiAlign", randn(2, 2, 6, 7), boxes, [1, 0, 1], **pooled, **attributes)
        for attributes in (
            {},
            {"sampling_ratio": 2, "spatial_scale": 0.8},
            {"coordinate_transformation_mode": "output_half_pixel"},
            {"mode": "max", "sampling_ratio": 1},
        )
    ]


def rare_pools():
    boxes = [[1, 0, 1.2, 6, 4], [0, -2, 2, 3.3, 9], [0, 20, 20, 30, 30]]
    return [
        node("MaxRoiPool", randn(2, 2, 6, 7), boxes, pooled_shape=[2, 3]),
        node("GlobalLpPool", randn(2, 2, 3, 2), p=3),
        node("MaxUnpool", randn(1, 1, 2), np.array([[[1, 2]]]), kernel_shape=[2], strides=[2]),
    ]


# ONNX Runtime has the last two only up to opset 21.
FAMILIES = [
    (convolutions, OPSET),
    (transposed_convolutions, OPSET),
    (deformable_convolutions, OPSET),
    (pools, OPSET),
    (resizes, OPSET),
    (grid_samples, OPSET),
    (regions, 21),
    (rare_pools, 21),
]


@pytest.mark.parametrize(("family", "opset"), FAMILIES)
def test_values(engine, family, opset):
    check_batch(engine, family(), opset)


@pytest.mark.parametrize(("family", "opset"), FAMILIES)
def test_gradients(engine, family, opset):
    check_batch_gradients(engine, family(), opset)


def test_gradients_past_the_last_window(engine):
    x, w = randn(1, 2, 3), randn(2, 2, 2)
    nodes = [
        node("ConvTranspose", x, w, dilations=[3], output_padding=[2]),
        node("ConvTranspose", x, w, output_shape=[9]),
        node("Conv", x, w, strides=[5], pads=[4, 0]),
    ]
    check_batch_gradients(engine, nodes)


def test_images_of_several_bands(engine):
    g = Graph()
    x, w = g.input(randn(1, 40, 37, 41)), g.input(randn(3, 40, 5, 5) / 30)
    y = g.Conv(x, w, pads=[2, 1, 0, 2])
    case = g.build(y, g.ConvTranspose(y, w, strides=[1, 2]))
    engine.check(case)
    engine.check_gradients(case, probes=2, levels=[0])


def test_unpooling_undoes_the_pooling_of_an_odd_size(engine):
    g, window = Graph(21), {"kernel_shape": [2, 2], "strides": [2, 2]}
    x = g.input(randn(2, 2, 5, 7), shape=["n", 2, "h", "w"])
    engine.check(g.build(g.MaxUnpool(*g.MaxPool(x, outputs=2, **window), g.Shape(x), **window)))


def test_old_opsets(engine):
    x, scales = randn(1, 2, 5, 6), [1, 1, 2.0, 1.5]
    modes = ("nearest", "linear")
    check_batch(engine, [node("Upsample", x, scales=scales, mode=mode) for mode in modes], opset=7)
    check_batch(engine, [node("Upsample", x, np.array(scales, np.float32))], opset=9)
    tenth = [node("Resize", x, [1, 1, 0.6, 1.7], mode=mode) for mode in modes]
    tenth.append(node("RoiAlign", x, [[0.5, 1, 4, 3]], [0], output_height=2))
    check_batch(engine, tenth, opset=10)
    nothing = np.zeros(0, np.float32)
    mapping = {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    check_batch(engine, [node("Resize", x, nothing, nothing, [1, 2, 3, 8], **mapping)], opset=11)
    planar = [node("GridSample", x, randn(1, 2, 2, 2), mode=m) for m in ("bilinear", "bicubic")]
    check_batch(engine, planar, opset=16)


def test_other_element_types(engine):
    pixels = (randn(1, 2, 4, 5) * 40).astype(np.int8)
    halves = randn(1, 2, 4, 5, dtype=np.float16)
    nodes = [
        node("MaxPool", pixels, kernel_shape=[2, 2], pads=[1] * 4),
        node("Resize", pixels, None, [1, 1, 2.0, 2.0]),
        node("Conv", halves, halves[:, :, :2, :2]),
        node("AveragePool", halves, kernel_shape=[3, 3]),
        node("Resize", halves, None, [1, 1, 2.0, 2.0], mode="linear"),
    ]
    check_batch(engine, nodes, OPSET)
    edge = np.array([[0, 0, 255, 255]], np.uint8)
    engine.check_op("Resize", edge, None, [1, 2.0], mode="cubic", oracle="reference")


def test_empty_and_extreme(engine):
    ones, wide = np.ones((1, 1, 2, 2), np.float32), 2**31 - 1
    wild = np.array([[[[np.inf, -np.inf], [1e30, np.nan]]]], np.float32)
    rows = [
        (node("Conv", randn(0, 2, 4), randn(3, 2, 2)), np.zeros((0, 3, 3))),
        (node("Conv", randn(1, 0, 4), randn(3, 0, 2)), np.zeros((1, 3, 3))),
        (node("MaxPool", randn(0, 2, 4), kernel_shape=[2]), np.zeros((0, 2, 3))),
        (node("Resize", ones, None, [1, 1, 0.1, 2]), np.zeros((1, 1, 0, 4))),
        (node("RoiAlign", ones, randn(0, 4), np.zeros(0, np.int64)), np.zeros((0, 1, 1, 1))),
        (node("AveragePool", ones, kernel_shape=[wide] * 2, auto_pad="SAME_UPPER"), ones),
        (node("Conv", ones, ones, dilations=[wide] * 2, pads=[wide, wide, 0, 0]), ones),
        (node("GridSample", ones, wild), np.zeros((1, 1, 1, 2))),
        (node("GridSample", ones, wild, padding_mode="reflection"), ones[:, :, :1]),
    ]
    expected = [np.asarray(y, np.float32) for _, y in rows]
    engine.check(batch([row[0] for row in rows]), expected=expected)


X, W = np.zeros((1, 2, 4, 4), np.float32), np.zeros((2, 2, 3, 3), np.float32)
BOX = np.array([[0, 0, 1e30, 2]], np.float32)
REFUSED = [
    (node("Conv", X, W[:, :1]), "the input has 2 channels"),
    (node("Conv", X, W, group=0), "'group' is 0"),
    (node("Conv", X, W, strides=[0, 1]), "'strides' holds 0"),
    (node("Conv", X, W, pads=[1, 1]), "'pads' has 2 entries, expected 4"),
    (node("Conv", X, W, dilations=[2**62, 1]), "'dilations' holds"),
    (node("Conv", X, W, dilations=[2, 2]), "a window of 5 does not fit"),
    (node("Conv", X, W, kernel_shape=[2, 2]), "'kernel_shape' and the weights"),
    (node("Conv", X, W, [1.0, 2.0, 3.0]), "BiasAdd"),
    (node("Conv", X, W.astype(np.float64)), "expected FP32"),
    (node("ConvTranspose", X, W, pads=[3] * 4), "a size of 0"),
    (node("DeformConv", X, W, X), "'offset' has the shape"),
    (node("Col2Im", X[0], [9, 9], [2, 1]), "'input' has the shape"),
    (node("MaxPool", X), "'kernel_shape' is missing"),
    (node("MaxPool", X, kernel_shape=[2, 2], auto_pad="SAME"), "SAME_UPPER"),
    (node("LpPool", X, kernel_shape=[2, 2], p=0), "'p' must be positive"),
    (node("MaxUnpool", X, np.full(X.shape, 99), kernel_shape=[2, 2]), "index 99 is out of range"),
    (node("Resize", X), "either 'scales' or 'sizes'"),
    (node("Resize", X, None, np.full(4, np.nan, np.float32)), "'scales' holds nan"),
    (node("Resize", X, None, [1, 1, 1e30, 1]), "too large"),
    (node("Resize", X[:0], None, None, [1, 2, 4, 4]), "cannot resize an empty axis"),
    (node("GridSample", X, X), "'grid' has the shape"),
    (node("AffineGrid", X[0], [2, 1, 3, 3]), "'theta' has the shape"),
    (node("RoiAlign", X, BOX, np.array([1])), "batch index 1 is out of range [0, 1)"),
    (node("RoiAlign", X, BOX, [0]), "samples a bin"),
]


@pytest.mark.parametrize(("bad", "cause"), REFUSED, ids=[row[0][0] for row in REFUSED])
def test_refusals_name_the_node_and_the_cause(engine, bad, cause):
    message = engine.refusal(batch([bad], OPSET))
    assert "'n0'" in message
    assert cause in message
