"""Each way in which a file can hold a float32 matrix, with the numbers that it stands for."""

from functools import partial

import ml_dtypes
import numpy as np
from onnx import TensorProto

from support.models import randn

MICROSOFT = "com.microsoft"
FP4 = np.float32([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4])


def _codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    spread = np.rint((randn(*shape) / 6 + 0.5) * (limits.max - limits.min)) + limits.min
    return spread.clip(limits.min, limits.max).astype(np.int16).astype(dtype)


def cast(dtype, g, *shape):
    numbers = (randn(*shape) / 16).astype(dtype)
    name = g.const(numbers)
    return name if dtype is np.float32 else g.Cast(name, to=TensorProto.FLOAT), np.float32(numbers)


def dequantized(dtype, g, *shape, axis=None, block=0, zeros=False, scale_type=np.float32):
    sizes = () if axis is None else (shape[axis],)
    if block:
        sizes = [-(-size // block) if i == axis else size for i, size in enumerate(shape)]
    codes, zero_points = _codes(dtype, *shape), _codes(dtype, *sizes) if zeros else None
    scales = np.asarray((1 + np.abs(randn(*sizes))) / 4 / ml_dtypes.iinfo(dtype).max, scale_type)

    def spread(values):
        if block:
            return np.float32(values).repeat(block, axis).take(range(shape[axis]), axis)
        return np.float32(values).reshape([-1 if i == axis else 1 for i in range(len(shape))])

    name = g.DequantizeLinear(codes, scales, zero_points, axis=axis, block_size=block or None)
    if scale_type is not np.float32:
        name = g.Cast(name, to=TensorProto.FLOAT)
    return name, (np.float32(codes) - (spread(zero_points) if zeros else 0)) * spread(scales)


# Each gives the name of a float32 tensor of some shape, and its numbers.
TENSORS = {
    "float32": partial(cast, np.float32),
    "float16": partial(cast, np.float16),
    "bfloat16": partial(cast, ml_dtypes.bfloat16),
    "uint8, one scale": partial(dequantized, np.uint8, zeros=True),
    "int8 by rows": partial(dequantized, np.int8, axis=0),
    "int8 by columns": partial(dequantized, np.int8, axis=1, zeros=True),
    "int4, blocks down": partial(
        dequantized, ml_dtypes.int4, axis=0, block=32, scale_type=np.float16
    ),
    "uint4, blocks across": partial(dequantized, ml_dtypes.uint4, axis=1, block=64, zeros=True),
}


def _matmul(make, g, x, k, n):
    name, numbers = make(g, k, n)
    return g.MatMul(x, name), numbers


def nbits(g, x, k, n, block=32, **attributes):
    blocks = -(-k // block)
    codes = _codes(np.uint8, n, blocks, block // 2)
    scales = (1 + np.abs(randn(n, blocks, 1))) / 64
    attributes |= {"K": k, "N": n, "block_size": block}
    y = g.MatMulNBits(x, codes, scales.ravel(), domain=MICROSOFT, **attributes)
    halves = np.stack([codes & 15, codes >> 4], -1).reshape(n, blocks, block)
    return y, ((np.float32(halves) - 8) * scales).reshape(n, -1)[:, :k].T


def _bnb4(g, x, k, n, block=16):
    codes, scales = _codes(np.uint8, n * k // 2), (1 + np.abs(randn(n * k // block))) / 16
    y = g.MatMulBnb4(x, codes, scales, domain=MICROSOFT, K=k, N=n, block_size=block, quant_type=0)
    numbers = np.append(FP4, -FP4)[np.stack([codes >> 4, codes & 15], -1)].reshape(-1, block)
    return y, (numbers * scales[:, None]).reshape(n, k).T


# Each multiplies x by a [k, n] matrix, and gives the product's name and the matrix.
PRODUCTS = {name: partial(_matmul, make) for name, make in TENSORS.items()}
PRODUCTS |= {"MatMulBnb4": _bnb4, "MatMulNBits": nbits}
