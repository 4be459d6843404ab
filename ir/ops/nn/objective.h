/* The losses that training and gradients append to a graph. Each is a mean. These raise. */
#pragma once

#include "ir/graph/builder.h"

typedef enum { LOSS_NONE, LOSS_CROSS_ENTROPY, LOSS_MSE, LOSS_VALUE } LossKind;

#define BAD_TARGETS "bad_targets" /* the code of an error that is the labels' or the targets' */

enum { SKIPPED_LABEL = -100 };
/* Fills up the shorter ones among lists of labels. */
#define NO_LABEL INT64_MIN

/* INT64 labels or FP32 targets. LOSS_VALUE has none. */
static inline DType loss_target_type(LossKind kind)
{
    return kind == LOSS_CROSS_ENTROPY ? DT_I64 : DT_F32;
}

typedef struct {
    Expr *mean, *terms; /* scalars: the loss, and of how many numbers it is the mean */
} Objective;

Objective ir_objective(Builder *b, LossKind kind, Expr *value, Expr *targets);
