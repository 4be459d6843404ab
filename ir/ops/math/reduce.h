/* The axes and the shape of a reduction. */
#pragma once

#include "ir/graph/builder.h"

/* A bit for each axis that a Reduce operator folds. `axes` is the value of its second argument,
 * or NULL if that is omitted. */
unsigned reduced_axes(const Attrs *attrs, const Tensor *axes, int rank);

/* The shape with those axes gone, or of length 1. */
Shape reduced_shape(const Shape *shape, unsigned axes, bool keep_dims);

/* x less its mean over those axes, exact enough for a deviation as small as the mean's last bit. */
Expr *ir_minus_mean(Builder *b, Expr *x, unsigned axes);

/* The Euclidean norm from a sum of squares, with a gradient of zero where that is zero. */
Expr *ir_norm_of_squares(Builder *b, Expr *squares);
