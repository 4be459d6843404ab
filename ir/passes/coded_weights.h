/* Which Calls only widen a weight of the file, so that folding need not work them out. */
#pragma once

#include "ir/graph/builder.h"

/* False if `e` is no such Call, or is too small for that to matter. */
bool coding_of_call(const Builder *b, const Expr *e, Coding *coding);
