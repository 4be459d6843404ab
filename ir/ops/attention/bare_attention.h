/* Some operators of com.microsoft project, add a bias or rotate before they attend. */
#pragma once

#include "ir/graph/builder.h"

/* The same results with that work spelled out before a Call that only attends, to a past that
 * only grows; or else the Call itself. Its past has a static shape but for its length. `positions`
 * is [batch, rows]. Raises. */
Expr *attention_bared(Builder *b, Expr *call, Expr *positions);
