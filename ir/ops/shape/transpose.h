/* Permuting the axes of shapes and tensors. */
#pragma once

#include "ir/graph/attrs.h"
#include "ir/value/tensor.h"

/* Axis i of a Transpose's result is axis perm[i] of its argument. Raises on a bad `perm`. */
void transpose_perm(const Attrs *attrs, int rank, int64_t perm[MAX_RANK]);

Shape shape_permuted(const Shape *shape, const int64_t *perm);
/* `to` already has the permuted shape. */
void transpose_into(const Tensor *to, const Tensor *from, const int64_t *perm);
