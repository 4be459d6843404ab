/* Puts the outputs of several runs together, with the items in their own order. These raise. */
#pragma once

#include "runtime/model/model.h"

/* What one run gave. Its first `count` rows, of `rows`, are those items'. */
typedef struct {
    const int *places;
    int count, rows;
    NamedTensor *outputs;
} Share;

typedef VEC(Share) Shares;

Answer join_shares(Arena *arena, Shares shares, int output_count, int item_count);

void require_rows(const NamedTensor *output, int rows);
Tensor tensor_row(const Tensor *tensor, int64_t row); /* a view, without the first axis */
