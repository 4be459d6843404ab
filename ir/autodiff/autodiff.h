/* Reverse-mode differentiation of imported IR. */
#pragma once

#include "ir/graph/builder.h"

/* How a "no_gradient" error may end, for callers whose clients named neither. */
#define BETWEEN_WRT_AND_SEEDS ", and it lies between `wrt` and the seeds"

typedef enum {
    SEED_TENSOR, /* of the value's shape */
    SEED_INDEX,  /* 1 at an index along an axis: one for all rows, or one for each */
    SEED_ARGMAX, /* 1 at each row's largest element */
} SeedKind;

/* A zeroed one is the last. */
typedef struct {
    bool is_given;
    int64_t number;
} SeedAxis;

static inline int64_t seed_axis_number(SeedAxis axis)
{
    return axis.is_given ? axis.number : -1;
}

typedef struct {
    Expr *value;
    SeedKind kind;
    Expr *argument; /* the tensor, the int64 index or indices, or NULL */
    SeedAxis axis;
} SeededValue;

/* Fills gradients[i] with that of sum(seed * value) with respect to wrt[i], which may be any
 * float expression. Raises, naming the node, if an operator on the way has no gradient. */
void autodiff(Builder *b, const SeededValue *seeds, int seed_count, Expr *const *wrt, int wrt_count,
              Expr **gradients);
