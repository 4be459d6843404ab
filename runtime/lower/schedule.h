/* What lowering makes of a Function whose shapes are all known. */
#pragma once

#include "runtime/lower/lower.h"
#include "runtime/lower/step_info.h"
#include "runtime/passes/pipeline.h"

/* A run has these bases, then one for each argument, then one for each result. */
enum { BASE_ABSOLUTE, BASE_ACTIVATIONS, BASE_OVERLAY, BASE_FIRST_ARGUMENT };

typedef struct {
    Buffer *buffer; /* only until memory is planned; NULL for an omitted operand */
    int base;
    uintptr_t offset;
    size_t bytes;
} StepOperand;

struct Step {
    StepFunction function; /* NULL to evaluate `call` on its reference */
    const void *params;
    const Expr *call; /* for a reference the operands are its arguments, then its results */
    VEC(StepOperand) operands;
    StepOperand *results; /* of `call`, if this step finishes them */
    StepInfo info;
    Buffer *overwritable, *overwriter; /* see step_may_overwrite */
};

/* With every shape known: a flat list of steps over one block of memory. */
typedef struct {
    VEC(Step *) steps;
    size_t activation_bytes;
    int most_operands;
    bool time_varies; /* with the values, so that one run says little of the next */
} Schedule;

Schedule *lower_function(Builder *b, const PassOptions *options, Expr *function);
bool lower_can_fuse(const Expr *call);
StepInfo describe_call(const Expr *call, const char *kernel);
