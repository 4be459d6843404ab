/* Puts other values into an imported graph, however deep in its subgraphs they belong. */
#pragma once

#include "ir/overlay/weight_set.h"

/* As ir_substitute, but the keys may be weights inside subgraphs, which then capture their values.
 * A weight that stands for itself is only captured, so that it can have a gradient.
 *
 * Where there is a set, it fills `vars` with a Var for each tensor. Those replace the whole weights
 * that are not keys, and add low-rank terms to products. Raises. */
Expr *overlay_apply(Builder *b, const Module *module, Expr *root, const Map *replacements,
                    const WeightSet *set, Expr **vars);
