/* Writes out the control flow whose course is known, so that the type rules see through it. */
#pragma once

#include "ir/graph/builder.h"

typedef struct {
    Expr *root;
    Expr *decisions; /* a Tuple of the conditions and trip counts that it relies on */
} Unrolled;

/* As ir_substitute. An If, Loop or Scan stays if its course depends on data, or is very long.
 * Where a Scan's trips are all alike the first stands for them all, so the result is only for
 * analysis, and not to be run. */
Unrolled ir_unroll(Builder *b, Expr *root, const Map *replacements);
