/* Gradients of one run of a model, and of the runs on a session's tape. */
#pragma once

#include "runtime/session/backward.h"
#include "server/service/infer.h"

typedef struct {
    InferCall *infer; /* the gradients come in its answer */
    VEC(Seed) seeds;

    bool is_integrated; /* the rest is for that */
    int64_t steps;
    const Tensor **baselines; /* by place in `wrt`; NULL for zeros */
    double convergence_delta; /* filled */
} GradientCall;

enum { DEFAULT_INTEGRATION_STEPS = 32 };

/* Call it once the inputs are in. With NULL items it is every float input that was given. */
void gradients_choose_wrt(GradientCall *call, Names wrt);
/* Where the baseline of a value in `wrt` goes. */
const Tensor **gradients_baseline(GradientCall *call, const char *name);
/* In place of job_continue. */
void gradients_submit(GradientCall *call, Continuation answer, void *context);

typedef struct {
    Visit *visit;
    BackwardPass pass; /* set its source, arrays and optimizer first; the rest is filled */
    VEC(SlotSeed) seeds;
    VEC(WeightGradients) weights;
} BackwardCall;

void backward_add_seed(BackwardCall *call, SlotAddress slot, Operand value);
void backward_want_weights(BackwardCall *call, const char *model, Names weights);
/* In place of job_continue, within visit_enter. Each recorded call runs in its own model's queue,
 * but only the first can be refused there. */
void backward_submit(BackwardCall *call, Continuation answer, void *context);
