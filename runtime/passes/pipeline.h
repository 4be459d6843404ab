/* The pipeline for CPUs: the passes of ir/passes/, and those here, which know the machine. */
#pragma once

#include "ir/passes/driver.h"

struct Target {
    /* Whether it can run an anchor with an epilogue, or an element-wise Call in one. */
    bool (*can_fuse)(const Expr *call);
    int threads; /* that it may give one run */
};

/* It changes a model's ports, so it is in neither list, and runs when a decoder is loaded. */
#define DECODER_PASS "cache-decoder"

Pipeline pass_at;

Expr *passes_run(PassContext *context, PassPhase phase, Expr *function);

/* The passes whose patterns a gradient would hide, by using the values inside them. */
Expr *passes_run_before_autodiff(PassContext *context, Expr *function);

/* They may bypass any other value, which would then lose its gradient. */
static inline bool survives_passes_before_autodiff(const Expr *e)
{
    return e->kind == EXPR_VAR || (is_constant(e) && shape_count(&e->type.shape) > 1);
}

/* Fails, with the known names, if the options name a pass that does not exist. */
bool passes_try_names(const PassOptions *options, Error *err);
bool pass_find(const char *name, PassPhase *phase); /* the last phase that has it */
