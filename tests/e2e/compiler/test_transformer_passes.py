"""Attention, activations and norms are recognised however they were spelled, and only then."""

import math

import numpy as np
import pytest

from support import Graph, randn
from support.plans import checked_kernels

BATCH, HEADS, LENGTH, DEPTH = 2, 4, 11, 6
LOWEST = float(np.finfo(np.float32).min)


def heads(g, count=HEADS, perm=(0, 2, 1, 3), source=None):
    x = source or g.input(randn(BATCH, LENGTH, count * DEPTH))
    return g.Transpose(g.Reshape(x, [BATCH, LENGTH, count, DEPTH]), perm=list(perm))


def merged(g, x):
    return g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), [BATCH, LENGTH, -1])


def padding():
    """The second sequence is wholly masked."""
    return (np.arange(LENGTH) < np.array([[7], [0]])).reshape(BATCH, 1, 1, LENGTH)


def eager(g):
    scores = g.Div(g.MatMul(heads(g), heads(g, perm=(0, 2, 3, 1))), math.sqrt(DEPTH))
    mask = g.input(np.where(padding(), np.float32(0), np.float32(LOWEST)))
    return merged(g, g.MatMul(g.Softmax(g.Add(mask, scores)), heads(g)))


def guarded(g):
    k = g.Transpose(g.Reshape(heads(g), [-1, LENGTH, DEPTH]), perm=[0, 2, 1])
    k = g.Reshape(k, [BATCH, HEADS, DEPTH, LENGTH])
    mask = g.input(np.where(padding(), np.float32(0), np.float32(-np.inf)))
    scores = g.MatMul(g.Mul(heads(g), 0.6), g.Mul(0.6, k))
    p = g.Softmax(g.Add(scores, g.Expand(mask, [BATCH, 1, LENGTH, LENGTH])))
    return merged(g, g.MatMul(g.Where(g.IsNaN(p), 0.0, p), heads(g)))


def causal_from_one_projection(g):
    parts = g.Split(
        g.input(randn(BATCH, LENGTH, 3 * HEADS * DEPTH)), axis=2, num_outputs=3, outputs=3
    )
    q, k, v = (heads(g, source=part) for part in parts)
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 0.4)
    scores = g.Where(np.tri(LENGTH, dtype=bool), scores, LOWEST)
    scores = g.Add(scores, g.input(randn(1, HEADS, LENGTH, LENGTH)))
    return merged(g, g.MatMul(g.Softmax(scores), v))


def heads_merged_with_batch(g):
    q, k, v = (g.Reshape(heads(g), [-1, LENGTH, DEPTH]) for _ in range(3))
    scores = g.Reshape(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), [BATCH, HEADS, LENGTH, -1])
    scores = g.Where(g.input(~padding()), LOWEST, scores)
    p = g.Softmax(g.Reshape(scores, [-1, LENGTH, LENGTH]))
    return merged(g, g.Reshape(g.MatMul(p, v), [BATCH, HEADS, LENGTH, DEPTH]))


def grouped_queries(g):
    def repeated(x):
        wide = g.Expand(g.Unsqueeze(x, [2]), [BATCH, 2, HEADS // 2, LENGTH, DEPTH])
        return g.Reshape(wide, [BATCH, HEADS, LENGTH, DEPTH])

    scores = g.MatMul(heads(g), g.Transpose(repeated(heads(g, 2)), perm=[0, 1, 3, 2]))
    return merged(g, g.MatMul(g.Softmax(scores), repeated(heads(g, 2))))


def one_shared_head(g):
    scores = g.MatMul(heads(g), heads(g, 1, perm=(0, 2, 3, 1)))
    return g.MatMul(g.Softmax(scores), g.input(randn(LENGTH, 21)))


def packed_by_index(g):
    qkv = g.Transpose(g.input(randn(BATCH, LENGTH, 3, HEADS, DEPTH)), perm=[2, 0, 3, 1, 4])
    q, k, v = (g.Gather(qkv, i) for i in range(3))
    return g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))), v)


def long_without_heads(g):
    scores = g.MatMul(g.input(randn(400, 5)), g.input(randn(5, 900)))
    return g.MatMul(g.Softmax(scores), g.input(randn(900, 3)))


@pytest.mark.parametrize(
    "spelling",
    [
        eager,
        guarded,
        causal_from_one_projection,
        heads_merged_with_batch,
        grouped_queries,
        one_shared_head,
        packed_by_index,
        long_without_heads,
    ],
)
def test_attention_becomes_one_step(engine, spelling):
    g = Graph()
    assert checked_kernels(engine, g.build(spelling(g))) == ["attention"]


def test_attention_with_a_cache(engine):
    g = Graph()
    q, k, v = (g.input(randn(1, HEADS, 1, DEPTH)) for _ in range(3))
    k, v = (g.Concat(g.input(randn(1, HEADS, 40, DEPTH)), x, axis=2) for x in (k, v))
    y = g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))), v)
    assert set(checked_kernels(engine, g.build(y, k, v))) == {"move", "attention"}


def test_attention_on_awkward_layouts(engine):
    g = Graph()
    q = g.Transpose(g.input(randn(DEPTH, LENGTH)))
    k = g.Slice(g.input(randn(DEPTH, LENGTH)), [-1], [-99], [1], [-1])
    y = g.MatMul(g.Softmax(g.Add(g.MatMul(q, k), g.input(randn(LENGTH, 1)))), randn(LENGTH, 3))
    checked_kernels(engine, g.build(g.Transpose(y)))


