/* Gives each set that a forest tests a bit in a column of the flat form. */
#pragma once

#include "runtime/kernels/trees/flat_forest.h"

/* Fills flat->sets, and for each TEST_MEMBER branch its bit, counted from column 0. Returns the
 * first column after theirs, or 0 if the tables would cost more than the walks. */
size_t flatten_sets(Arena *arena, Arena *scratch, const Forest *forest, FlatForest *flat,
                    uint32_t *bits);
