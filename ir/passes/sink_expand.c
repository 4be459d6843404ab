/* Moves an Expand after the element-wise Calls that use it, so that they work on the small tensor.
 * Exporters widen a padding mask to [queries, keys] first and compute on it afterwards. */
#include "ir/passes/pass.h"

enum { MAX_ARGS = 3 };

static Expr *sink_expand(Rewriter *r, Expr *e)
{
    if (e->kind != EXPR_CALL || e->op->fusion != FUSE_ELEMENTWISE || (e->op->flags & OP_RANDOM) ||
        e->arg_count > MAX_ARGS || result_count(e) != 1 || !type_is_static(&e->type))
        return e;
    Expr *args[MAX_ARGS] = {0};
    bool found = false;
    for (int i = 0; i < e->arg_count; i++) {
        bool expands =
            is_call(e->args[i], OP(Expand)) && type_is_static(&e->args[i]->args[0]->type);
        args[i] = expands ? e->args[i]->args[0] : e->args[i];
        found |= expands;
    }
    if (!found || shape_count(&e->type.shape) == 0)
        return e;
    return ir_broadcast_to(r->b, ir_call(r->b, e->op, e->attrs, args, e->arg_count, 1),
                           &e->type.shape);
}

const Pass pass_sink_expand = {"sink-expand", 2, .rewrite = sink_expand};
