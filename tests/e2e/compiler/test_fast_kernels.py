"""Products, element-wise groups, row kernels and moves run on fast kernels, and are right."""

import itertools
import math

import numpy as np
import pytest

from support import Graph, randn
from support.plans import checked_kernels

PRODUCTS = [
    ((7, 33), (33, 70)),
    ((2, 3, 5, 9), (9, 17)),
    ((2, 3, 5, 9), (1, 1, 9, 17)),
    ((2, 1, 5, 9), (3, 9, 17)),
    ((5, 9), (4, 9, 130)),
    ((9,), (9, 17)),
    ((9,), (3, 9, 17)),
    ((3, 5, 9), (9,)),
    ((9,), (9,)),
    ((2, 1, 70), (2, 70, 41)),
    ((41, 70), (70, 1)),
    ((2, 41, 70), (70,)),
    ((300, 4, 1), (300, 1, 3)),
    ((210, 1100), (1100, 140)),
]


def operand(g, declare, value, turned):
    if not turned:
        return declare(value)
    rank = value.ndim
    stored = declare(value.swapaxes(-1, -2).copy())
    return g.Transpose(stored, perm=[*range(rank - 2), rank - 1, rank - 2])


@pytest.mark.parametrize("constant", [False, True])
def test_products_of_every_layout(engine, constant):
    g = Graph()
    outputs, expected = [], []
    for (a, b), turn_a, turn_b in itertools.product(PRODUCTS, [False, True], [False, True]):
        if (turn_a and len(a) < 2) or (turn_b and len(b) < 2):
            continue
        x, w = randn(*a), randn(*b) / math.sqrt(a[-1])
        left = operand(g, g.input, x, turn_a)
        right = operand(g, g.const if constant else g.input, w, turn_b)
        bias, residual = randn(*b[1:][-1:]), randn(*(x @ w).shape)
        outputs.append(g.Tanh(g.Add(g.Add(g.MatMul(left, right), bias), g.input(residual))))
        expected.append(np.tanh(x @ w + bias + residual))
    kernels = checked_kernels(engine, g.build(*outputs), "--threads", 3, expected=expected)
    assert set(kernels) == {"gemm" if constant else "gemm-dynamic", "openblas-gemv", "move"}


def test_tails_in_any_order_and_broadcast(engine):
    g = Graph()
    shapes = [(), (19,), (5, 1), (5, 19), (3, 1, 19), (3, 5, 19), (3, 1, 1)]
    rng = np.random.default_rng(1)
    outputs = []
    for _ in range(60):
        y = first = g.MatMul(g.input(randn(3, 5, 4)), randn(4, 19))
        for op in rng.choice(["Add", "Add", "Mul", "Sub", "Relu", "Clip", "Max", "Again"], 4):
            if op == "Relu":
                y = g.Relu(y)
            elif op == "Clip":
                y = g.Clip(y, -1.0, 2.0)
            elif op == "Again":
                y = g.Add(y, first)
            else:
                other = (g.const, g.input)[rng.integers(2)](randn(*shapes[rng.integers(7)]))
                y = g.node(str(op), *((y, other) if rng.integers(2) else (other, y)))
        outputs.append(y)
    assert set(checked_kernels(engine, g.build(*outputs))) == {"gemm", "elementwise"}


@pytest.mark.parametrize("masked_by_residual", [False, True])
def test_a_mask_of_an_earlier_layer_joins_a_later_tail(engine, masked_by_residual):
    g = Graph()
    x, (a, b, c) = randn(13, 70), (randn(70, 70) / 8 for _ in range(3))
    earlier, want_earlier = g.Relu(g.MatMul(g.input(x), a)), np.maximum(x @ a, 0)
    other, want_other = g.MatMul(earlier, b), want_earlier @ b
    residual, want_residual = (earlier, want_earlier) if masked_by_residual else (other, want_other)
    zero = np.float32(0)
    y = g.Where(g.Greater(earlier, zero), g.Add(g.MatMul(other, c), residual), zero)
    expected = np.where(want_earlier > 0, want_other @ c + want_residual, 0)
    assert set(checked_kernels(engine, g.build(y), expected=[expected])) == {"gemm"}


