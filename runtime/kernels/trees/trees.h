/* Scores rows with a flat forest. Several walks go down together, without a branch that depends
 * on data: over rows where there are enough of them, and otherwise over trees. */
#pragma once

#include "runtime/kernels/trees/flat_forest.h"

size_t trees_scratch_bytes(const FlatForest *flat, size_t rows);

/* Sets totals[row][target] to the sum of the trees' votes, added in the trees' order. */
void trees_sum(const FlatForest *flat, const float *x, size_t rows, size_t width, double *totals,
               void *scratch);
