/* Translates element-wise Calls into a Program. */
#pragma once

#include "ir/graph/op.h"
#include "runtime/kernels/rows/program.h"

typedef struct {
    Program program;
    const Expr *operands[PROGRAM_MAX_OPERANDS]; /* what its loads read, by number */
    int operand_count;
} Formula;

bool formula_takes(const Expr *call);

/* `calls` are in post order, and the last gives the output. `present`, which may be NULL, is the
 * value that the output holds beforehand. Returns false if they do not fit in a Program. */
bool formula_compile(Formula *formula, Expr *const *calls, int count, const Expr *present);

/* Whether a Call only clamps its first argument between known bounds. */
bool is_clamp(const Expr *call, float *low, float *high);
