/* What the passes over products recognise around a batch of matrices. */
#pragma once

#include "ir/graph/emit.h"

static inline int64_t from_end(const Shape *shape, int place)
{
    return shape->dims[shape->rank - place];
}

/* Whether e is its argument with only the leading axes reshaped. */
bool regroups_matrices(const Expr *e);

bool swaps_last_axes(const Expr *e);

/* If e is a tensor times a known number, multiplies *scale by that and returns the tensor. */
Expr *scaled_tensor(const Expr *e, double *scale);

/* A MatMul of float32 matrices that are not empty, and of which the first is not transposed. */
bool is_matrix_product(const Expr *e);
