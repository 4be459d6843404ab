/* Every type widens exactly to one of five machine types, and each of those narrows to any. */
#include "ir/value/convert.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "ir/support/memory.h"

enum { BLOCK = 256, FLOAT_MANTISSA = 23, FLOAT_BIAS = 127, E8M0_MAX = 0xFE, E8M0_NAN = 0xFF };

/* A float narrower than float32. Codes are given without their sign bit. */
typedef struct {
    int mantissa_bits, bias;
    uint32_t sign, largest;
    uint32_t infinity; /* 0 if there is none */
    uint32_t nan;      /* `sign` where NaN takes the place of -0 */
} NarrowFloat;

static const NarrowFloat formats[DT_COUNT] = {
    [DT_F16] = {10, 15, 0x8000, 0x7BFF, 0x7C00, 0x7E00},
    [DT_BF16] = {7, FLOAT_BIAS, 0x8000, 0x7F7F, 0x7F80, 0x7FC0},
    [DT_F8E4M3FN] = {3, 7, 0x80, 0x7E, 0, 0x7F},
    [DT_F8E4M3FNUZ] = {3, 8, 0x80, 0x7F, 0, 0x80},
    [DT_F8E5M2] = {2, 15, 0x80, 0x7B, 0x7C, 0x7E},
    [DT_F8E5M2FNUZ] = {2, 16, 0x80, 0x7F, 0, 0x80},
    [DT_F4E2M1] = {1, 1, 0x8, 0x7, 0, 0},
};

static inline uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float power_of_two(int exponent)
{
    return float_of((uint32_t)(exponent + FLOAT_BIAS) << FLOAT_MANTISSA);
}

static inline float decode(uint32_t code, const NarrowFloat *f)
{
    uint32_t magnitude = code & (f->sign - 1);
    uint32_t rebias = (uint32_t)(FLOAT_BIAS - f->bias) << f->mantissa_bits;
    float value = float_of((magnitude + rebias) << (FLOAT_MANTISSA - f->mantissa_bits));
    if (rebias && magnitude >> f->mantissa_bits == 0)
        value = (float)magnitude * power_of_two(1 - f->bias - f->mantissa_bits);
    if (magnitude > f->largest || (f->nan == f->sign && code == f->sign))
        value = f->infinity && magnitude == f->infinity ? INFINITY : NAN;
    return float_of(bits_of(value) | (code & f->sign ? 0x80000000U : 0));
}

