/* Makes the form of a forest that the tree kernel walks, once for all plans. */
#pragma once

#include "runtime/kernels/trees/flat_forest.h"

/* NULL if the forest tests for equality, or does not add up its votes. Raises. */
const FlatForest *flat_forest(const Forest *forest);
