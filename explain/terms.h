/* A number of a model as a weighted sum of terms whose Shapley values are known: those of a sum
 * are the sum of theirs. */
#pragma once

#include "explain/row_graph.h"

/* A tree ensemble, or a named value each of whose elements comes from one column. */
typedef struct {
    const Expr *value;
    const double *weights; /* for each of a row's elements */
} Term;

typedef struct {
    VEC(Term) terms;
    double constant;
} Terms;

/* Of that element of the graph's root. Raises, with the cause, if it is no such sum. */
Terms terms_of(const RowGraph *graph, int64_t element);
