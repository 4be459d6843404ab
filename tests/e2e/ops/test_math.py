"""Reductions, products, normalisations and losses."""

import itertools

import numpy as np
import pytest

from support import Const, Graph, node_case, randn
from support.batches import Batch

FOLDS = ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
REDUCTIONS = ["Reduce" + fold for fold in FOLDS]


def doubles(*shape):
    return randn(*shape, dtype=np.float64)


def reduction_input(op, values):
    return np.abs(values) + 0.1 if op == "ReduceLogSum" else values


@pytest.mark.parametrize("opset", [11, 18])
def test_reductions(engine, opset):
    batch = Batch(opset)
    for op, axes, keepdims in itertools.product(
        REDUCTIONS, [None, [0], [-1], [0, 2], [1, 2]], [0, 1]
    ):
        x = reduction_input(op, randn(2, 3, 5))
        if opset < 18:
            batch.add(op, x, keepdims=keepdims, axes=axes)
        else:
            batch.add(op, x, axes, keepdims=keepdims)
    engine.check(batch.case())


def test_reductions_of_odd_shapes_and_types(engine):
    batch = Batch()
    for op in REDUCTIONS:
        batch.add(op, reduction_input(op, doubles(2, 3)), noop_with_empty_axes=1)
        batch.add(op, reduction_input(op, doubles(3, 1031)), np.int64([1]))
        batch.add(op, reduction_input(op, doubles(3, 1031)), [0], keepdims=0)
        batch.add(op, randn(0, 3), [1])
        if op != "ReduceMean":
            batch.add(op, randn(2, 0), [1])
    for op in ("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceL1"):
        batch.add(op, np.int64([[2**53 + 1, -1], [-3, 5]]), [1])
    batch.add("ReduceMax", np.uint64([2**63 + 1, 5]))
    batch.add("ReduceMin", np.bool_([[1, 0], [1, 1]]), [1])
    batch.add("ReduceLogSumExp", np.float32([[1000, 1000], [-np.inf, 2]]), [1])
    engine.check(batch.case(), oracle="reference")


def test_half_precision_sums_of_squares_do_not_overflow(engine):
    engine.check_op("ReduceL2", np.float16([300, 400]), expected=[np.float16([500])])


def test_reduction_gradients(engine):
    batch = Batch()
    for op in REDUCTIONS:
        x = batch.input(reduction_input(op, doubles(2, 3, 2)))
        batch.add(op, x)
        batch.add(op, x, [0, -1], keepdims=0)
        batch.add(op, x, noop_with_empty_axes=1)
    batch.add("ReduceProd", np.float64([[0, 2, 3], [0, 0, 5]]), [1])
    batch.add("ReduceMax", np.float64([1, 3, 3]))
    batch.add("ReduceL2", np.zeros(3))
    batch.add("ReduceMean", doubles(2, 3), np.int64([1]))
    engine.check_gradients(batch.case(), probes=6)


@pytest.mark.parametrize("opset", [11, 13])
def test_along_an_axis(engine, opset):
    batch = Batch(opset)
    for axis in (0, 1, -1):
        for op in ("Softmax", "LogSoftmax", "Hardmax"):
            batch.add(op, 30 * randn(2, 3, 4), axis=axis)
        for op, dtype in itertools.product(["ArgMax", "ArgMin"], [np.float32, np.int32]):
            ties = randn(3, 4, 5).round().astype(dtype)
            batch.add(op, ties, axis=axis, keepdims=0)
            if opset >= 12:
                batch.add(op, ties, axis=axis, select_last_index=1)
    batch.add("Softmax", randn(2, 3, 4))
    batch.add("Softmax", randn(0, 3, 4))
    engine.check(batch.case())


def running_totals(*values):
    batch = Batch(opset=26)
    for op, x, axis in itertools.product(["CumSum", "CumProd"], values, [0, -1]):
        name = batch.input(x)
        for exclusive, reverse in itertools.product([0, 1], [0, 1]):
            batch.add(op, name, axis, exclusive=exclusive, reverse=reverse)
    return batch


def test_running_totals(engine):
    batch = running_totals(randn(2, 3, 4), np.int32([[1, 2, 3], [4, -5, 6]]))
    engine.check(batch.case())


def test_gradients_along_an_axis(engine):
    batch = running_totals(doubles(2, 3), np.float64([[2, 0, 3, 0], [1, 4, 0, 2]]))
    for op, axis in itertools.product(["Softmax", "LogSoftmax", "Hardmax"], [0, -1]):
        batch.add(op, doubles(2, 3), axis=axis)
    engine.check_gradients(batch.case())