def test_each_elementwise_operator_agrees_with_its_reference(engine):
    g = Graph(opset=24)
    special = [0, -0.0, 0.5, -2.5, 1e-40, 50, -50, np.inf, -np.inf, np.nan]
    values = np.concatenate([np.float32(special), randn(27) * 3])
    x, y = g.input(values[:, None]), g.input(values)
    unary = "Neg Abs Sign Floor Ceil Round Sqrt Reciprocal Exp Log Erf Tanh Sigmoid Softplus"
    unary += " Softsign Relu LeakyRelu HardSigmoid HardSwish Gelu Swish Mish Elu Sin Cos"
    outputs = [g.node(op, x) for op in unary.split()]
    outputs += [g.node(op, x, y) for op in ["Add", "Sub", "Mul", "Div", "Min", "Max"]]
    outputs += [g.Pow(x, exponent) for exponent in [2.0, 3, 8.0, 0.5, -0.5]]
    outputs += [g.PRelu(y, y), g.Clip(x, None, 1.0)]
    outputs += [g.Gelu(x, approximate="tanh"), g.Swish(x, alpha=1.7), g.Elu(x, alpha=0.3)]
    outputs += [g.LeakyRelu(x, alpha=2.0), g.HardSigmoid(x, alpha=0.4, beta=0.1)]
    for op in ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"]:
        outputs.append(g.Where(g.node(op, x, y), x, y))
    for op, test in [("And", g.IsNaN(y)), ("Or", g.Cast(x, to=9)), ("Xor", g.Less(x, 0.0))]:
        outputs.append(g.Cast(g.node(op, g.Not(g.input(randn(37, 37) > 0)), test), to=1))
    case = g.build(*outputs)
    kernels = checked_kernels(engine, case, expected=engine.run(case, level=0), atol=1e-6)
    assert kernels.count("elementwise") >= len(outputs)


def test_groups_too_large_for_one_program(engine):
    g = Graph()
    y = g.MatMul(g.input(randn(3, 4)), randn(4, 5))
    for _ in range(40):
        y = g.Where(g.input(randn(3, 5) > -2), g.Elu(y), g.input(randn(5)))
    assert set(checked_kernels(engine, g.build(y))) == {"gemm", "elementwise"}


def test_row_kernels(engine):
    g = Graph()
    x = g.input(randn(2, 6, 5, 19) * 3 + 1)
    outputs = [g.node(op, x, axis=axis) for op in ["Softmax", "LogSoftmax"] for axis in range(4)]
    outputs += [
        g.LayerNormalization(x, randn(19), randn(19)),
        g.LayerNormalization(x, g.input(randn(5, 19)), axis=2, epsilon=0.1),
        g.RMSNormalization(x, randn(19)),
        g.InstanceNormalization(x, randn(6), randn(6)),
        g.GroupNormalization(x, randn(6), randn(6), num_groups=2),
    ]
    for op in ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"]:
        outputs += [
            g.node(op, x, axes, keepdims=0) for axes in [[0], [2, 1], [-1], [0, 2, 3], [1, 3], None]
        ]
    kernels = checked_kernels(engine, g.build(*outputs), atol=1e-4)
    assert set(kernels) == {"softmax", "normalize", "reduce"}


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8, np.float16])
def test_moves(engine, dtype):
    g = Graph()
    x = g.input((np.arange(3 * 20 * 35).reshape(3, 20, 35) % 251).astype(dtype))
    outputs = [g.Transpose(x, perm=list(perm)) for perm in itertools.permutations(range(3))]
    outputs += [g.Slice(x, [1], [3], [axis]) for axis in range(3)]
    outputs += [g.Slice(x, [-1, 2], [-99, 30], [1, 2], [-3, 2]), g.Expand(x, [2, 1, 1, 1])]
    outputs += [g.Gather(x, -2, axis=axis) for axis in range(3)]
    for axis in range(3):
        first, rest = g.Split(x, axis=axis, num_outputs=2, outputs=2)
        outputs.append(g.Concat(rest, x, first, first, axis=axis))
    assert set(checked_kernels(engine, g.build(*outputs), atol=0)) == {"move", "copy"}


def test_results_do_not_depend_on_the_thread_count(engine):
    g = Graph()
    x = g.LayerNormalization(g.MatMul(g.input(randn(2, 150, 900)), randn(900, 70)), randn(70))
    scores = g.Softmax(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])))
    case = g.build(g.ReduceSum(g.Gelu(g.MatMul(scores, x)), [1]))
    alone, shared = (engine.run(case, args=("--threads", n))[0] for n in (1, 5))
    assert alone.tobytes() == shared.tobytes()
