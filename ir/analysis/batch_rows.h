/* Follows the rows of a batch through a graph, to see whether each stays by itself.
 *
 * The graph is typed for a batch whose size is a large prime, so the axis that holds the rows is
 * the one whose length is a multiple of it, wherever it has moved and whatever it was merged with.
 */
#pragma once

#include "ir/analysis/unroll.h"

typedef struct {
    int output; /* the first that cannot be split, or -1 if the fault is not one output's */
    const char *reason;
} RowsFault;

/* The root is a Tuple of the outputs, whose composites are expanded. The Vars that it needs have
 * `rows`, a prime, as their first dimension. The reason is NULL if row i of each output comes from
 * row i of the inputs alone. Raises. */
RowsFault rows_find_fault(Builder *b, Unrolled graph, int64_t rows);
