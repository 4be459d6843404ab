"""Element-wise operators and casts."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from support import Const, node_case, randn
from support.batches import Batch

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
BROADCASTS = [((2, 3), (2, 3)), ((2, 1, 3), (4, 1)), ((), (3,)), ((2, 3), ())]
ROUNDING = ["Abs", "Neg", "Sign", "Floor", "Ceil", "Round"]
SMOOTH = ["Reciprocal", "Exp", "Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Erf"]
GATES = ["Relu", "Sigmoid", "Softplus", "Softsign", "HardSigmoid", "HardSwish", "Mish", "Gelu"]
WITH_ALPHA = ["LeakyRelu", "ThresholdedRelu", "Elu", "Celu", "Swish"]
ACTIVATIONS = [
    *((op, {}) for op in [*ROUNDING, *SMOOTH, *GATES, *WITH_ALPHA, "Selu", "Shrink"]),
    *((op, {"alpha": 0.7}) for op in WITH_ALPHA),
    ("Selu", {"alpha": 0.7, "gamma": 2.0}),
    ("Shrink", {"lambd": 1.0, "bias": 0.3}),
    ("HardSigmoid", {"alpha": 0.4, "beta": 0.3}),
    ("Gelu", {"approximate": "tanh"}),
]


def unary_functions(size, dtype=np.float32):
    batch = Batch(opset=24)
    for op, attributes in ACTIVATIONS:
        batch.add(op, 3 * randn(size, dtype=dtype), **attributes)
    for op in ("Sqrt", "Log", "Acosh"):
        batch.add(op, np.abs(randn(size, dtype=dtype)) + 1.1)
    for op in ("Asin", "Acos", "Atanh"):
        batch.add(op, np.tanh(randn(size, dtype=dtype)) * 0.9)
    return batch.case()


@pytest.mark.parametrize("size", [1, 1100])
def test_unary_functions(engine, size):
    engine.check(unary_functions(size))


def test_unary_gradients(engine):
    engine.check_gradients(unary_functions(12, np.float64), probes=2)


def test_activations_stay_finite_far_out(engine):
    x, batch = np.float32([-1e4, -100, 100, 1e4]), Batch(opset=24)
    rectifiers = ["Softplus", "Mish", "Swish", "Gelu", "HardSwish"]
    for op in [*rectifiers, "Sigmoid"]:
        batch.add(op, x)
    engine.check(batch.case(), expected=[x.clip(0)] * len(rectifiers) + [x.clip(0, 1)])


def test_nan_passes_through(engine):
    nan, one, batch = np.float32([np.nan]), np.float32([1]), Batch()
    for op in ("Relu", "LeakyRelu", "HardSigmoid", "Sign"):
        batch.add(op, nan)
    for op in ("Max", "Min"):
        batch.add(op, nan, one)
        batch.add(op, one, nan)
    batch.add("Clip", nan, 0.0, 1.0)
    engine.check(batch.case(), expected=[nan] * len(batch.results))


def binary_functions(shapes, dtype):
    batch = Batch()
    for left, right in shapes:
        x, y = randn(*left, dtype=dtype), randn(*right, dtype=dtype)
        for op in ("Add", "Sub", "Mul", "Max", "Min"):
            batch.add(op, x, y)
        batch.add("Div", x, np.abs(y) + dtype(0.5))
        batch.add("Mod", x, np.abs(y) + dtype(0.5), fmod=1)
        batch.add("Pow", np.abs(x) + dtype(0.5), y)
        batch.add("Where", randn(3, 1, 1, 1) > 0, x, y)
    for op in ("Sum", "Mean", "Max", "Min"):
        batch.add(op, *(randn(*shape, dtype=dtype) for shape in [(2, 3), (3,), (2, 1)]))
    x = randn(2, 3, 4, dtype=dtype)
    batch.add("PRelu", x, randn(3, 1, dtype=dtype))
    for exponent in (0, 1, 2, 3, 4):
        batch.add("Pow", x, Const(dtype(exponent)))
    batch.add("Pow", x, np.int64(3))
    for bounds in [(-0.5, 0.5), (-0.5, None), (None, 0.5), (0.5, -0.5), ()]:
        batch.add("Clip", x, *(bound and dtype(bound) for bound in bounds))
    return batch.case()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_binary_functions(engine, dtype):
    shapes = [*BROADCASTS, ((2, 1300), (2, 1)), ((0, 3), (1, 3))]
    engine.check(binary_functions(shapes, dtype), oracle="reference")


def test_binary_gradients(engine):
    engine.check_gradients(binary_functions(BROADCASTS[1:3], np.float64), probes=1)


def test_operands_that_tie_share_the_gradient(engine):
    engine.check_gradients(node_case("Max", np.ones(3), np.ones(3)))


def edge_values(dtype):
    info = np.iinfo(dtype)
    return np.array([info.min, info.min + 1, info.max, 0, 1, 7, -1 if info.min else 2], dtype)


def wrapped(values, dtype):
    return (values % (1 << 64)).astype(np.uint64).astype(dtype)


def test_integers_are_exact_and_wrap(engine):
    batch, expected = Batch(), []

    def expect(value, op, *operands, **attributes):
        batch.add(op, *operands, **attributes)
        expected.append(value)

    for dtype in INTEGERS:
        x = edge_values(dtype)[:, None]
        y = x[x != 0]
        big_x, big_y = x.astype(object), y.astype(object)
        quotient = abs(big_x) // abs(big_y) * np.sign(big_x) * np.sign(big_y)
        exact = {
            "Add": big_x + big_y,
            "Sub": big_x - big_y,
            "Mul": big_x * big_y,
            "Div": quotient,
            "Mod": big_x % big_y,
        }
        for op, value in exact.items():
            expect(wrapped(value, dtype), op, x, y)
        expect(wrapped(big_x - quotient * big_y, dtype), "Mod", x, y, fmod=1)
        expect(wrapped(abs(big_x), dtype), "Abs", x)
        plain = {
            "Max": np.maximum(x, y),
            "Min": np.minimum(x, y),
            "Less": x < y,
            "GreaterOrEqual": x >= y,
            "Equal": x == y,
            "BitwiseXor": x ^ y,
            "BitwiseAnd": x & y,
        }
        for op, value in plain.items():
            expect(value, op, x, y)
        expect(~x, "BitwiseNot", x)
        expect(np.sign(x), "Sign", x)
        expect(x.clip(1, 5), "Clip", x, dtype(1), dtype(5))
    expect(np.int64([3**39, 0, -1, 1, 0]), "Pow", np.int64([3, 2, -1, -1, 2]), [39, -1, -3, -2, 64])
    expect(
        np.uint8([254, 0, 0]), "BitShift", np.uint8(255), np.uint8([1, 8, 200]), direction="LEFT"
    )
    engine.check(batch.case(), expected=expected)


def test_opset_6_broadcasts_from_an_axis(engine):
    x, channels, plane, batch = randn(2, 3, 4, 3), randn(3), randn(3, 4), Batch(opset=6)
    batch.add("Add", x, channels, broadcast=1, axis=1)
    batch.add("Sub", x, channels, broadcast=1)
    batch.add("Mul", x, plane, broadcast=1, axis=1)
    batch.add("PRelu", x, channels)
    batch.add("Clip", x, min=-0.25)
    batch.add("Dropout", x, is_test=1, outputs=2)
    column = channels[:, None, None]
    expected = [x + column, x - channels, x * plane[..., None], np.where(x < 0, x * column, x)]
    engine.check(batch.case(), expected=[*expected, x.clip(-0.25), x, np.ones_like(x)])


NARROW_FLOATS = [
    np.float16,
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
    ml_dtypes.float4_e2m1fn,
]


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def test_narrow_floats_convert_exactly_at_every_code_and_tie(engine):
    batch, expected = Batch(), []
    for dtype in NARROW_FLOATS:
        bits = ml_dtypes.finfo(dtype).bits
        codes = np.arange(1 << bits).astype(np.uint16 if bits == 16 else np.uint8).view(dtype)
        with np.errstate(all="ignore"):
            values = codes.astype(np.float32)
            steps = np.unique(values[np.isfinite(values)])
            ties = steps[:-1] / 2 + steps[1:] / 2
            near = [np.nextafter(ties, np.float32(way)) for way in (-np.inf, np.inf)]
            probes = np.concatenate([values, ties, *near, steps * np.float32(1.1)])
            expected += [values, probes.astype(dtype).astype(np.float32)]
        batch.add("Cast", codes, to=TensorProto.FLOAT)
        batch.add(
            "Cast",
            batch.Cast(batch.input(probes), to=onnx_type(dtype), saturate=0),
            to=TensorProto.FLOAT,
        )
    engine.check(batch.case(), expected=expected, rtol=0, atol=0, levels=[0])


def test_float64_is_rounded_once(engine):
    just_over_a_tie = np.float64([1 + 2**-11 + 2**-40])
    engine.check_op(
        "Cast",
        just_over_a_tie,
        to=TensorProto.FLOAT16,
        expected=[np.float16([1 + 2**-10])],
        rtol=0,
        atol=0,
    )


def test_casts_between_machine_types(engine):
    batch, types = Batch(), [*INTEGERS, np.bool_, np.float16, np.float32, np.float64]
    for source in types:
        x = edge_values(source) if source in INTEGERS else np.array([0, 0.5, 1.9, 100], source)
        for target in types:
            batch.add("Cast", np.tile(x, 80), to=onnx_type(target))
    engine.check(batch.case(), oracle="reference")


def test_floats_beyond_an_integer_type_saturate(engine):
    x = np.float32([np.inf, -np.inf, np.nan, 1e30])
    low, high = np.iinfo(np.int64).min, np.iinfo(np.int64).max
    engine.check_op("Cast", x, to=TensorProto.INT64, expected=[np.int64([high, low, 0, high])])


def test_casts_of_strings(engine):
    batch = Batch()
    batch.add("Cast", np.float32([0.3, 1e20, -2, np.nan, -np.inf]), to=TensorProto.STRING)
    batch.add("Cast", edge_values(np.int64), to=TensorProto.STRING)
    batch.add("Cast", edge_values(np.uint64), to=TensorProto.STRING)
    batch.add("Cast", np.array(["1e-5", "+INF", "nan", " 3.5"], object), to=TensorProto.FLOAT)
    batch.add("Cast", np.array(["9007199254740993", "-4", "100.5"], object), to=TensorProto.INT64)
    batch.add("Equal", np.array([["a"], [""]], object), np.array(["", "a", "ab"], object))
    engine.check(batch.case())


def test_cast_and_dropout_gradients(engine):
    batch = Batch()
    batch.add("CastLike", randn(3), np.float64(0))
    batch.add("Dropout", randn(3))
    batch.add("Dropout", randn(9), 0.5, True, seed=3)
    engine.check_gradients(batch.case())


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "cause"),
    [
        ("Add", [randn(2), randn(3)], {}, "broadcast"),
        ("Add", [randn(2), np.int32([1, 2])], {}, "INT32"),
        ("Add", [randn(2)], {}, "missing"),
        ("Relu", [randn(2)], {"alpha": 1.0}, "alpha"),
        ("Sum", [np.bool_([1])], {}, "BOOL"),
        ("Div", [np.int32([1]), np.int32([0])], {}, "division by zero"),
        ("Mod", [np.uint64([1]), np.uint64([0])], {}, "division by zero"),
        ("Gelu", [randn(2)], {"approximate": "fast"}, "fast"),
        ("BitShift", [np.uint8(1), np.uint8(1)], {}, "direction"),
        ("PRelu", [randn(3), randn(2, 3)], {}, "slope"),
        ("Clip", [randn(3), randn(0)], {}, "min"),
        ("Cast", [randn(3)], {"to": 99}, "99"),
        ("Cast", [np.array(["seven"], object)], {"to": TensorProto.FLOAT}, "seven"),
        ("BitCast", [randn(3)], {"to": TensorProto.INT64, "opset": 26}, "width"),
        ("Dropout", [randn(3), np.float32(1), np.bool_(1)], {}, "ratio"),
    ],
)
def test_refusals(engine, op, operands, attributes, cause):
    message = engine.refusal(node_case(op, *operands, annotate=False, **attributes))
    assert cause in message
    assert "'node'" in message
