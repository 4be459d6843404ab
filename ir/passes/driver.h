/* Runs a list of passes: decides which, records and verifies them, and enters subgraphs. */
#pragma once

#include "ir/passes/pass.h"

/* The pass at that place of a phase, or NULL past the end. */
typedef const Pass *Pipeline(PassPhase phase, size_t index);

Expr *pipeline_run(Pipeline *pipeline, PassContext *context, PassPhase phase, Expr *function);

/* Whether a pass of that name stands at `index` or later. */
bool pipeline_has(Pipeline *pipeline, PassPhase phase, size_t index, const char *name);

/* The Function for parameters of these types: composite operators expanded and Ifs decided
 * wherever the shapes now allow. It comes between the two phases, at every level. */
Expr *bind_shapes(PassContext *context, Expr *function, const Type *param_types);
