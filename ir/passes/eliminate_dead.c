/* A value that no result needs is never reached by a walk, so dead code can hide only behind
 * subgraphs: the branch that a constant condition rules out, and captures that need no passing. */
#include "ir/ops/control.h"
#include "ir/passes/pass.h"

static Expr *eliminate_dead(Rewriter *r, Expr *e)
{
    double condition;
    if (is_call(e, OP(If)) && is_known_scalar(e->args[0], &condition))
        return ir_inline(r->b, e->args[condition != 0 ? 1 : 2], e->args + IF_FIRST_VALUE);
    return is_control_flow(e) ? sink_captures(r->b, e) : e;
}

const Pass pass_eliminate_dead = {"eliminate-dead", 2, eliminate_dead};