static inline uint32_t encode(float value, const NarrowFloat *f, bool saturate)
{
    uint32_t sign = signbit(value) ? f->sign : 0, bits = bits_of(fabsf(value));
    if (isnan(value))
        return sign | f->nan;

    int dropped = FLOAT_MANTISSA - f->mantissa_bits;
    uint32_t rebias = (uint32_t)(FLOAT_BIAS - f->bias) << f->mantissa_bits;
    uint32_t code =
        ((bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped) - rebias;
    if (rebias && fabsf(value) < power_of_two(1 - f->bias)) {
        /* The last place of this sum is the least subnormal, so the addition does the rounding. */
        float anchor = power_of_two(dropped + 1 - f->bias);
        code = bits_of(fabsf(value) + anchor) - bits_of(anchor);
    }
    if (code > f->largest) {
        uint32_t overflow = f->infinity ? f->infinity : f->nan;
        code = saturate || !overflow ? f->largest : overflow;
    }
    return code == 0 && f->nan == f->sign ? 0 : sign | code;
}

static float decode_power(uint8_t code)
{
    return code == E8M0_NAN ? NAN : ldexpf(1, code - FLOAT_BIAS);
}

static uint8_t encode_power(float value, ConvertMode mode)
{
    if (isnan(value))
        return E8M0_NAN;
    int code = value == 0 ? -1 : E8M0_NAN;
    if (value != 0 && !isinf(value)) {
        float mantissa = 2 * frexpf(fabsf(value), &code);
        code += FLOAT_BIAS - 1;
        if (mode.power_rounding != ROUND_DOWN)
            code += mode.power_rounding == ROUND_UP ? mantissa > 1 : mantissa >= 1.5F;
    }
    if (code < 0 || code > E8M0_MAX)
        return mode.saturate ? (code < 0 ? 0 : E8M0_MAX) : E8M0_NAN;
    return (uint8_t)code;
}

/* Rounds to odd, after which rounding to a narrower float is as good as rounding once. */
static inline float sticky_float(double value)
{
    float nearest = (float)value;
    if (nearest == value || isnan(value))
        return nearest;
    return float_of((bits_of(nearest) - (fabsf(nearest) > fabs(value))) | 1);
}

static inline int32_t truncate_32(double x)
{
    return fabs(x) < 0x1p31 ? (int32_t)x : x > 0 ? INT32_MAX : x < 0 ? INT32_MIN : 0;
}

static inline int64_t truncate_64(double x)
{
    return fabs(x) < 0x1p63 ? (int64_t)x : x > 0 ? INT64_MAX : x < 0 ? INT64_MIN : 0;
}

static inline uint64_t truncate_unsigned(double x)
{
    return x >= 0x1p64 ? UINT64_MAX : x >= 0 ? (uint64_t)x : (uint64_t)truncate_64(x);
}

static inline int8_t low_bits_signed(int32_t x, int bits)
{
    int half = 1 << (bits - 1);
    return (int8_t)(((x & (2 * half - 1)) ^ half) - half);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
#define EACH(To, From, expression)        \
    for (int64_t i = 0; i < count; i++) { \
        From x = ((const From *)from)[i]; \
        ((To *)to)[i] = (To)(expression); \
    }                                     \
    break

/* The last four arguments give x as a float32 fit for rounding again, and as integers. */
#define DEFINE_NARROW(name, From, as_float, as_32, as_64, as_unsigned)                            \
    static void name(ConvertMode mode, DType dtype, void *restrict to, const void *restrict from, \
                     int64_t count)                                                               \
    {                                                                                             \
        switch (dtype) {                                                                          \
        case DT_F32:                                                                              \
            EACH(float, From, x);                                                                 \
        case DT_F64:                                                                              \
            EACH(double, From, x);                                                                \
        case DT_BOOL:                                                                             \
            EACH(uint8_t, From, x != 0);                                                          \
        case DT_I8:                                                                               \
        case DT_U8:                                                                               \
            EACH(uint8_t, From, as_32);                                                           \
        case DT_I16:                                                                              \
        case DT_U16:                                                                              \
            EACH(uint16_t, From, as_32);                                                          \
        case DT_I32:                                                                              \
            EACH(int32_t, From, as_32);                                                           \
        case DT_U32:                                                                              \
            EACH(uint32_t, From, as_64);                                                          \
        case DT_I64:                                                                              \
            EACH(int64_t, From, as_64);                                                           \
        case DT_U64:                                                                              \
            EACH(uint64_t, From, as_unsigned);                                                    \
        case DT_U4:                                                                               \
        case DT_U2:                                                                               \
            EACH(uint8_t, From, (as_32) & (dtype == DT_U4 ? 15 : 3));                             \
        case DT_I4:                                                                               \
        case DT_I2:                                                                               \
            EACH(int8_t, From, low_bits_signed(as_32, dtype == DT_I4 ? 4 : 2));                   \
        case DT_F16:                                                                              \
            EACH(uint16_t, From, encode(as_float, &formats[DT_F16], false));                      \
        case DT_BF16:                                                                             \
            EACH(uint16_t, From, encode(as_float, &formats[DT_BF16], false));                     \
        case DT_F8E8M0:                                                                           \
            EACH(uint8_t, From, encode_power(as_float, mode));                                    \
        default:                                                                                  \
            EACH(uint8_t, From, encode(as_float, &formats[dtype], mode.saturate));                \
        }                                                                                         \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE_NARROW(narrow_f32, float, x, truncate_32(x), truncate_64(x), truncate_unsigned(x))
DEFINE_NARROW(narrow_f64, double, sticky_float(x), truncate_32(x), truncate_64(x),
              truncate_unsigned(x))
DEFINE_NARROW(narrow_i32, int32_t, sticky_float(x), x, x, x)
DEFINE_NARROW(narrow_i64, int64_t, sticky_float((double)x), (int32_t)x, x, x)
DEFINE_NARROW(narrow_u64, uint64_t, sticky_float((double)x), (int32_t)x, x, x)

typedef void Narrow(ConvertMode mode, DType dtype, void *to, const void *from, int64_t count);

static Narrow *const narrowers[DT_COUNT] = {
    [DT_F32] = narrow_f32, [DT_F64] = narrow_f64, [DT_I32] = narrow_i32,
    [DT_I64] = narrow_i64, [DT_U64] = narrow_u64,
};

static DType widened_type(DType dtype)
{
    return dtype_in(dtype, HALF_TYPES | MINIFLOAT_TYPES) ? DT_F32
           : dtype == DT_U32                             ? DT_I64
                                                         : DT_I32;
}

static void widen(DType dtype, void *restrict to, const void *restrict from, int64_t count)
{
    switch (dtype) {
    case DT_BOOL:
    case DT_U8:
    case DT_U4:
    case DT_U2:
        EACH(int32_t, uint8_t, x);
    case DT_I8:
    case DT_I4:
    case DT_I2:
        EACH(int32_t, int8_t, x);
    case DT_U16:
        EACH(int32_t, uint16_t, x);
    case DT_I16:
        EACH(int32_t, int16_t, x);
    case DT_U32:
        EACH(int64_t, uint32_t, x);
    case DT_F16:
        EACH(float, uint16_t, decode(x, &formats[DT_F16]));
    case DT_BF16:
        EACH(float, uint16_t, float_of((uint32_t)x << 16));
    case DT_F8E8M0:
        EACH(float, uint8_t, decode_power(x));
    default:
        EACH(float, uint8_t, decode(x, &formats[dtype]));
    }
}

void convert_elements_in(ConvertMode mode, DType to_type, void *to, DType from_type,
                         const void *from, int64_t count)
{
    if (to_type == from_type) {
        memcpy(to, from, (size_t)count * dtype_size(to_type));
    } else if (narrowers[from_type]) {
        narrowers[from_type](mode, to_type, to, from, count);
    } else if (to_type == widened_type(from_type)) {
        widen(from_type, to, from, count);
    } else {
        union {
            float f32[BLOCK];
            int32_t i32[BLOCK];
            int64_t i64[BLOCK];
        } wide;
        int64_t to_size = (int64_t)dtype_size(to_type), from_size = (int64_t)dtype_size(from_type);
        for (int64_t done = 0; done < count; done += BLOCK) {
            int64_t length = MIN(BLOCK, count - done);
            widen(from_type, &wide, (const char *)from + done * from_size, length);
            narrowers[widened_type(from_type)](mode, to_type, (char *)to + done * to_size, &wide,
                                               length);
        }
    }
}

void convert_elements(DType to_type, void *to, DType from_type, const void *from, int64_t count)
{
    convert_elements_in(CONVERT_DEFAULT, to_type, to, from_type, from, count);
}

bool floats_are_finite(const float *numbers, size_t count)
{
    int others = 0;
    for (size_t i = 0; i < count; i++)
        others |= !(fabsf(numbers[i]) <= FLT_MAX);
    return !others;
}
