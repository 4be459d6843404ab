/* What a decoder works out from its lengths, said again in terms of its rows' positions. */
#pragma once

#include "ir/decoder/probe.h"

typedef struct {
    Expr *positions; /* [1, count] */
    Expr *count;     /* a scalar */
} Rows;

Rows rows_at(Builder *b, Expr *positions);

/* For a place that comes from lengths. NULL if it is none of: a constant, a size that goes with
 * the rows, their positions, or their part of a table. Raises. */
Expr *from_rows(Builder *b, Probes *p, int place, const Rows *rows);
