"""Element-wise work, products, norms, reductions and data movement."""

import math

import ml_dtypes
import numpy as np

from support.models import Graph
from support.random_steps.growth import CHANNELS, SIZES

ACTIVATIONS = """Relu Relu Sigmoid Tanh Erf Neg Abs HardSwish HardSigmoid LeakyRelu Gelu Softplus
    Elu Selu Mish Softsign Sin Cos Atan"""


def activation(g, x, shape):
    def above_one():
        return g.Add(g.Mul(x, x), 1.0)

    if g.chance(0.7):
        return g.node(g.pick(ACTIVATIONS.split()), x)
    return g.pick(
        [
            lambda: g.Clip(x, g.pick([0.0, -1.0, None]), g.pick([6.0, 0.5, None])),
            lambda: g.PRelu(x, g.normal(*g.broadcast_shape(shape))),
            lambda: g.LeakyRelu(x, alpha=0.3),
            lambda: g.Gelu(x, approximate="tanh"),
            lambda: g.Exp(g.Tanh(x)),
            lambda: g.node(g.pick(["Log", "Sqrt", "Reciprocal"]), above_one()),
            lambda: g.Pow(above_one(), g.pick([0.5, -0.5, 0.3])),
            lambda: g.Pow(g.Tanh(x), g.pick([2.0, 3.0, 5.0])),
        ]
    )()


def spelled_activation(g, x, shape):
    def gelu(gate):
        gate = g.Add(gate, 1.0)
        return g.Mul(g.Mul(x, gate), 0.5) if g.chance() else g.Mul(g.Mul(x, 0.5), gate)

    def cubic():
        return g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715))

    return g.pick(
        [
            lambda: g.Mul(x, g.Sigmoid(x)),
            lambda: g.Mul(x, g.Sigmoid(g.Mul(x, 1.702))),
            lambda: gelu(g.Erf(g.Div(x, g.pick([2**0.5, 2**0.5, 1.5])))),
            lambda: gelu(g.Tanh(g.Mul(cubic(), (2 / math.pi) ** 0.5))),
            lambda: g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, 6.0)), 6.0),
        ]
    )()


def arithmetic(g, x, shape):
    other = g.operand(shape if g.chance() else g.broadcast_shape(shape))
    op = g.pick(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Div"])
    if op == "Div":
        return g.Div(x, g.Add(g.Mul(other, other), 1.0))
    return g.node(op, *((x, other) if g.chance() else (other, x)))


def per_channel(g, x, shape):
    """What an epilogue takes in registers, in any order."""
    along = g.pick([shape[-1:], shape[1:2] + [1] * (len(shape) - 2), []])
    for _ in range(1 + g.below(4)):
        op = g.pick(["Add", "Mul", "Sub", "Div"])
        divisors = g.rng.choice(np.float32([0.5, 2, -4] if g.chance() else [1, 3]), along)
        x = g.node(op, x, divisors if op == "Div" else g.normal(*along))
    return x


def where(g, x, shape):
    numbers = g.normal(*g.broadcast_shape(shape))
    mask = g.given(numbers > 0) if g.chance() else g.Less(g.input(numbers), 0.0)
    if g.chance(0.3):
        mask = g.Not(g.Expand(mask, shape))
    return g.Where(mask, x, g.operand(g.broadcast_shape(shape)))


def expansion(g, x, shape):
    wide = g.Expand(g.operand(g.broadcast_shape(shape)), shape if g.chance() else g.Shape(x))
    return g.Add(x, g.Mul(g.Tanh(wide), 0.5))


def swap_last_axes(g, x, rank):
    return g.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2])


def product(g, x, shape):
    depth, width = shape[-1], g.pick((*CHANNELS, 1, 130))
    if len(shape) == 2 and g.chance():
        weight = g.operand([width, depth], depth**-0.5)
        return g.Gemm(x, weight, g.normal(width), transB=1, alpha=g.pick([1.0, 0.5]), beta=2.0)
    if g.chance(0.1):
        return g.MatMul(x, g.operand([depth], depth**-0.5))
    batch = g.broadcast_shape(shape[:-2]) if g.chance(0.3) else []
    if len(shape) > 1 and g.chance(0.2):
        x, depth = swap_last_axes(g, x, len(shape)), shape[-2]
    if g.chance(0.3):
        weight = swap_last_axes(g, g.operand([*batch, width, depth], depth**-0.5), len(batch) + 2)
    else:
        weight = g.operand([*batch, depth, width], depth**-0.5)
    y = g.MatMul(x, weight)
    return g.Add(y, g.normal(width)) if g.chance() else y


