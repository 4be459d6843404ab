"""Seeded random float32 graphs, with broadcasts, odd sizes, shared values and extra outputs."""

import math

import numpy as np

from support.models import Graph

SIZES = (1, 2, 3, 5, 7, 8, 13, 16, 17, 33)
CHANNELS = (1, 3, 8, 12, 16, 19, 32, 48, 67)
MAX_ELEMENTS = 60_000
ACTIVATIONS = "Relu Sigmoid Tanh Erf Neg Abs HardSwish HardSigmoid LeakyRelu Gelu Softplus Elu"


class RandomGraph:
    """Each `_add_` method grows the graph from a value, and returns None where it does not fit."""

    def __init__(self, seed):
        self._rng = np.random.default_rng(seed)
        self._g = Graph(opset=21)
        self._shapes = {}

    def _pick(self, options):
        return options[self._rng.integers(len(options))]

    def _chance(self, probability=0.5):
        return self._rng.random() < probability

    def _normal(self, *shape, scale=1.0):
        return np.asarray(self._rng.standard_normal(shape) * scale, np.float32)

    def _shape_of(self, name):
        declared = self._g.build(name).model.graph.output[0].type.tensor_type
        return [dimension.dim_value for dimension in declared.shape.dim]

    def _axis(self, shape):
        return int(self._rng.integers(-len(shape), len(shape)))

    def _broadcast_shape(self, shape):
        kept = shape[self._rng.integers(len(shape) + 1) :]
        return [1 if self._chance(0.4) else size for size in kept]

    def _operand(self, shape, scale=1.0):
        """An earlier value of that shape, a new input or a constant."""
        earlier = [name for name, other in self._shapes.items() if other == list(shape)]
        if earlier and self._chance(0.7):
            return self._pick(earlier)
        value = self._normal(*shape, scale=scale)
        return self._g.input(value) if self._chance(0.3) else self._g.const(value)

    def _add_activation(self, x, shape):
        if self._chance(0.2):
            return (
                self._g.Clip(x, 0.0, 6.0) if self._chance() else self._g.Mul(x, self._g.Sigmoid(x))
            )
        return self._g.node(self._pick(ACTIVATIONS.split()), x)

    def _add_arithmetic(self, x, shape):
        other = self._operand(shape if self._chance() else self._broadcast_shape(shape))
        op = self._pick(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Div"])
        if op == "Div":
            return self._g.Div(x, self._g.Add(self._g.Abs(other), 1.0))
        return self._g.node(op, *((x, other) if self._chance() else (other, x)))

    def _add_where(self, x, shape):
        mask = self._normal(*self._broadcast_shape(shape)) > 0
        condition = self._g.input(mask) if self._chance() else mask
        return self._g.Where(condition, x, self._operand(self._broadcast_shape(shape)))

    def _add_product(self, x, shape):
        depth, width = shape[-1], self._pick(CHANNELS)
        if len(shape) == 2 and self._chance():
            weight = self._operand([width, depth], depth**-0.5)
            return self._g.Gemm(x, weight, self._normal(width), transB=1, alpha=0.5, beta=2.0)
        batch = self._broadcast_shape(shape[:-2]) if self._chance(0.3) else []
        y = self._g.MatMul(x, self._operand([*batch, depth, width], depth**-0.5))
        return self._g.Add(y, self._normal(width)) if self._chance() else y

    def _add_attention(self, x, shape):
        if len(shape) < 3:
            return None
        g, rank, keys = self._g, len(shape), [*shape[:-2], self._pick(SIZES), shape[-1]]
        swapped = g.Transpose(self._operand(keys), perm=[*range(rank - 2), rank - 1, rank - 2])
        scores = g.Mul(g.MatMul(g.Tanh(x), swapped), shape[-1] ** -0.5)
        if self._chance():
            scores = g.Add(scores, self._operand(self._broadcast_shape([*shape[:-1], keys[-2]])))
        return g.MatMul(g.Softmax(scores), self._operand(keys))

    def _window(self, shape):
        kernel = self._pick([1, 3, 3, 5])
        even = self._chance(0.7) or min(shape[2:]) < kernel
        spatial = len(shape) - 2
        pads = [kernel // 2 if even else int(self._rng.integers(kernel // 2 + 1)) for _ in range(4)]
        return {
            "kernel_shape": [kernel] * spatial,
            "pads": pads[: 2 * spatial],
            "strides": [self._pick([1, 1, 2])] * spatial,
        }

    def _add_convolution(self, x, shape):
        if len(shape) not in (3, 4):
            return None
        window, channels = self._window(shape), shape[1]
        group = self._pick([1, 1, channels, math.gcd(channels, 4)])
        filters = self._pick([channels, self._pick(CHANNELS) if group == 1 else 2 * channels])
        taps = [channels // group, *window["kernel_shape"]]
        weight = self._normal(filters, *taps, scale=math.prod(taps) ** -0.5)
        bias = [self._normal(filters)] if self._chance() else []
        return self._g.Conv(x, weight, *bias, group=group, **window)

    def _add_pool(self, x, shape):
        if len(shape) not in (3, 4):
            return None
        if self._chance(0.3):
            return self._g.Mul(x, self._g.Sigmoid(self._g.GlobalAveragePool(x)))
        return self._g.node(self._pick(["MaxPool", "AveragePool"]), x, **self._window(shape))

    def _add_normalization(self, x, shape):
        if len(shape) > 1 and self._chance():
            scale, bias, mean, deviation = self._normal(4, shape[1])
            return self._g.BatchNormalization(x, scale, bias, mean, 0.5 + deviation**2)
        return self._g.LayerNormalization(x, *self._normal(2, shape[-1]), epsilon=0.01)

    def _add_reduction(self, x, shape):
        if self._chance(0.3):
            return self._g.node(self._pick(["Softmax", "LogSoftmax"]), x, axis=self._axis(shape))
        op = self._pick(["ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2"])
        return self._g.node(op, x, [self._axis(shape)], keepdims=int(self._chance(0.7)))

    def _add_view(self, x, shape):
        g, axis = self._g, self._axis(shape) % len(shape)
        return self._pick(
            [
                lambda: g.Transpose(x, perm=self._rng.permutation(len(shape)).tolist()),
                lambda: g.Reshape(x, [*shape[:axis], -1]),
                lambda: g.Unsqueeze(x, [axis]) if len(shape) < 5 else g.Flatten(x, axis=axis),
            ]
        )()

    def _add_movement(self, x, shape):
        g, axis = self._g, self._axis(shape)
        size = shape[axis]
        return self._pick(
            [
                lambda: g.Concat(x, self._operand(shape), axis=axis),
                lambda: g.Slice(x, [size // 3], [size], [axis], [self._pick([1, 2])]),
                lambda: g.Gather(x, self._rng.integers(-size, size, 4), axis=axis),
                lambda: g.Pad(x, [1, 2], 0.0, [axis]),
                lambda: (
                    self._pick(g.Split(x, [1, size - 1], axis=axis, outputs=2))
                    if size > 1
                    else None
                ),
            ]
        )()

    def _first_shape(self):
        if self._chance(0.6):
            return [self._pick([1, 2]), self._pick(CHANNELS), self._pick(SIZES), self._pick(SIZES)]
        return [self._pick(SIZES) for _ in range(self._rng.integers(3))] + [self._pick(CHANNELS)]

    def build(self):
        shape = self._first_shape()
        first = self._g.input(self._normal(*shape))
        self._shapes[first] = shape
        steps = [getattr(self, name) for name in dir(self) if name.startswith("_add_")]
        steps += [self._add_activation, self._add_arithmetic, self._add_convolution] * 2
        leaves, length = [], self._rng.integers(3, 20)
        while len(self._g.nodes) < length:
            usable = list(self._shapes)
            x = usable[-1] if self._chance(0.8) else self._pick(usable)
            if (y := self._pick(steps)(x, self._shapes[x])) is None:
                continue
            if x in leaves and self._chance(0.9):
                leaves.remove(x)
            leaves.append(y)
            shape = self._shape_of(y)
            if shape and math.prod(shape) <= MAX_ELEMENTS:
                self._shapes[y] = shape
        return self._g.build(*leaves)
