/* How the steps of quantized operators read their scales and zero points, which may vary from run
 * to run. */
#pragma once

#include "runtime/kernels/product/int8.h"
#include "runtime/lower/lower.h"

static inline uint8_t sign_flip(const Expr *bytes)
{
    return bytes->type.dtype == DT_I8 ? INT8_SIGN : 0;
}

static inline bool is_single(const Expr *e)
{
    return !e || shape_count(&e->type.shape) == 1;
}

static inline int step_reads_optional(Lowering *l, const Expr *e)
{
    return step_reads(l, e ? lower_input(l, e) : NULL);
}

typedef struct {
    int scale, zero_point; /* operands, which may be NULL */
    uint8_t flip;
} CodeSlots;

/* Adds the scale and zero point of `bytes` to the newest step. */
static inline CodeSlots step_reads_code(Lowering *l, const Expr *bytes, const Expr *scale,
                                        const Expr *zero_point)
{
    CodeSlots slots = {step_reads_optional(l, scale), 0, sign_flip(bytes)};
    slots.zero_point = step_reads_optional(l, zero_point);
    return slots;
}

static inline ByteCode code_at(const CodeSlots *slots, void *const *operands)
{
    const float *scale = operands[slots->scale];
    const uint8_t *zero_point = operands[slots->zero_point];
    return (ByteCode){slots->flip, (zero_point ? *zero_point : 0) ^ slots->flip,
                      scale ? *scale : 1};
}
