"""Operators that reshape, cut, join and index."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from support import Graph, node_case, randn
from support.batches import batch, check_batch, check_batch_gradients, node

HUGE = 2**63 - 1


def ints(*values):
    """An int64 input, where a plain list would be an initializer."""
    return np.array(values, np.int64)


def views():
    return [
        node("Identity", randn(2, 3)),
        node("Reshape", randn(2, 3, 4), [0, -1, 2]),
        node("Reshape", randn(2, 3, 4), ints(4, 0, -1)),
        node("Flatten", randn(2, 3, 4), axis=-1),
        node("Flatten", randn(2, 3), axis=2),
        node("Flatten", randn(), axis=0),
        node("Squeeze", randn(1, 3, 1)),
        node("Squeeze", randn(1, 3, 1), ints(-1)),
        node("Unsqueeze", randn(2, 3), [3, -4]),
        node("Transpose", randn(2, 3, 1, 5)),
        node("Transpose", randn(2, 3, 4, 5), perm=[2, 0, 3, 1]),
        node("DepthToSpace", randn(2, 8, 2, 3), blocksize=2),
        node("DepthToSpace", randn(1, 18, 2, 1), blocksize=3, mode="CRD"),
        node("SpaceToDepth", randn(2, 3, 4, 6), blocksize=2),
    ]


def cuts():
    return [
        node("Concat", randn(2, 1, 3), randn(2, 0, 3), randn(2, 4, 3), axis=-2),
        node("Concat", randn(3), axis=0),
        node("Split", randn(2, 7), axis=1, num_outputs=3, outputs=3),
        node("Split", randn(5, 2), ints(1, 0, 4), outputs=3),
        node("Slice", randn(4, 5, 6), [1, -4], [3, HUGE], [0, -1]),
        node("Slice", randn(4, 5), [-1, 0], [-HUGE - 1, 5], [1, 0], [-2, 3]),
        node("Slice", randn(4, 5), ints(1), ints(-1)),
        node("Slice", randn(6), [2], [6], None, [HUGE // 2]),
        node("Expand", randn(3, 1), [2, 1, 4]),
        node("Expand", randn(2, 3), ints(1)),
        node("Tile", randn(2, 3, 2), [2, 1, 3]),
        node("Tile", randn(2, 3), ints(3, 1)),
        node("Trilu", randn(2, 3, 4), np.array(1)),
        node("Trilu", randn(4, 3), -1, upper=0),
        node("ReverseSequence", randn(4, 3, 2), ints(4, 1, 2)),
        node("ReverseSequence", randn(2, 4), [3, 4], batch_axis=0, time_axis=1),
    ]


def pads():
    modes = ("constant", "reflect", "edge", "wrap")
    return [
        *(node("Pad", randn(3, 4, 2), [2, 1, 0, 1, 3, 0], mode=mode) for mode in modes),
        *(node("Pad", randn(2, 6), ints(2, -1), None, [-1], mode=mode) for mode in modes[:3]),
        node("Pad", randn(3, 4), [-1, 2, 1, -2], randn()),
        node("CenterCropPad", randn(5, 4, 2), [2, 7], axes=[0, -2]),
        node("CenterCropPad", randn(2, 7), ints(5, 4)),
    ]


def lookups():
    rows, tuples = ints([2, 0, -1], [1, 1, 0]), ints([[0, -1]], [[1, 2]])
    return [
        node("Gather", randn(3, 4, 2), rows, axis=1),
        node("Gather", randn(3, 4), np.array(-1, np.int32)),
        node("GatherElements", randn(3, 4), rows),
        node("GatherElements", randn(2, 3), rows.astype(np.int32), axis=-1),
        node("GatherND", randn(2, 3, 4), tuples),
        node("GatherND", randn(2, 3, 4), tuples, batch_dims=1),
        node("TopK", randn(3, 40), [5], outputs=2),
        node("TopK", randn(2, 6, 3), ints(6), axis=1, largest=0, outputs=2),
        node("OneHot", ints([0, -1], [7, 2]), 4, randn(2), axis=1),
        node("Compress", randn(3, 4), np.array([True, False, True]), axis=1),
        node("Compress", randn(3, 2), np.array([False, True, True, False, True])),
        node("TensorScatter", randn(2, 2, 5, 3), randn(2, 2, 2, 3), ints(3, 0)),
        node("TensorScatter", randn(2, 4, 1), randn(2, 3, 1), ints(3, 9), mode="circular"),
    ]


def scatters():
    rows, tuples = ints([2, 0, -1], [2, 1, 0]), ints([1], [-2], [0])
    with_zeros = np.array([[0, 2, 3], [0.5, 0, 4]], np.float32)
    return [
        node("ScatterElements", randn(3, 4), rows, with_zeros, reduction="mul"),
        *(
            node(op, randn(3, 3), indices, randn(len(indices), 3), reduction=reduction)
            for op, indices in (("ScatterElements", rows), ("ScatterND", tuples))
            for reduction in ("none", "add", "mul", "max", "min")
        ),
    ]


FAMILIES = [views, cuts, pads, lookups, scatters]


@pytest.mark.parametrize("family", FAMILIES)
def test_values(engine, family):
    check_batch(engine, family(), opset=24)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients(engine, family):
    check_batch_gradients(engine, family(), opset=24)


def test_range_gradient(engine):
    bounds = [np.array(value) for value in (0.5, 4.25, 0.7)]
    engine.check_gradients(node_case("Range", *bounds))


def test_generated_and_counted(engine):
    repeats = np.array([[3, 1, 3], [0, 0, 2], [3, 1, 3]], np.float32)
    check_batch(
        engine,
        [
            node("Shape", randn(2, 3, 4), start=-2, end=HUGE),
            node("Shape", randn(2, 3), start=2, end=1),
            node("Size", randn(2, 0)),
            node("ConstantOfShape", ints(3, 5000), value=np.array([7], np.int16)),
            node("ConstantOfShape", ints()),
            node("Range", np.array(10), np.array(-700), np.array(-2)),
            node("Range", 1.0, 2.1, 0.25),
            node("Range", 5, 5, 1),
            node("EyeLike", randn(3, 5), k=-1, dtype=7),
            node("NonZero", repeats),
            node("TopK", repeats.astype(np.int64), [2], outputs=2),
            node("Unique", repeats, outputs=4),
            node("Unique", repeats, axis=0, sorted=0, outputs=4),
            node("Unique", repeats, axis=-1, outputs=4),
            node("Unique", np.array(["b", "", "ab", "b", "a"], object), outputs=4),
        ],
    )


def test_non_max_suppression(engine):
    boxes, scores = randn(2, 60, 4), randn(2, 3, 60)
    check_batch(
        engine,
        [
            node("NonMaxSuppression", boxes, scores, [9], [0.2], [0.1]),
            node("NonMaxSuppression", abs(boxes), scores, [HUGE], [0.3], center_point_box=1),
            node("NonMaxSuppression", boxes, np.round(scores), [4]),
            node("NonMaxSuppression", boxes, scores),
        ],
    )


def test_empty_tensors(engine):
    check_batch(
        engine,
        [
            node("Reshape", randn(0, 4), [2, 0, 5], allowzero=1),
            node("Transpose", randn(2, 0, 3)),
            node("Concat", randn(0, 2), randn(0, 3), axis=1),
            node("Split", randn(0, 4), axis=1, num_outputs=2, outputs=2),
            node("Slice", randn(4, 2), [3], [1]),
            node("Expand", randn(1, 2), [0, 2]),
            node("Tile", randn(2, 2), [0, 2]),
            node("Pad", randn(0, 2), [1, 0, 1, 1], 3.0),
            node("Gather", randn(3, 2), ints()),
            node("ScatterND", randn(3, 2), ints().reshape(0, 1), randn(0, 2)),
            node("TopK", randn(2, 3), [0], outputs=2),
            node("NonZero", np.zeros((2, 2), np.float32)),
            node("Compress", randn(2, 2), np.array([False, False]), axis=0),
            node("Unique", randn(0), outputs=4),
        ],
    )


@pytest.mark.parametrize(
    "dtype", [np.bool_, np.uint8, np.float16, ml_dtypes.bfloat16, np.float64, object]
)
def test_every_element_size(engine, dtype):
    numbers = np.arange(24).reshape(2, 3, 4) % 7
    x = numbers.astype(str).astype(object) if dtype is object else numbers.astype(dtype)
    rows = [
        (node("Transpose", x), x.T),
        (node("Concat", x, x, axis=2), np.concatenate([x, x], 2)),
        (node("Slice", x, [3], [0], [2], [-2]), x[..., 3:0:-2]),
        (node("Tile", x, [1, 2, 2]), np.tile(x, (1, 2, 2))),
        (node("Pad", x, [0, 7, 9] * 2, mode="reflect"), np.pad(x, [[0], [7], [9]], "reflect")),
        (node("Pad", x, [0, 7, 9] * 2, mode="wrap"), np.pad(x, [[0], [7], [9]], "wrap")),
        (node("Gather", x, [3, 0], axis=2), x[..., [3, 0]]),
        (node("Resize", x, None, [1.0, 2.0, 2.0]), x.repeat(2, 1).repeat(2, 2)),
    ]
    nodes, expected = zip(*rows)
    engine.check(batch(nodes), expected=list(expected))


def test_slices_match_numpy(engine):
    x, bounds = randn(5), (-HUGE - 1, -5, -2, 0, 3, 5, HUGE)
    forms = [
        (start, end, step)
        for start, end, step in itertools.product(bounds, bounds, (-HUGE - 1, -2, 1, 3, HUGE))
        if step > 0 or start >= -5  # ONNX clamps such a start to 0, and numpy to -1
    ]
    g = Graph()
    name = g.input(x)
    outputs = [g.Slice(name, [start], [end], [0], [step]) for start, end, step in forms]
    engine.check(g.build(*outputs, annotate=False), expected=[x[slice(*form)] for form in forms])


def test_extreme_values(engine):
    x = np.array([1, np.nan, -np.inf, -0.0, 0.0], np.float32)
    rows = [
        (node("Range", -HUGE, HUGE, HUGE), ints(-HUGE, 0)),
        (node("Trilu", np.ones((2, 2)), -HUGE - 1), np.ones((2, 2))),
        (node("EyeLike", np.ones((2, 2)), k=HUGE), np.zeros((2, 2))),
        (node("ScatterElements", ints(HUGE), [0], [1], reduction="add"), ints(-HUGE - 1)),
        (node("TopK", x, [4], outputs=2), x[[1, 0, 3, 4]], ints(1, 0, 3, 4)),
    ]
    engine.check(batch([row[0] for row in rows]), expected=[y for row in rows for y in row[1:]])


def test_old_opsets(engine):
    nodes = [
        node("Squeeze", randn(1, 3, 1), axes=[2]),
        node("Unsqueeze", randn(3), axes=[0, 2]),
        node("Split", randn(2, 5), split=[2, 3], axis=1, outputs=2),
        node("Split", randn(4), outputs=2),
        node("Slice", randn(4, 5), starts=[1], ends=[-1], axes=[1]),
        node("Pad", randn(2, 3), pads=[1, 0, 0, 2], value=1.5),
        node("TopK", randn(3, 5), k=2, axis=0, outputs=2),
        node("Scatter", randn(2, 3), ints([1, 0, 1]), randn(1, 3)),
    ]
    check_batch(engine, nodes, opset=9)
    one_hot = np.array([[0, 0], [0, 1]], np.float32)
    engine.check_op("OneHot", ints(-1, 1), 2, [0.0, 1.0], opset=9, expected=[one_hot])

    x = randn(2, 3)
    first = [
        node("Reshape", x, shape=[3, 2]),
        node("Concat", x, x),
        node("Pad", x, paddings=[1] * 4),
    ]
    engine.check(batch(first, 1), expected=[x.reshape(3, 2), np.hstack([x, x]), np.pad(x, 1)])


def test_sequences(engine):
    g = Graph()
    x, extra = g.input(randn(5, 2), shape=["n", 2]), g.input(randn(1, 2))
    pieces, rows = g.SplitToSequence(x, 2), g.SplitToSequence(x, keepdims=0)
    grown = g.SequenceInsert(g.SequenceInsert(pieces, extra, -1), x)
    built = g.SequenceInsert(g.SequenceEmpty(), extra)
    outputs = [
        grown,
        g.SplitToSequence(x, [0, 2], axis=-1),
        g.SequenceErase(grown, 1),
        g.SequenceLength(grown),
        g.SequenceAt(grown, g.input(np.array(-2))),
        g.ConcatFromSequence(grown, axis=0),
        g.ConcatFromSequence(rows, axis=-1, new_axis=1),
        g.ConcatFromSequence(built, axis=1),
        g.Identity(g.SequenceConstruct(x, extra)),
        g.OptionalGetElement(g.Optional(x)),
        g.OptionalHasElement(g.Optional(pieces)),
    ]
    engine.check(g.build(*outputs))


def test_gradients_through_sequences_made_in_sight(engine):
    g = Graph()
    x = g.input(randn(5, 2))
    last, middle = (
        g.SequenceAt(g.SplitToSequence(x, 2), -1),
        g.SequenceAt(g.SplitToSequence(x, [1, 3, 1]), 1),
    )
    row = g.SequenceAt(g.SplitToSequence(x, keepdims=0), g.input(np.array(-2)))
    built = g.SequenceConstruct(last, middle)
    stacked = g.ConcatFromSequence(g.SequenceConstruct(row, g.Neg(row)), axis=-1, new_axis=1)
    case = g.build(g.SequenceAt(built, 1), g.ConcatFromSequence(built, axis=0), stacked)
    engine.check(case)
    engine.check_gradients(case)


X = np.zeros((2, 3), np.float32)
REFUSED = [
    (node("Reshape", X, ints(4, -1)), "cannot reshape [2, 3] to [4, ?]"),
    (node("Reshape", X, [-1, -1]), "more than once"),
    (node("Reshape", X, [HUGE, HUGE]), "overflows"),
    (node("Reshape", X, [1.0, 6.0]), "expected INT64"),
    (node("Reshape", X[:0], ints()), "cannot reshape [0, 3] to []"),
    (node("Squeeze", X, [0]), "not of size 1"),
    (node("Unsqueeze", X, [1, -3]), "axis 1 is listed twice"),
    (node("Transpose", X, perm=[0, 2]), "axis 2 is out of range"),
    (node("Concat", X, X.T, axis=0), "cannot join [2, 3] and [3, 2]"),
    (node("Concat", X, X), "'axis' is missing"),
    (node("Split", X, ints(HUGE, 1), outputs=2), "overflows"),
    (node("Split", X, axis=1, outputs=2), "cannot split 3 elements"),
    (node("Slice", X, [0], [1], [0], ints(0)), "'steps' holds 0"),
    (node("Slice", X, [0, 0], [1]), "lengths of 'starts'"),
    (node("Expand", X, ints(-2, 3)), "negative size -2"),
    (node("Tile", X, [2**40, 2**40]), "too large"),
    (node("Pad", X, ints(-2, 0, -1, 0)), "takes 3 elements off axis 0"),
    (node("Pad", X[:0], [1, 0, 0, 0], mode="edge"), "no elements to pad with"),
    (node("Range", np.array(0), 5, 0), "'delta' is 0"),
    (node("Range", np.array(np.nan, np.float32), 5.0, 1.0), "cannot make a range"),
    (node("DepthToSpace", X[None, None], blocksize=0), "'blocksize' must be positive"),
    (node("Gather", X, ints(2)), "index 2 is out of range [-2, 1]"),
    (node("GatherElements", X, ints([0, 0, 0, 0])), "do not fit"),
    (node("GatherND", X, ints([0, -4])), "index -4 is out of range [-3, 2]"),
    (node("ScatterND", X, ints([0]), X), "'updates' has the shape [2, 3], expected [1, 3]"),
    (node("ScatterElements", X, ints([HUGE]), [[1.0]]), f"index {HUGE} is out of range"),
    (node("TensorScatter", X, X[:, :2], ints(0, 2), axis=1), "index 2 is out of range [0, 1]"),
    (node("ReverseSequence", X, ints(1, 3, 1)), "length 3 is out of range [0, 2]"),
    (node("Compress", X, np.ones(3, bool), axis=0), "index 2 is out of range"),
    (node("TopK", X, ints(4), outputs=2), "cannot take the top 4"),
    (node("NonMaxSuppression", X[None], X[None]), "'boxes' has the shape"),
    (node("SequenceAt", X, 0), "input_sequence has type FP32"),
    (node("SplitToSequence", X, ints(-1, 3)), "negative size -1"),
    (node("SplitToSequence", X, np.array(0)), "'split' must be positive"),
]


@pytest.mark.parametrize(("bad", "cause"), REFUSED, ids=[row[0][0] for row in REFUSED])
def test_refusals_name_the_node_and_the_cause(engine, bad, cause):
    message = engine.refusal(batch([bad], opset=24))
    assert "'n0'" in message
    assert cause in message
