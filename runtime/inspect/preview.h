/* What will run for given shapes, worked out ahead of any run, for showing.
 *
 * A Function whose shapes depend on data is planned in parts, as a run reaches them. Here each part
 * and subgraph whose shapes can be told is optimised, and all are joined into one Function again.
 */
#pragma once

#include "runtime/plan/plan.h"

typedef struct {
    CacheEntry *entry; /* holds all that is made */
    const PassOptions *options;
    const char *stop_after; /* a pass, or NULL */
    bool wants_steps;

    PassRecords passes; /* of the shape phase, each summed over the parts */
    StepInfos steps;    /* a subgraph's come before those of its Call */
    size_t arena_bytes; /* of the part that needs most */
} Preview;

Expr *preview_function(Preview *preview, Expr *function, const Type *param_types); /* raises */