def test_what_only_resembles_attention(engine):
    g = Graph()

    def scores():
        return g.MatMul(g.input(randn(2, 5, 3)), g.input(randn(2, 3, 5)))

    v, wanted = g.input(randn(2, 5, 4)), g.Softmax(scores())
    weights = [
        wanted,
        g.Softmax(scores(), axis=1),
        g.Softmax(g.Mul(g.Add(scores(), randn(5)), 0.5)),
        g.Softmax(g.Add(scores(), randn(3, 1, 5, 5))),
        g.Softmax(g.Where(randn(5) > 0, scores(), randn(5))),
    ]
    case = g.build(wanted, *(g.MatMul(p, v) for p in weights))
    assert "attention" not in checked_kernels(engine, case)


def operators_after_passes(engine, case):
    checked_kernels(engine, case)
    with engine.serve(case) as server:
        nodes = server.get("/graph/nodes", stage="optimized")["nodes"]
    return {node["op"] for node in nodes if node["kind"] == "Call"} - {"Fused"}


def cubic(g, x, coefficient=0.044715):
    return g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), coefficient)), math.sqrt(2 / math.pi)))


def factored_cubic(g, x):
    return g.Tanh(g.Mul(g.Mul(x, 0.7978845608), g.Add(1.0, g.Mul(g.Mul(0.044715, x), x))))


def erf_gate(g, x):
    return g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)


ACTIVATIONS = {
    "Gelu": [
        lambda g, x: g.Mul(g.Mul(x, erf_gate(g, x)), 0.5),
        lambda g, x: g.Mul(g.Mul(0.5, x), erf_gate(g, x)),
        lambda g, x: g.Mul(g.Add(0.5, g.Div(g.Erf(g.Mul(x, math.sqrt(0.5))), 2.0)), x),
        lambda g, x: g.Mul(g.Mul(x, 0.5), g.Add(cubic(g, x), 1.0)),
        lambda g, x: g.Mul(g.Mul(x, 0.5), g.Add(1.0, factored_cubic(g, x))),
    ],
    "Swish": [lambda g, x: g.Mul(g.Sigmoid(x), x)],
    "HardSwish": [
        lambda g, x: g.Mul(x, g.HardSigmoid(x, alpha=1 / 6)),
        lambda g, x: g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, 6.0)), 6.0),
    ],
}


@pytest.mark.parametrize("op", ACTIVATIONS)
def test_activations_are_recomposed(engine, op):
    g = Graph()
    case = g.build(*(spelling(g, g.input(randn(3, 17) * 3)) for spelling in ACTIVATIONS[op]))
    assert operators_after_passes(engine, case) == {op}


def test_what_only_resembles_an_activation(engine):
    g = Graph()
    x = g.input(randn(3, 17) * 3)
    case = g.build(
        g.Mul(g.Mul(x, erf_gate(g, x)), 0.51),
        g.Mul(g.Mul(x, 0.5), g.Add(cubic(g, x, 0.045), 1.0)),
        g.Mul(g.Mul(np.full((1, 1, 1), 0.5, np.float32), x), erf_gate(g, x)),
        g.Mul(x, g.Sigmoid(g.input(randn(3, 17)))),
        g.Mul(x, g.HardSigmoid(x)),
    )
    assert not operators_after_passes(engine, case) & set(ACTIVATIONS)


def variance(g, x, axes):
    return g.Add(g.ReduceMean(g.Pow(x, 2.0), axes), 1e-3)


def centred(g, x, axes):
    return g.Sub(x, g.ReduceMean(x, axes))


def test_norms_are_recomposed(engine):
    g = Graph()
    d, e = (centred(g, g.input(randn(2, 3, 17) + 1), axes) for axes in ([-1], [1, 2]))
    x, y = g.input(randn(2, 3, 17)), g.input(randn(5, 9))
    case = g.build(
        g.Add(g.Mul(g.Div(d, g.Sqrt(variance(g, d, [2]))), randn(17)), randn(17)),
        g.Mul(randn(3, 17), g.Mul(g.Reciprocal(g.Sqrt(variance(g, e, [-1, -2]))), e)),
        g.Mul(randn(17), g.Mul(x, g.Div(1.0, g.Sqrt(variance(g, x, [-1]))))),
        g.Mul(y, g.Pow(g.Add(1e-6, g.ReduceMean(g.Mul(y, y), [1])), -0.5)),
    )
    assert checked_kernels(engine, case) == ["normalize"] * 4


def test_what_only_resembles_a_norm(engine):
    g = Graph()
    x, other = g.input(randn(4, 4, 4)), g.input(randn(4, 4, 4))
    d = centred(g, x, [1])
    case = g.build(
        g.Div(d, g.Sqrt(variance(g, d, [1]))),
        g.Add(g.Mul(g.Div(d, g.Sqrt(variance(g, d, [2]))), randn(4, 1)), randn(4)),
        g.Div(other, g.Sqrt(variance(g, x, [2]))),
        g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [2], keepdims=0), 1.0))),
    )
    checked_kernels(engine, case)


def test_a_widened_mask_stays_narrow(engine):
    g = Graph()
    length = 600
    every_query = np.ones((length, 1), bool)
    keep = g.And(every_query, g.Cast(g.input(np.arange(length) // 7), to=9))
    mask = g.Where(g.Expand(keep, [1, length, length]), 0.0, LOWEST)
    x = g.input(randn(1, length, 2))
    scores = g.Add(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])), mask)
    case = g.build(g.MatMul(g.Softmax(scores), x))
    assert "attention" in checked_kernels(engine, case)
    with engine.serve(case) as server:
        assert server.get("/graph/plan")["arena_bytes"] < length * length
