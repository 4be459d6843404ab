/* Ties a failed run's error, which is about one node, to the request. */
#pragma once

#include "ir/graph/module.h"

/* Adds to the message the inputs and dimensions that the sizes or indices at fault came from, if
 * they can be told. Never raises. */
void blame_failure(const Module *module, Expr *function, const Tensor *args, Arena *arena,
                   Error *err);
