/* A value that no result needs is never reached by a walk, so dead code can hide only behind
 * subgraphs: the branch that a constant condition rules out, and captures that need no passing. */
#include "ir/ops/control/control.h"
#include "ir/passes/pass.h"

static Expr *eliminate_dead(Rewriter *r, Expr *e)
{
    Expr *taken = is_call(e, OP(If)) ? inline_taken_branch(r->b, e->args) : NULL;
    if (taken)
        return taken;
    return is_control_flow(e) ? sink_captures(r->b, e) : e;
}

const Pass pass_eliminate_dead = {"eliminate-dead", 2, eliminate_dead};
