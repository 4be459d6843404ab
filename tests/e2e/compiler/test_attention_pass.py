"""Random graphs that are attention, or nearly, give at level 3 what they give at level 0."""

import os

import numpy as np
import pytest

from support import Graph
from support.plans import checked_kernels

SEEDS = range(*map(int, os.environ.get("ATTENTION_SEEDS", "0:6").split(":")))
LOWEST = float(np.finfo(np.float32).min)


class Sketch:
    def __init__(self, seed):
        self.g, self.rng, self.outputs = Graph(), np.random.default_rng(seed), []

    def chance(self, share=0.5):
        return self.rng.random() < share

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        shape = [size if self.chance(0.7) else 1 for size in shape]
        return shape[self.rng.integers(len(shape) + 1) :] if self.chance(0.3) else shape

    def normal(self, shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def flags(self, shape):
        return self.rng.random(shape) < 0.6

    def additive_mask(self, shape):
        return np.where(self.flags(shape), self.normal(shape), self.pick(-np.inf, LOWEST))

    def tensor(self, shape, fill):
        """An input or a constant, perhaps behind operators that only move its elements."""
        g, rank = self.g, len(shape)
        if rank == 0 or self.chance():
            return self.pick(g.input, g.input, g.const)(np.asarray(fill(shape)))
        way, axis = self.rng.integers(5), int(self.rng.integers(rank))
        if way == 0:
            perm = self.rng.permutation(rank)
            x = self.tensor([shape[i] for i in np.argsort(perm)], fill)
            return g.Transpose(x, perm=perm.tolist())
        if way == 1:
            x = self.tensor([*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]], fill)
            begin, end, step = self.pick((1, 9999, 2), (-1, -9999, -2), (shape[axis], 9999, 1))
            return g.Slice(x, [begin], [end], [axis], [step])
        if way == 2:
            return g.Expand(self.tensor(self.narrower(shape), fill), shape)
        if way == 3:
            return g.Gather(self.tensor([*shape[:axis], 2, *shape[axis:]], fill), 1, axis=axis)
        x = self.tensor([int(np.prod(shape[:axis])), *shape[axis:]], fill)
        return g.Reshape(x, np.int64(shape), allowzero=1)

    def scaled(self, x, shape):
        if self.chance(0.7):
            return x
        factor = self.pick(0.5, -0.7, 2.0, np.full([1] * len(shape), 0.3, np.float32))
        if self.chance(0.2):
            return self.g.Mul(self.pick(0.0, self.normal(self.narrower(shape))), x)
        return self.pick(self.g.Mul, self.g.Div)(x, factor)

    def operand(self, batch, rows, columns):
        shape = [*batch, rows, columns]
        return self.scaled(self.tensor(shape, self.normal), shape)

    def regrouped(self, x, shape):
        if self.chance(0.05):
            self.outputs.append(x)
        if self.chance(0.8):
            return x, shape
        batch = shape[:-2]
        shape = [*self.pick(batch[::-1], [int(np.prod(batch))], [1, *batch]), *shape[-2:]]
        return self.g.Reshape(x, shape), shape

    def masked(self, x, shape):
        g, narrow = self.g, self.narrower(shape)
        if self.chance():
            return g.Add(*[x, self.tensor(narrow, self.additive_mask)][:: self.pick(1, -1)])
        sides = [x, self.pick(-np.inf, LOWEST, -3.0)][:: self.pick(1, -1)]
        return g.Where(self.tensor(narrow, self.flags), *sides)

    def guarded(self, p, shape):
        g, zero = self.g, self.pick(0.0, 0.0, 0.0, 0.5)
        if self.chance(0.3):
            return g.Where(g.IsNaN(p), zero, p)
        rows = self.narrower([*shape[:-1], self.pick(1, 1, 1, shape[-1])])
        return g.Where(self.tensor(rows, self.flags), zero, p) if self.chance(0.4) else p

    def add_attention(self):
        g, batch = self.g, [self.pick(1, 2, 3) for _ in range(self.rng.integers(4))]
        queries, depth, width = (self.pick(1, 2, 2, 7, 19) for _ in range(3))
        keys = 530 if self.chance(0.03) else self.pick(1, 2, 2, 7, 19)
        q_batch, k_batch = [batch, self.narrower(batch)][:: self.pick(1, -1)]
        x = g.MatMul(self.operand(q_batch, queries, depth), self.operand(k_batch, depth, keys))
        shape = [*batch, queries, keys]
        x, shape = self.regrouped(self.scaled(x, shape), shape)
        for _ in range(self.pick(0, 1, 1, 2, 3, 4)):
            x, shape = self.regrouped(self.masked(x, shape), shape)
        p = g.Softmax(x, axis=-1 if self.chance(0.8) else int(self.rng.integers(len(shape))))
        p, shape = self.regrouped(self.guarded(p, shape), shape)
        batch = shape[:-2]
        v_batch = [2, *batch] if self.chance(0.1) else self.narrower(batch)
        shape = [*np.broadcast_shapes(batch, v_batch), queries, width]
        y, shape = self.regrouped(g.MatMul(p, self.operand(v_batch, keys, width)), shape)
        if self.chance():
            y = g.Transpose(
                y, perm=[*self.rng.permutation(len(shape) - 1).tolist(), len(shape) - 1]
            )
        self.outputs.append(y)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_spellings(engine, seed):
    sketch = Sketch(seed)
    for _ in range(30):
        sketch.add_attention()
    case = sketch.g.build(*dict.fromkeys(sketch.outputs))
    checking = {"expected": engine.run(case, level=0), "atol": 2e-4}
    engine.check(case, levels=[0], args=["--require-pass", "attention"], **checking)
    kernels = checked_kernels(engine, case, **checking)
    assert "attention" in kernels
    assert "softmax" in kernels


@pytest.mark.parametrize("empty", range(5))
def test_empty_sizes(engine, empty):
    batch, queries, depth, keys, width = (0 if axis == empty else 3 for axis in range(5))
    shapes = (batch, 1, queries, depth), (batch, 1, keys, depth), (batch, 1, keys, width)
    g = Graph()
    q, k, v = (g.input(np.ones(shape, np.float32)) for shape in shapes)
    spelled = g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))), v)
    whole = g.Attention(q, k, v, g.input(np.ones((queries, keys), bool)), is_causal=1)
    expected = np.full((batch, 1, queries, width), keys > 0, np.float32)
    engine.check(g.build(spelled, whole), expected=[expected] * 2)
