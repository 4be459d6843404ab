/* What gradient rules, and the internal operators that they call, have in common. */
#pragma once

#include "ir/graph/emit.h"

/* Attributes for an internal operator that is told its result's shape, and its type rule. */
const Attrs *with_result_shape(Builder *b, const Attrs *base, const Shape *shape);
#define RESULT_SHAPE_ATTR               \
    {                                   \
        "result_shape", ATTR_INTS, true \
    }
void infer_told_shape(const Infer *call);
/* For an internal operator whose results are the gradients of its first arguments. */
void infer_like_leading_args(const Infer *call);

/* The operator of a gradient rule again, on `first` and then the other arguments below `count`. */
Expr *reapply(const Backward *call, Expr *first, int count);

/* The positions 1, 2, ... of a tensor's elements, in its shape. */
Expr *ir_positions(Builder *b, const Shape *shape);
/* Sums each element of dy into the place that `positions` gives for it; 0 means nowhere. */
Expr *ir_sum_by_position(Builder *b, Expr *dy, Expr *positions, const Shape *shape);

/* The gradient of any operator whose result is copies of its first argument's elements, and zeros:
 * running it on their positions tells where each came from. */
void vjp_by_position(const Backward *call);