PRODUCT_SHAPES = [
    ((2, 3), (3, 4)),
    ((3,), (3,)),
    ((3,), (2, 3, 4)),
    ((2, 4, 3), (3,)),
    ((2, 4, 3), (3, 5)),
    ((4, 3), (2, 3, 5)),
    ((2, 1, 4, 3), (3, 3, 2)),
    ((2, 4, 3), (1, 1, 3, 2)),
]


def products(make):
    batch = Batch()
    for left, right in PRODUCT_SHAPES:
        batch.add("MatMul", make(*left), make(*right))
    for flip_a, flip_b, bias in [(0, 0, (2, 4)), (0, 1, (4,)), (1, 0, (2, 1)), (1, 1, ())]:
        a, b = make(*((3, 2) if flip_a else (2, 3))), make(*((4, 3) if flip_b else (3, 4)))
        batch.add("Gemm", a, b, make(*bias), transA=flip_a, transB=flip_b, alpha=2.0, beta=3.0)
    return batch


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_products(engine, dtype):
    batch = products(lambda *shape: (4 * randn(*shape)).astype(dtype))
    for left, right in [((2, 0), (0, 3)), ((0, 2), (2, 3)), ((0, 2, 2), (2, 3))]:
        batch.add("MatMul", np.ones(left, dtype), np.ones(right, dtype))
    engine.check(batch.case(), oracle="reference", atol=1e-4)


def test_product_gradients(engine):
    engine.check_gradients(products(doubles).case(), probes=3)


EQUATIONS = {
    "ij,jk->ik": [(2, 3), (3, 4)],
    "ji, kj": [(3, 2), (4, 3)],
    "bhqd,bhkd->bhqk": [(2, 2, 3, 4), (2, 2, 5, 4)],
    "bqhd,hdo->bqo": [(2, 3, 2, 4), (2, 4, 3)],
    "i,j->ji": [(2,), (3,)],
    "ii": [(3, 3)],
    "iji->j": [(3, 2, 3)],
    "iii,jj->ij": [(2, 2, 2), (3, 3)],
    "...ij,...jk": [(2, 1, 2, 3), (4, 3, 2)],
    "i...j->...": [(2, 3, 4, 2)],
    "ij,ij->i": [(2, 3), (2, 1)],
    "ab,bc,cd,a->d": [(2, 3), (3, 4), (4, 2), (2,)],
    ",i->i": [(), (3,)],
    "aB": [(2, 3)],
}


def test_einsum(engine):
    batch, expected = Batch(), []
    for equation, shapes in [*EQUATIONS.items(), ("ij,jk", [(2, 0), (0, 3)])]:
        for dtype in (np.float32, np.int64):
            operands = [(2 * randn(*shape)).astype(dtype) for shape in shapes]
            batch.add("Einsum", *operands, equation=equation)
            expected.append(np.einsum(equation, *operands))
    engine.check(batch.build(*batch.results, annotate=False), expected=expected)


def test_einsum_gradients(engine):
    batch = Batch()
    for equation, shapes in EQUATIONS.items():
        batch.add("Einsum", *(doubles(*shape) for shape in shapes), equation=equation)
    engine.check_gradients(batch.build(*batch.results, annotate=False), probes=2)


def test_determinants_and_their_gradients(engine):
    batch = Batch()
    for x in (doubles(2, 4, 4), doubles(1, 1), np.float64([[1, 2], [2, 4]]), np.zeros((3, 3))):
        batch.add("Det", x)
    batch.add("Det", np.float64([[0, 1, 2], [0, 3, 1], [0, 5, 7]]))
    engine.check(batch.case(), oracle="reference")
    engine.check_gradients(batch.case())


def normalisations(make):
    batch = Batch()
    for axis, shape in [(-1, (4,)), (1, (3, 4)), (0, (2, 3, 4)), (1, (4,))]:
        batch.add("LayerNormalization", make(2, 3, 4), make(*shape), make(*shape), axis=axis)
        batch.add("RMSNormalization", make(2, 3, 4), make(*shape), axis=axis, epsilon=0.1)
    batch.add("LayerNormalization", make(3, 5), make(5), outputs=3, epsilon=0.1)
    for shape in [(2, 4, 3), (2, 4, 3, 2)]:
        x, affine = batch.input(make(*shape)), [make(4), make(4)]
        batch.add("InstanceNormalization", x, *affine)
        batch.add("GroupNormalization", x, *affine, num_groups=2)
        statistics = [make(4), np.abs(make(4)) + 0.5]
        batch.add("BatchNormalization", x, *affine, *statistics, epsilon=0.1)
        batch.add(
            "BatchNormalization", x, *affine, *statistics, training_mode=1, momentum=0.7, outputs=3
        )
        batch.add("LpNormalization", x, axis=1, p=1)
        batch.add("LpNormalization", x)
        batch.add("MeanVarianceNormalization", x, axes=[0, 2])
    batch.add("BatchNormalization", make(3, 4), *affine, *statistics)
    batch.add("LRN", x, size=3, alpha=0.5)
    batch.add("LRN", x, size=11, alpha=2.0, beta=0.4, bias=2.0)
    return batch