def feed_forward(g, x, shape):
    """Deep enough for a product to go in blocks."""
    depth, width = shape[-1], g.pick([300, 1100])
    if math.prod(shape[:-1]) > 100:
        return None
    inner = g.Tanh(g.MatMul(x, g.normal(depth, width, scale=depth**-0.5)))
    return g.Add(g.MatMul(inner, g.given(g.normal(width, depth, scale=width**-0.5))), x)


def pooled_token(g, x, shape):
    """A layer of which one place is read, perhaps through a low-rank term."""
    depth = shape[-1]
    y = g.MatMul(x, g.given(g.normal(depth, depth, scale=depth**-0.5)))
    if g.chance():
        down = g.MatMul(x, g.given(g.normal(depth, 3, scale=depth**-0.5)))
        y = g.Add(y, g.MatMul(down, g.given(g.normal(3, depth))))
    y = g.Add(g.Tanh(y), g.pick([x, g.operand(g.broadcast_shape(shape))]))
    if depth > 3 and g.chance():
        y = g.LayerNormalization(y, g.normal(depth), epsilon=0.1)
    if g.chance():
        y, shape = g.Transpose(y), shape[::-1]
    if g.chance():
        shape = [*shape[:-2], 1, math.prod(shape[-2:])]
        y = g.Reshape(y, shape)
    axis = g.axis(shape)
    index = g.below(shape[axis])
    if g.chance(0.3):
        return g.Slice(y, [index], [index + 1], [axis])
    return g.Gather(y, np.int64(g.pick([index, -1, [index]])), axis=axis)


