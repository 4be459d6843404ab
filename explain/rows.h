/* What the methods for rows share. All of it raises. */
#pragma once

#include "explain/row_graph.h"
#include "task/table.h"

typedef struct {
    const Question *question;
    const Run *run;
    const RowGraph *graph; /* its root is what is explained */
    const char *name;      /* of that; NULL for trees, where it may have none */
    int64_t width;         /* its numbers for each row */
    int count, column_count;
    const int64_t *elements; /* for each row, which of those numbers */
    RowExplanation *found;
    double *attributions; /* [row][column], zeroed */
} RowsAsked;

/* Those values for each row of the question's background, or of a table that stands for it. */
const NamedTensor *background_values(const RowsAsked *asked, const Table *table, Names names,
                                     const char *what);
/* The same for the rows that are explained. */
const NamedTensor *row_values(const RowsAsked *asked, Names names);

/* These fill the attributions, the base values and the deltas. */
void rows_shapley(const RowsAsked *asked);
void rows_integrate(const RowsAsked *asked);
