/* Recipes for expressions, which are the same in every variant that builds them alike. */
#pragma once

#include "ir/graph/expr.h"

/* Of a known value. */
Recipe recipe_of_value(const Expr *e);
/* Of what a Call or a TupleGetItem does. The caller adds those of its arguments. */
Recipe recipe_of_operation(const Expr *e);