def test_normalisations(engine):
    batch = normalisations(randn)
    batch.add("LpNormalization", np.zeros((2, 3), np.float32))
    engine.check(batch.case(), atol=5e-5)


def test_normalisation_gradients(engine):
    batch = normalisations(doubles)
    for node in batch.nodes:
        if len(node.output) == 3 and node.op_type == "LayerNormalization":
            node.attribute.add(name="stash_type", type=2, i=11)
    engine.check_gradients(batch.build(*batch.results, annotate=False), probes=2)


def test_normalisation_of_values_far_from_zero(engine):
    x = np.float32([[-1, 1, -1, 1]])
    engine.check_op("LayerNormalization", x + 10000, [1.0] * 4, expected=[x])


def test_group_normalisation_of_opset_18_scales_whole_groups(engine):
    x, scale, bias = randn(2, 6, 3), randn(2), randn(2)
    graph = Graph()
    repeated = graph.GroupNormalization(
        graph.input(x), scale.repeat(3), bias.repeat(3), num_groups=2
    )
    expected = engine.check(graph.build(repeated), levels=[0])
    engine.check_op("GroupNormalization", x, scale, bias, num_groups=2, opset=18, expected=expected)


def test_batch_normalisation_of_opset_7_by_element(engine):
    parameters = [Const(np.abs(randn(3, 2)) + 0.5) for _ in range(4)]
    engine.check_op("BatchNormalization", randn(4, 3, 2), *parameters, spatial=0, opset=7)


def losses(make):
    batch = Batch()
    target = np.int64([[0, 2], [-100, 1]])
    for op, reduction in itertools.product(
        ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"], ["mean", "sum", "none"]
    ):
        batch.add(op, make(2, 3), np.int32([2, 0]), reduction=reduction)
        batch.add(
            op, make(2, 3, 2), target, np.abs(make(3)) + 0.5, reduction=reduction, ignore_index=-100
        )
    batch.add("SoftmaxCrossEntropyLoss", make(2, 3), np.int64([1, 1]), outputs=2)
    return batch.case()


def test_losses_and_their_gradients(engine):
    engine.check(losses(randn), oracle="reference")
    engine.check_gradients(losses(doubles), probes=3)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "cause"),
    [
        ("ReduceSum", [randn(2), np.int64([1])], {}, "axis"),
        ("ReduceL2", [randn(2), [[0]]], {}, "vector"),
        ("ArgMax", [randn(0, 2)], {}, "empty"),
        ("Softmax", [randn()], {}, "axis"),
        ("CumSum", [randn(2), np.int64(1)], {}, "axis"),
        ("MatMul", [randn(2, 3), randn(2, 3)], {}, "inner dimensions"),
        ("MatMul", [randn(2, 3), randn(2, 3)], {"transB": 1}, "transB"),
        ("MatMul", [randn(), randn(2)], {}, "scalar"),
        ("Gemm", [randn(2), randn(2, 3)], {}, "matrix"),
        ("Gemm", [randn(1, 2), randn(2, 3), randn(4, 3)], {}, "broadcast"),
        ("Einsum", [randn(2)], {"equation": "i,i"}, "operands"),
        ("Einsum", [randn(2)], {"equation": "i->j"}, "output"),
        ("Einsum", [randn(2)], {"equation": "i-1"}, "cannot be read"),
        ("Einsum", [randn(2, 1)], {"equation": "ii"}, "diagonal"),
        ("Det", [randn(2, 3)], {}, "columns"),
        ("LayerNormalization", [randn(2, 3), randn(2)], {}, "scale"),
        ("InstanceNormalization", [randn(1, 3, 2), randn(2), randn(2)], {}, "channels"),
        ("GroupNormalization", [randn(1, 3), randn(3), randn(3)], {"num_groups": 0}, "groups"),
        ("BatchNormalization", [randn(1, 3), *[randn(3)] * 3, randn(1)], {}, "channels"),
        ("LRN", [randn(1, 3, 2, 2)], {"size": 0}, "size"),
        ("NegativeLogLikelihoodLoss", [randn(1, 3), np.int64([3])], {}, "index"),
    ],
)
def test_refusals(engine, op, operands, attributes, cause):
    message = engine.refusal(node_case(op, *operands, annotate=False, **attributes))
    assert cause in message
    assert "'node'" in message
