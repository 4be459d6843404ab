/* Checks the IR that a pass has left. */
#pragma once

#include "ir/graph/expr.h"

/* Raises ERR_INTERNAL unless the Function is closed and well formed, and every type in it agrees
 * with its operator's rule. */
void ir_verify(Arena *scratch, Expr *function);
