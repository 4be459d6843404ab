/* Which elements of its arguments each element of a value is made from. */
#pragma once

#include "explain/row_graph.h"

typedef struct {
    int arg;
    int64_t from, to;
    /* The element `to` is the sum of slope times `from` over its links; or else this is NaN.
     * A constant factor or index has no link of its own. */
    double slope;
} Link;

typedef void (*LinkVisitor)(void *context, Link link);

/* Returns false, having visited none, if it cannot tell: then any may come from any. Raises. */
bool links_visit(const RowGraph *graph, const Expr *e, LinkVisitor visit, void *context);
