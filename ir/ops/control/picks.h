/* A body that only picks from a captured value, with Gather, Slice and their like, has a sparse
 * gradient for it, so that a trip costs what it picks and not the whole value. Such a gradient is
 * two vectors: terms, and the place that each is added to. The body finds the places by picking
 * from the value's positions (ir_positions) as it does from the value. */
#pragma once

#include "ir/graph/builder.h"

typedef struct {
    Expr *terms, *places;
} SparseGradient;

/* The result is copies of some of the first argument's elements. */
bool is_pick(const Expr *call);

/* What a value is a view of, or else itself. */
Expr *beneath_views(Expr *e);

/* For each argument of an If, Loop or Scan: whether it is a capture that is only picked from, also
 * through views and in the bodies within. */
bool *only_picked(Arena *arena, const Attrs *attrs, Expr *const *args, int arg_count);

/* The positions of a value, given those of what is beneath its views. */
Expr *view_positions(Builder *b, Expr *value, Expr *positions);

/* Given the positions of the pick's first argument. */
SparseGradient pick_gradient(Builder *b, Expr *pick, Expr *dy, Expr *positions);

/* The sum of any number of them. Terms of 16-bit floats are float32. */
SparseGradient sparse_join(Builder *b, const SparseGradient *parts, int count, DType dtype);

/* The same at run time. It turns dense once that takes less memory. */
typedef struct {
    Arena *arena;
    const Tensor *positions;
    Tensor terms, places; /* with room to grow; `places` has no data once the sum is dense */
    int64_t count;
} SparseSum;

SparseSum sparse_sum_new(Arena *arena, DType dtype, const Tensor *positions);
void sparse_sum_add(SparseSum *sum, const Tensor *terms, const Tensor *places);

/* Makes two results of an OP_DYNAMIC operator. */
void sparse_sum_give(const SparseSum *sum, const Eval *call, int terms_result, int places_result);
