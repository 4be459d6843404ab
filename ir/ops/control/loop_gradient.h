/* LoopGradient(the Loop's or Scan's arguments..., backward body, dys..., positions...) gives the
 * gradient of each value in `wanted`. The dys are those of the wanted states, and then of some
 * stacked results. The results that `sparse` lists are terms (picks.h): each has its value's
 * positions among the last arguments, and its places among the last results. The backward body
 * has the same parameters after the forward body's, and the same results. */
#pragma once

#include "ir/ops/control/control.h"

/* Where a loop's values (states, then scanned, then captured) lie. */
typedef struct {
    const Op *op;
    int first_value, first_param, first_result; /* in the Call, and in its body */
    int values, states, scanned;
} LoopLayout;

static inline LoopLayout loop_layout(const Op *op, const Attrs *attrs, int arg_count)
{
    LoopLayout at = op == OP(Loop) ? (LoopLayout){op, LOOP_FIRST_VALUE, 2, 1}
                                   : (LoopLayout){op, SCAN_FIRST_VALUE, 0, 0};
    at.values = arg_count - at.first_value;
    at.scanned = scan_input_count(attrs);
    at.states = count_carried(op, attrs, arg_count);
    return at;
}
