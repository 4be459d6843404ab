/* Keeps track of the ONNX nodes behind each Call while a graph is rewritten. */
#pragma once

#include "ir/graph/walk.h"

/* What a rule put in the place of an expression. */
typedef struct {
    Expr *replaced, *root;
    uint64_t first_serial, end_serial; /* of the expressions that the rule made */
} Replacement;

typedef VEC(Replacement) Replacements; /* in the order they were made */

/* Gives each replacement in the walk the origins of the Calls that it made needless. Only the
 * finished graph tells those from the Calls that it merely reads, or that others still need. */
void origins_inherit(Arena *arena, Arena *scratch, const Walk *kept, Replacements replacements);
