"""Random quantized graphs, with the tolerance that each output deserves.

A value that rounds differently on two engines would be amplified by what follows. So only values
that are the same to the bit are built on, and any other is an output and no more. Half the graphs
have scales that are powers of two: their products are exact too, and often meet a tie.
"""

import math
from dataclasses import dataclass

import numpy as np

from support.models import Graph

MS = "com.microsoft"
U8, I8 = np.uint8, np.int8
MOST_ELEMENTS = 4000


@dataclass
class Coded:
    """Bytes in the graph, and what they stand for."""

    name: str
    shape: tuple
    scale: np.ndarray
    zero: np.ndarray

    @property
    def dtype(self):
        return self.zero.dtype.type

    @property
    def operands(self):
        return self.name, self.scale, self.zero


class _Builder:
    def __init__(self, rng):
        self.rng, self.g = rng, Graph(21)
        self.dyadic = self.chance(0.5)
        self.values, self.stored, self.tolerances = [], {}, {}

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def sizes(self, count, most, least=1):
        return tuple(int(size) for size in self.rng.integers(least, most + 1, count))

    def normal(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def codes(self, dtype, *shape, narrow=False):
        """Narrow signed weights have 7 bits, so that ONNX Runtime's products cannot saturate."""
        low, high = (
            (-64, 63) if narrow and dtype == I8 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def scales(self, size, *shape):
        exponents = math.log2(size) + self.rng.uniform(-1, 1, shape)
        return np.asarray(2 ** (np.round(exponents) if self.dyadic else exponents), np.float32)

    def zeros(self, dtype, *shape):
        middle = np.iinfo(dtype).min + 128
        return np.asarray(middle + self.pick(0, 1, 1) * self.rng.integers(-20, 21, shape), dtype)

    def code(self, dtype=None):
        """An activation's scale and zero point."""
        dtype = dtype or self.pick(U8, I8)
        lowest = np.asarray(np.iinfo(dtype).min, dtype)
        return self.scales(1 / 32), lowest if self.chance(0.2) else self.zeros(dtype)

    def fed(self, value):
        """Mostly a constant, and now and then an input."""
        return self.g.input(value) if self.chance(0.15) else value

    def output(self, name, tolerance):
        self.tolerances[name] = tolerance

    def floats(self, x):
        omitted = x.zero == 0 and self.chance(0.5)
        return self.g.DequantizeLinear(x.name, x.scale, None if omitted else x.zero)

    def keep(self, y, exact=True):
        """Bytes that are not exact may be one step away."""
        if exact and math.prod(y.shape) <= MOST_ELEMENTS:
            self.values.append(y)
        if exact and self.chance(0.5):
            self.output(y.name, 0)
        else:
            self.output(self.floats(y), 0 if exact else 1.001 * float(y.scale))
        return y

    def quantized(self, name, shape, exact=True, code=None):
        scale, zero = code or self.code()
        name = self.g.QuantizeLinear(name, self.fed(scale), self.fed(zero))
        return self.keep(Coded(name, shape, scale, zero), exact)

    def fresh(self, shape, dtype=None):
        code = self.code(dtype)
        if self.chance(0.5):
            return Coded(self.g.input(self.codes(code[1].dtype, *shape)), shape, *code)
        x = self.normal(*shape) * 2
        ties = np.round(x / code[0] * 2) / 2 * code[0]
        name = self.g.QuantizeLinear(self.g.input(self.pick(x, ties)), *code)
        return Coded(name, shape, *code)

    def operand(self, ranks, shape=None):
        """An earlier value of one of these ranks, which is then seldom an output, or a new one."""
        known = [x for x in self.values if len(x.shape) in ranks]
        if known and self.chance(0.7):
            x = self.pick(*known)
            if self.chance(0.7):
                self.tolerances.pop(x.name, None)
            return x
        return self.fresh(shape or self.sizes(self.pick(*ranks), 7))

    def weights(self, shape, depth, channels, dtype):
        """With one code, or one for each of `channels`. Layers of one shape may share the bytes."""
        key = shape, dtype
        if key not in self.stored or self.chance(0.3):
            declare = self.g.input if self.chance(0.15) else self.g.const
            self.stored[key] = declare(self.codes(dtype, *shape, narrow=True))
        per = self.pick((), (channels,))
        scale = self.scales(1 / 64 / math.sqrt(depth), *per)
        return Coded(self.stored[key], shape, scale, self.zeros(dtype, *per))

    def weight_type(self, x):
        """ONNX Runtime has no integer product of signed activations and unsigned weights."""
        return I8 if x.dtype == I8 else self.pick(U8, I8)

    def integers(self, *shape):
        return (self.normal(*shape) * 2000).astype(np.int32)

    def bias(self, x, w, channels):
        """A QDQ layer's bias or None, and whether it is as a quantizer stores one."""
        kind = self.pick("none", "usual", "usual", "usual", "float", "other scale")
        if kind in ("none", "float"):
            return (None, True) if kind == "none" else (self.normal(channels), False)
        unit = x.scale * w.scale * np.float32(1 if kind == "usual" else self.pick(0.01, 3, 1e7))
        return self.g.DequantizeLinear(self.integers(channels), unit, axis=0), kind == "usual"

    def finish_layer(self, y, shape, usual):
        if self.chance(0.15):
            self.output(y, None)
            usual = False
        if self.chance(0.4):
            y = self.g.Relu(y) if self.chance(0.5) else self.g.Clip(y, self.pick(None, -0.7), 1.3)
        self.quantized(y, shape, self.dyadic and usual)

    def requantizing(self, op, x, w, shape, *bias, **attributes):
        """ONNX's evaluator and ONNX Runtime break ties differently under an odd zero point."""
        scale, zero = self.code(x.dtype)
        name = self.g.node(op, *x.operands, *w.operands, scale, zero, *bias, **attributes)
        self.keep(Coded(name, shape, scale, zero), self.dyadic and zero % 2 == 0)

    def window(self, spatial, dilates=True):
        """The kernel, the attributes and the output's sizes."""
        rank = len(spatial)
        kernel = self.pick((1,) * rank, self.sizes(rank, 3), self.sizes(rank, 3))
        strides = self.pick((1,) * rank, self.sizes(rank, 3))
        dilations = self.sizes(rank, 2 if dilates and self.chance(0.3) else 1)
        pads = list(self.sizes(2 * rank, self.pick(0, 1, 2), 0))
        output = []
        for i, size in enumerate(spatial):
            extent = (kernel[i] - 1) * dilations[i] + 1
            pads[i] = max(pads[i], extent - size - pads[rank + i])
            output.append((size + pads[i] + pads[rank + i] - extent) // strides[i] + 1)
        return kernel, {"strides": strides, "dilations": dilations, "pads": pads}, tuple(output)

    def convolution(self):
        rank = self.pick(1, 2, 2, 2, 3)
        image = self.pick(1, 2), self.pick(1, 2, 3, 6, 8, 19), *self.sizes(rank, 12 - 3 * rank + 2)
        g, x = self.g, self.operand((3, 4, 5), image)
        batch, channels, *spatial = x.shape
        groups = self.pick(1, channels, self.pick(*(n for n in (1, 2, 3) if channels % n == 0)))
        filters = groups * (self.pick(1, 1, 1, 2) if groups == channels else self.pick(1, 4, 17))
        kernel, attributes, output = self.window(spatial)
        attributes["group"] = groups
        form = self.pick("qdq", "qdq", "qlinear", "integer")
        dtype = self.pick(U8, I8) if form == "qdq" else self.weight_type(x)
        taps = channels // groups, *kernel
        w = self.weights((filters, *taps), math.prod(taps), filters, dtype)
        shape = batch, filters, *output
        if form == "qdq":
            bias, usual = self.bias(x, w, filters)
            weights = g.DequantizeLinear(*w.operands, axis=0)
            self.finish_layer(g.Conv(self.floats(x), weights, bias, **attributes), shape, usual)
            return
        w.zero = np.asarray(w.zero.flat[0])  # ONNX Runtime takes only one.
        if form == "qlinear":
            bias = self.pick(None, self.integers(filters))
            self.requantizing("QLinearConv", x, w, shape, bias, **attributes)
        else:
            zeros = self.pick(None, x.zero), self.pick(None, w.zero)
            self.output(g.ConvInteger(x.name, w.name, *zeros, **attributes), 0)

    def product(self):
        rows = *self.sizes(self.pick(0, 0, 1, 2), 3), self.pick(1, 5, 26), self.pick(1, 7, 16, 67)
        g, x = self.g, self.operand((1, 2, 3, 4), self.pick(rows, rows, rows[-1:]))
        k, n = x.shape[-1], self.pick(1, 3, 16, 41, x.shape[-1])
        form = self.pick("qdq", "qdq", "qlinear", "integer", "to float")
        dtype = self.pick(U8, I8) if form == "qdq" else self.weight_type(x)
        if len(x.shape) == 2 and self.chance(0.5):
            self.gemm(x, n)
            return
        batch = self.pick((), (), x.shape[:-2], (self.pick(1, 2), *[1] * len(x.shape[:-2])))
        w = self.weights((*batch, k, n), k, n, dtype)
        if batch and form != "qdq":  # ONNX Runtime wants a code for each matrix, or just one.
            w.scale, w.zero = np.asarray(w.scale.flat[0]), np.asarray(w.zero.flat[0])
        shape = (np.empty(x.shape, bool) @ np.empty(w.shape, bool)).shape
        if form == "qdq":
            y = g.MatMul(self.floats(x), g.DequantizeLinear(*w.operands, axis=-1))
            bias, usual = self.bias(x, w, n)
            y = y if bias is None else g.Add(*self.pick((y, bias), (bias, y)))
            self.finish_layer(y, shape, usual)
        elif form == "qlinear":
            self.requantizing("QLinearMatMul", x, w, shape)
        elif form == "integer":
            self.output(g.MatMulInteger(x.name, w.name, self.fed(x.zero), self.fed(w.zero)), 0)
        else:
            operands = x.name, w.name, x.scale, w.scale, x.zero, w.zero
            self.float_tail(g.MatMulIntegerToFloat(*operands, domain=MS), shape)

    def gemm(self, x, n):
        g, (m, k), turned = self.g, x.shape, self.pick(0, 1)
        w = self.weights((n, k) if turned else (k, n), k, n, self.weight_type(x))
        if self.chance(0.5):
            bias, usual = self.bias(x, w, n)
            weights = g.DequantizeLinear(*w.operands, axis=1 - turned)
            self.finish_layer(g.Gemm(self.floats(x), weights, bias, transB=turned), (m, n), usual)
            return
        bias = self.pick(None, self.integers(*self.pick((n,), (1, n), (m, 1), (m, n), ())))
        code = self.code(x.dtype)
        y = g.QGemm(*x.operands, *w.operands, bias, *code, transB=turned, domain=MS)
        self.keep(Coded(y, (m, n), *code), self.dyadic)

    def float_tail(self, y, shape):
        """What a product's epilogue may take along."""
        for _ in range(self.pick(0, 1, 2, 3)):
            if self.chance(0.3):
                y = self.g.Relu(y)
            else:
                other = self.normal(*(self.pick(size, size, 1) for size in shape))
                y = self.g.node(
                    self.pick("Add", "Mul"), y, self.pick(self.g.const, self.g.input)(other)
                )
        self.output(y, None)

    def dynamic_product(self):
        g, k, n = self.g, self.pick(3, 16, 67), self.pick(1, 5, 40)
        rows = self.sizes(self.pick(1, 2), 6)
        x = g.input(self.normal(*rows, k) + np.float32(self.pick(0, 0, 5, -5)))
        a, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
        w = self.weights((k, n), k, n, self.pick(U8, I8))
        sums = g.Cast(g.MatMulInteger(a, w.name, zero, w.zero), to=1)
        factors = sums, g.Mul(*self.pick((scale, w.scale), (w.scale, scale)))
        self.float_tail(g.Mul(*self.pick(factors, factors[::-1])), (*rows, n))

    def nbits_product(self):
        bits, block = self.pick(2, 4, 4, 8), self.pick(16, 32, 128)
        k, n = self.pick(5, 16, 50, 128, 150, 530), self.pick(1, 7, 16, 35)
        rows = self.pick((), (1,), (3,), (2, 4), (9,), (3, 10))
        blocks = -(-k // block)
        codes = self.codes(U8, n, blocks, block * bits // 8)
        scales = self.scales(2**-bits / math.sqrt(k), n, blocks)
        zeros = self.pick(None, self.codes(U8, n, -(-blocks * bits // 8)))
        x, bias = self.normal(*rows, k), self.pick(None, self.normal(n))
        sizes = {"K": k, "N": n, "bits": bits, "block_size": block}
        if self.chance(0.5):  # Activations that rounding to 8 bits leaves as they are.
            x, sizes["accuracy_level"] = np.rint(32 * x).clip(-127, 127) / 32, 4
            x[..., ::block] = 127 / 32
        else:  # With both, ONNX Runtime gives zeros.
            scales = self.fed(scales)
        y = self.g.MatMulNBits(
            self.g.input(x), codes, scales, zeros, None, bias, domain=MS, **sizes
        )
        self.float_tail(y, (*rows, n))

    def binary(self):
        x = self.operand((1, 2, 3, 4, 5))
        kind = self.pick("itself", "its first part", "new", "new", "new")
        if kind == "new":
            kept = x.shape[self.rng.integers(len(x.shape) + 1) :] if self.chance(0.3) else x.shape
            other = self.fresh(self.pick(kept, tuple(self.pick(size, 1) for size in kept)))
        else:
            name = x.name if kind == "itself" else self.g.Slice(x.name, [0], [1], [0])
            other = Coded(name, (), *self.code(x.dtype))
        pair = self.floats(x), self.floats(other)
        y = self.g.node(self.pick("Add", "Add", "Mul", "Sub"), *self.pick(pair, pair[::-1]))
        self.quantized(self.g.Relu(y) if self.chance(0.3) else y, x.shape)

    def unary(self):
        g, x = self.g, self.operand((1, 2, 3, 4, 5))
        y, exact = self.floats(x), True
        for _ in range(self.pick(0, 1, 1, 2)):
            y = (
                g.Clip(y, -1.1, 0.9)
                if self.chance(0.3)
                else g.node(self.pick("Relu", "Neg", "Abs"), y)
            )
        if self.chance(0.4):
            curve = g.node(self.pick("Sigmoid", "Tanh", "HardSwish", "LeakyRelu"), y)
            y, exact = self.pick(lambda: curve, lambda: g.Mul(y, curve))(), False
        self.quantized(y, x.shape, exact)

    def move(self):
        g, x = self.g, self.operand((2, 3, 4, 5))
        y, like = self.floats(x), np.empty(x.shape, bool)
        for _ in range(self.pick(1, 2)):
            kind, axis = self.pick("turn", "flatten", "slice", "join"), self.rng.integers(like.ndim)
            if kind == "turn":
                order = self.rng.permutation(like.ndim).tolist()
                y, like = g.Transpose(y, perm=order), like.transpose(order)
            elif kind == "flatten":
                y, like = g.Flatten(y, axis=axis), like.reshape(math.prod(like.shape[:axis]), -1)
            elif kind == "slice":
                y = g.Slice(y, [0], [MOST_ELEMENTS], [axis], [2])
                like = like.take(range(0, like.shape[axis], 2), axis)
            else:
                more = like.take([0] * self.pick(0, 1, 3), axis)
                y = g.Concat(y, self.floats(self.fresh(more.shape)), axis=axis)
                like = np.concatenate([like, more], axis)
        self.quantized(y, like.shape, code=self.pick(None, (x.scale, x.zero)))

    def max_pool(self):
        x = self.operand((3, 4, 5))
        kernel = [min(size, self.pick(1, 2, 3)) for size in x.shape[2:]]
        pads = [self.pick(0, size // 2) for size in kernel]
        output = (n + 2 * pad - size + 1 for n, pad, size in zip(x.shape[2:], pads, kernel))
        shape, window = (*x.shape[:2], *output), {"kernel_shape": kernel, "pads": pads * 2}
        if self.chance(0.5):
            self.keep(Coded(self.g.MaxPool(x.name, **window), shape, x.scale, x.zero))
        else:
            self.quantized(self.g.MaxPool(self.floats(x), **window), shape)

    def finer_code(self):
        """A round trip through a scale for each position on an axis, or for each block of it."""
        x = self.operand((2, 3, 4, 5))
        axis, block = int(self.rng.integers(len(x.shape))), self.pick(0, 0, 2, 3)
        shape = list(x.shape) if block else [x.shape[axis]]
        if block:
            shape[axis] = -(-shape[axis] // block)
        if math.prod(shape) == 1:
            shape, block = (), 0
        code = self.scales(1 / 32, *shape), self.zeros(self.pick(U8, I8, np.int16), *shape)
        form = {"axis": axis - self.pick(0, len(x.shape)), "block_size": block}
        y = self.g.QuantizeLinear(self.floats(x), *code, **form)
        self.quantized(self.g.DequantizeLinear(y, *code, **form), x.shape)


_STEPS = {
    _Builder.convolution: 7,
    _Builder.product: 4,
    _Builder.dynamic_product: 1,
    _Builder.nbits_product: 2,
    _Builder.binary: 3,
    _Builder.unary: 2,
    _Builder.move: 2,
    _Builder.max_pool: 1,
    _Builder.finer_code: 1,
}


def quantized_case(rng):
    """A Case, and each output's absolute tolerance: None for that of ordinary float32."""
    builder = _Builder(rng)
    steps = [step for step, weight in _STEPS.items() for _ in range(weight)]
    for _ in range(rng.integers(2, 8)):
        builder.pick(*steps)(builder)
    return builder.g.build(*builder.tolerances), list(builder.tolerances.values())
