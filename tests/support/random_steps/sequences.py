"""Attention in its many spellings, with masks and caches, and recurrent layers."""

import math

import numpy as np

from support.random_steps.dense import swap_last_axes
from support.random_steps.growth import SIZES


def _visible(g, shape):
    """Some queries see no key at all, as in a batch that is padded on the left."""
    visible = g.rng.random(shape) < 0.7
    return visible & (g.rng.random([*shape[:-1], 1]) < 0.7)


def _additive(visible):
    return np.where(visible, 0, -np.inf).astype(np.float32)


def _cached(g, shape):
    """Keys or values, which may be new ones behind a cache."""
    if shape[-2] == 1 or g.chance():
        return g.operand(shape)
    past, new = ([*shape[:-2], length, shape[-1]] for length in (shape[-2] - 1, 1))
    return g.Concat(g.input(g.normal(*past)), g.operand(new), axis=-2)


def spelled_attention(g, x, shape):
    if len(shape) < 2 or math.prod(shape[:-1]) > 2000:
        return None
    leading = shape[:-2] if g.chance(0.8) else g.broadcast_shape(shape[:-2])
    length = 600 if math.prod(leading) * shape[-1] < 200 and g.chance(0.3) else g.pick(SIZES)
    keys, scale = [*leading, length, shape[-1]], shape[-1] ** -0.5
    q, k = g.Tanh(x), swap_last_axes(g, g.Tanh(_cached(g, keys)), len(keys))
    scores = g.pick(
        [
            lambda: g.Mul(g.MatMul(q, k), scale),
            lambda: g.Div(g.MatMul(q, k), 1 / scale),
            lambda: g.MatMul(g.Mul(q, scale**0.5), g.Mul(k, scale**0.5)),
        ]
    )()
    mask_shape = [*g.broadcast_shape(shape[:-1]), keys[-2]]
    if g.chance(0.3):
        scores = g.Add(scores, g.operand(g.broadcast_shape(mask_shape)))
    if g.chance(0.4):
        weights = g.Softmax(scores)
    elif g.chance(0.3):
        weights = g.Softmax(g.Where(g.given(_visible(g, mask_shape)), scores, -1e4))
    else:
        visible = _visible(g, mask_shape)
        if g.chance():
            weights = g.Softmax(g.Where(g.given(visible), scores, -math.inf))
        else:
            weights = g.Softmax(g.Add(scores, g.given(_additive(visible))))
        weights = g.Where(g.IsNaN(weights), 0.0, weights)
    return g.MatMul(weights, _cached(g, [*keys[:-1], g.pick([shape[-1], g.pick(SIZES)])]))


def attention_pooling(g, x, shape):
    """A few queries, and keys and values that are projected from all the tokens."""
    if len(shape) < 2 or shape[-2] < 8 or math.prod(shape[:-1]) > 2000:
        return None
    heads, width, x = g.pick([1, 2]), g.pick([13, 16]), g.Tanh(x)

    def projected(perm):
        y = g.MatMul(x, g.given(g.normal(shape[-1], heads * width, scale=shape[-1] ** -0.5)))
        y = g.Add(y, g.operand([heads * width])) if g.chance() else y
        return g.Transpose(g.Reshape(y, [-1, shape[-2], heads, width]), perm=perm)

    leading = g.pick([[], [heads], [math.prod(shape[:-2]), heads]])
    q = g.Tanh(g.operand([*leading, g.pick([1, 1, 2]), width]))
    weights = g.Softmax(g.MatMul(q, g.Mul(projected([0, 2, 3, 1]), width**-0.5)))
    return g.MatMul(weights, projected([0, 2, 1, 3]))


def attention(g, x, shape):
    if g.opset < 23 or len(shape) != 4 or math.prod(shape[:-1]) > 2000:
        return None
    batch, heads, queries, depth = shape
    shared, past = g.pick([heads, math.gcd(heads, 4), 1]), g.pick([0, 0, 1, 6])
    causal = g.chance(0.4)
    keys = queries if causal else g.pick(SIZES)
    k, v = (g.Tanh(g.operand([batch, shared, keys, depth])) for _ in range(2))
    leading = g.pick([[], [batch, 1], [batch, heads]])
    visible = _visible(g, [*leading, queries, past + keys])
    mask = g.given(g.pick([visible, _additive(visible)])) if g.chance(0.7) else None
    options = {"is_causal": int(causal), "softcap": g.pick([0.0, 0.0, 2.0])}
    if not past:
        return g.Attention(g.Tanh(x), k, v, mask, **options)
    caches = (g.input(g.normal(batch, shared, past, depth)) for _ in range(2))
    results = g.Attention(g.Tanh(x), k, v, mask, *caches, outputs=3, **options)
    return results[0] if g.chance(0.8) else g.pick(results)


def recurrent(g, x, shape):
    if len(shape) != 3 or math.prod(shape[:2]) > 500:
        return None
    op, gates = g.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction, hidden = g.pick(["forward", "reverse", "bidirectional"]), g.pick(SIZES)
    directions, (steps, batch, depth) = 1 + (direction == "bidirectional"), shape
    w = g.given(g.normal(directions, gates * hidden, depth, scale=depth**-0.5))
    r = g.given(g.normal(directions, gates * hidden, hidden, scale=0.3 * hidden**-0.5))
    bias = g.normal(directions, 2 * gates * hidden) if g.chance() else None
    lengths = g.input(g.rng.integers(1, steps + 1, batch, np.int32)) if g.chance(0.3) else None
    state = g.operand([directions, batch, hidden]) if g.chance() else None
    options = {"direction": direction, "hidden_size": hidden}
    if g.chance(0.2):
        gate = g.pick(["Sigmoid", "HardSigmoid"])
        names = {"RNN": ["Tanh"], "GRU": [gate, "Tanh"], "LSTM": [gate, "Tanh", "Tanh"]}[op]
        options |= {"activations": names * directions, "clip": 2.0}
        g.kinks.append(op)
    if op == "GRU":
        options["linear_before_reset"] = g.below(2)
    return g.pick(g.node(op, x, w, r, bias, lengths, state, outputs=2, **options))
