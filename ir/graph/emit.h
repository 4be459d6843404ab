/* Short ways to build common expressions, for import, passes, expansions and gradients.
 * Those that would change nothing return their argument. */
#pragma once

#include "ir/graph/builder.h"

Expr *ir_scalar(Builder *b, DType dtype, double value);
Expr *ir_scalar_like(Builder *b, const Expr *like, double value);
Expr *ir_ints(Builder *b, const int64_t *values, int64_t count); /* an int64 vector */
#define IR_INTS(b, ...) \
    ir_ints(b, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

Expr *ir_cast(Builder *b, Expr *x, DType dtype);
Expr *ir_transpose(Builder *b, Expr *x, const int64_t *perm, int rank);
Expr *ir_concat(Builder *b, Expr *const *parts, int count, int axis);
Expr *ir_slice(Builder *b, Expr *x, int axis, int64_t begin, int64_t end);
Expr *ir_matmul(Builder *b, Expr *x, bool transpose_x, Expr *y, bool transpose_y);

/* `op` is one of the Reduce operators, and `axes` has a bit for each axis. */
Expr *ir_reduce(Builder *b, const Op *op, Expr *x, unsigned axes, bool keep_dims);

/* These take static shapes. */
Expr *ir_reshape(Builder *b, Expr *x, const Shape *shape);
Expr *ir_broadcast_to(Builder *b, Expr *x, const Shape *shape);
Expr *ir_sum_to(Builder *b, Expr *x, const Shape *shape); /* undoes a broadcast of `shape` */
Expr *ir_full(Builder *b, DType dtype, const Shape *shape, double value);
