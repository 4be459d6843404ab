/* The quantized matrix products and convolutions are one computation:
 *     sum = int32((a - a_zero_point) . (b - b_zero_point)) + integer bias
 *     y = sum                                                     with no scales
 *     y = float(sum) * (a_scale * b_scale)                        with no y_scale
 *     y = saturate(round(sum * (a_scale * b_scale / y_scale) + y_zero_point))
 * The multiplier is found in the scales' type, and the last line is done in float64. */
#pragma once

#include "ir/ops/nn/window.h"

typedef enum {
    PRODUCT_A,
    PRODUCT_B,
    PRODUCT_A_SCALE,
    PRODUCT_B_SCALE,
    PRODUCT_Y_SCALE,
    PRODUCT_A_ZERO,
    PRODUCT_B_ZERO,
    PRODUCT_Y_ZERO,
    PRODUCT_BIAS,
    PRODUCT_ROLES
} ProductRole;

/* The argument that plays a role in a Call of one of these operators, or NULL. */
Expr *product_arg(const Expr *call, ProductRole role);

/* Whether y_zero_point is added after the rounding, which decides ties when it is odd. It is in
 * QuantizeLinear and ONNX Runtime, and is not in onnx's own QLinearMatMul and QLinearConv. */
bool product_rounds_first(const Op *op, const Attrs *attrs);

/* Of a ConvInteger or a QLinearConv, whichever axis its channels are on. */
Window product_window(const Expr *call);
