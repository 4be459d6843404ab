/* The arithmetic of quantization, which references and kernels must do alike to the last bit. */
#pragma once

#include <math.h>

#include "ir/graph/op.h"

#define BYTE_TYPES (DT_SET(DT_U8) | DT_SET(DT_I8))
#define FLOAT8_TYPES \
    (DT_SET(DT_F8E4M3FN) | DT_SET(DT_F8E4M3FNUZ) | DT_SET(DT_F8E5M2) | DT_SET(DT_F8E5M2FNUZ))

typedef struct {
    float scale, zero_point;
} Quantization;

/* DynamicQuantizeLinear's choice for values in [low, high], which includes 0. */
static inline Quantization quantization_of_range(float low, float high)
{
    float scale = (high == low ? 1 : high - low) / 255;
    return (Quantization){scale, rintf(fminf(fmaxf(-low / scale, 0), 255))};
}

/* Rounds floats in place to what a narrower type holds. Any other type changes nothing. */
void round_to_type(DType dtype, float *values, int64_t count);

/* Calls between float32 and bytes, with one float32 scale for the whole tensor. */
bool is_plain_quantize(const Expr *e);
bool is_plain_dequantize(const Expr *e);

/* An operand that is [outer, 1, run] against a result that is [outer, repeats, run]. */
typedef struct {
    int64_t repeats, run;
} ByteBroadcast;

/* False if the static `operand` does not broadcast in that way. */
bool byte_broadcast(const Shape *result, const Shape *operand, ByteBroadcast *broadcast);
