/* Reverse-mode differentiation of imported IR. */
#pragma once

#include "ir/graph/builder.h"

typedef enum {
    SEED_TENSOR, /* of the value's shape */
    SEED_INDEX,  /* 1 at an index on the last axis, in every row */
    SEED_ARGMAX, /* 1 at each row's largest element */
} SeedKind;

typedef struct {
    Expr *value;
    SeedKind kind;
    Expr *argument; /* the tensor, an int64 scalar, or NULL */
} SeededValue;

/* Fills gradients[i] with that of sum(seed * value) with respect to wrt[i], which may be any
 * float expression. Raises, naming the node, if an operator on the way has no gradient. */
void autodiff(Builder *b, const SeededValue *seeds, int seed_count, Expr *const *wrt, int wrt_count,
              Expr **gradients);