def whole_numbers(g, x, shape):
    """A product that is exact, then arithmetic whose last bit shows in a step function."""
    depth, width, rows = g.pick(SIZES), g.pick(CHANNELS), g.pick(SIZES)

    def integers(*dims):
        return g.rng.integers(-5, 6, dims).astype(np.float32)

    if g.chance():
        y, along = g.MatMul(g.input(integers(rows, depth)), integers(depth, width)), [width]
    else:
        group, along = g.pick([1, width]), [width, 1, 1]
        y = g.Conv(
            g.input(integers(1, width, rows, depth)),
            integers(width, width // group, 1, 3),
            group=group,
            pads=[0, 1, 0, 1],
        )
    factor = g.rng.choice(np.float32([3, 7, 41, 0.1, 0.7, 4]), along)
    for op in g.pick(["Mul Div", "Mul Sub Div", "Add Mul Div", "Div Mul", "Add Mul Sub"]).split():
        y = g.node(op, y, factor if op in ("Mul", "Div") else factor * integers(*along))
    return g.node(g.pick(["Floor", "Ceil", "Round", "Sign"]), y)


def _spelled_norm(g, x, shape, epsilon, centres):
    last = -1 - g.below(min(len(shape), 2))
    axes = list(range(last, 0)) if g.chance(0.8) else [g.axis(shape)]
    if centres:
        x = g.Sub(x, g.ReduceMean(x, axes))
    variance = g.Add(g.ReduceMean(g.Pow(x, 2.0) if g.chance() else g.Mul(x, x), axes), epsilon)
    if g.chance():
        y = g.Div(x, g.Sqrt(variance))
    else:
        y = g.Mul(x, g.Reciprocal(g.Sqrt(variance)) if g.chance() else g.Pow(variance, -0.5))
    for op in ("Mul", "Add"):
        if g.chance(0.7):
            y = g.node(op, y, g.normal(*(shape[last:] if g.chance(0.8) else shape[-1:])))
    return y


def _centred_norm(g, x, shape, epsilon):
    if len(shape) > 2 and g.chance():
        affine = g.normal(2, shape[1])
        if g.chance():
            return g.InstanceNormalization(x, *affine, epsilon=epsilon)
        return g.GroupNormalization(x, *affine, num_groups=math.gcd(shape[1], 4), epsilon=epsilon)
    axis = g.axis(shape)
    affine = g.normal(1 + g.below(2), *shape[axis:])
    return g.LayerNormalization(x, *affine, axis=axis, epsilon=epsilon)


def normalization(g, x, shape):
    if len(shape) > 1 and g.chance(0.3):
        scale, bias, mean, deviation = g.normal(4, shape[1])
        return g.BatchNormalization(x, scale, bias, mean, 0.5 + deviation**2)
    if g.chance(0.4):
        return _spelled_norm(g, x, shape, 0.1, g.chance())
    if g.opset >= 23 and g.chance(0.3):
        return g.RMSNormalization(x, g.normal(shape[-1]), epsilon=0.1)
    return _centred_norm(g, x, shape, 0.1)


def flat_rows(g, x, shape):
    """A norm of numbers that differ in their last bits, or not at all. Centring takes the mean off
    again, so ONNX Runtime is given the numbers without it."""
    mean = g.rounded(g.pick([0.3, -7.7, 1234.567, 50000.0]))
    last_bit = 2 ** math.floor(math.log2(abs(mean))) * float(ml_dtypes.finfo(g.dtype).eps)
    spelled, spread = g.chance(0.3), g.pick([0, 0, 1, 3])
    rest = g.rng.integers(-spread, spread + 1, shape) * (0 if spelled else last_bit)
    rows = g.input(np.float32(mean + rest))
    g.oracle_inputs[rows] = np.float32(rest)
    if spelled and len(shape) > 1 and g.chance(0.3):
        scale, bias, variance = g.normal(3, shape[1])
        means = g.input(np.full(shape[1], mean))
        g.oracle_inputs[means] = np.zeros(shape[1], np.float32)
        return g.Add(x, g.BatchNormalization(rows, scale, bias, means, variance**2 / 1000))
    if spelled:
        return g.Add(x, _spelled_norm(g, rows, shape, 2.0**-24, True))
    return g.Add(x, _centred_norm(g, rows, shape, last_bit**2 / 16))


def reduction(g, x, shape):
    if g.chance(0.3):
        return g.node(g.pick(["Softmax", "LogSoftmax"]), x, axis=g.axis(shape))
    op = "Reduce" + g.pick(["Mean", "Mean", "Sum", "Max", "Min", "L2", "LogSumExp"])
    axes = [axis for axis in range(len(shape)) if g.chance(0.4)] or [g.axis(shape)]
    return g.node(op, x, axes, keepdims=int(g.chance(0.7)))


def view(g, x, shape):
    axis = g.below(len(shape))
    return g.pick(
        [
            lambda: g.Transpose(x, perm=g.rng.permutation(len(shape)).tolist()),
            lambda: g.Reshape(x, [*shape[:axis], -1]),
            lambda: g.Reshape(g.Flatten(x, axis=axis), g.Shape(x)),
            lambda: g.Unsqueeze(x, [axis]) if len(shape) < 5 else g.Flatten(x, axis=axis),
        ]
    )()


def movement(g, x, shape):
    axis = g.axis(shape)
    size = shape[axis]
    modes = ["constant", "edge", "reflect"] if size > 2 else ["constant"]
    return g.pick(
        [
            lambda: g.Concat(x, g.operand(shape), axis=axis),
            lambda: g.Slice(x, [size // 3], [size], [axis], [g.pick([1, 2])]),
            lambda: g.Slice(x, [-1], [-size - 1], [axis], [g.pick([-1, -2])]),
            lambda: g.Gather(x, g.rng.integers(-size, size, g.pick([(), 4])), axis=axis),
            lambda: g.Pad(x, [1, 2], g.pick([0.0, 1.0]), [axis], mode=g.pick(modes)),
            lambda: g.Tile(x, [1 + (i == axis % len(shape)) for i in range(len(shape))]),
            lambda: g.pick(g.Split(x, [1, size - 1], axis=axis, outputs=2)) if size > 1 else None,
        ]
    )()


def redundancy(g, x, shape):
    """What the passes remove: idle operators, repeats, constant work and a branch not taken."""

    def branches(condition):
        if g.dtype != np.float32:
            return None  # a subgraph's edge rounds 16-bit values, and the float32 twin's does not
        yes, no = Graph(parent=g), Graph(parent=g)
        return g.If(condition, then_branch=yes.graph(yes.Tanh(x)), else_branch=no.graph(no.Neg(x)))

    return g.pick(
        [
            lambda: g.Sin(g.Dropout(g.Identity(x))),
            lambda: g.Sin(g.Add(g.Mul(x, 1.0), 0.0)),
            lambda: g.Add(g.Tanh(x), g.Tanh(x)),
            lambda: g.Mul(x, g.Tanh(g.Transpose(g.normal(*shape[::-1])))),
            lambda: branches(g.given(np.bool_(g.chance()))),
        ]
    )()
