/* Operators that only choose and reorder elements, understood as strides into their argument.
 * All shapes here are static. */
#pragma once

#include "ir/graph/op.h"

typedef struct {
    Expr *base; /* the dense tensor that is read */
    Shape shape;
    int64_t offset, strides[MAX_RANK]; /* in elements; a stride may be zero or negative */
} StridedView;

StridedView view_whole(Expr *e);

/* Given a view of a Call's first argument, makes it a view of one of the Call's results. Returns
 * false, leaving it spoiled, if strides cannot express that result. */
bool view_apply(StridedView *view, const Expr *call, int result);

/* The reverse, from the result of a Transpose or of a reshaping Call to its argument. */
bool view_undo(StridedView *view, const Expr *call);

/* `e` as a view of the furthest tensor back that strides can reach. */
StridedView view_of(Expr *e);

void view_broadcast(StridedView *view, const Shape *shape);
void view_swap_last_axes(StridedView *view);

/* Whether the first `rank` axes run in row-major order through items of `item` elements. */
bool view_is_dense(const StridedView *view, int rank, int64_t item);
