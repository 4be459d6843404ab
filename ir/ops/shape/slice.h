/* A Slice with its bounds clamped and its axes spelled out. */
#pragma once

#include "ir/graph/expr.h"

typedef struct {
    Shape shape;             /* of the result */
    int64_t start[MAX_RANK]; /* on every axis */
    int64_t step[MAX_RANK];  /* 1 where the result has at most one element */
} SliceBox;

/* False if the Call's shape or bounds are not known. */
bool slice_of_call(const Expr *call, SliceBox *box);
