/* SGD and AdamW, with PyTorch's formulas, on an overlay that is not frozen. These raise. */
#pragma once

#include "ir/overlay/overlay.h"

typedef enum { OPTIMIZER_NONE, OPTIMIZER_SGD, OPTIMIZER_ADAMW } OptimizerKind;

typedef struct {
    OptimizerKind kind;
    double lr, weight_decay;
    double clip_norm; /* of all gradients together; 0 for none */
    double momentum, betas[2], eps;
} Optimizer;

Optimizer optimizer_defaults(OptimizerKind kind);
void optimizer_check(const Optimizer *optimizer);

/* Weights, and how far their training has come. */
typedef struct {
    Overlay *overlay;
    Optimizer optimizer;
    int64_t step;
    float *moments; /* each as long as the overlay's numbers */
} Learner;

size_t learner_moment_bytes(const Learner *learner);

/* Goes on with that optimizer. With none it is the last one, or else AdamW. */
Learner learner_copy(Arena *arena, const Learner *from, Optimizer optimizer);

/* With a float32 gradient for each of the overlay's tensors, which is first scaled. */
void learner_update(Learner *learner, const Tensor *gradients, double scale);
void learner_require_finite(const Learner *learner);
