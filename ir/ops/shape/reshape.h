/* What an operator needs that gives its first argument's elements under another shape. */
#pragma once

#include "ir/graph/op.h"

void view_vjp(const Backward *call);

#define VIEW .precision = EVAL_NATIVE, .fusion = FUSE_VIEW, .eval = eval_copy_first, .vjp = view_vjp
