/* Moves an Expand after the element-wise Calls that use it, so that they work on the small tensor.
 * Exporters widen a padding mask to [queries, keys] first and compute on it afterwards. */
#include <string.h>

#include "ir/passes/pass.h"

enum { MAX_ARGS = 3 };

/* A constant that is true throughout, or false, is a scalar that was expanded and folded. */
static Expr *before_expanding(Rewriter *r, Expr *e)
{
    while (is_call(e, OP(Expand)) && type_is_static(&e->args[0]->type))
        e = e->args[0];
    if (!is_constant(e) || e->type.dtype != DT_BOOL || shape_count(&e->type.shape) < 2)
        return e;
    const Tensor *flags = weight_hold(e->weight, r->scratch);
    bool first = tensor_int(flags, 0);
    return memchr(flags->data, !first, tensor_bytes(flags)) ? e : ir_scalar(r->b, DT_BOOL, first);
}

static Expr *sink_expand(Rewriter *r, Expr *e)
{
    if (e->kind != EXPR_CALL || e->op->fusion != FUSE_ELEMENTWISE || (e->op->flags & OP_RANDOM) ||
        e->arg_count > MAX_ARGS || result_count(e) != 1 || !type_is_static(&e->type))
        return e;
    /* A slope may not be larger than the tensor that it applies to. */
    if (e->op == OP(PRelu))
        return e;
    Expr *args[MAX_ARGS] = {0};
    bool found = false;
    for (int i = 0; i < e->arg_count; i++) {
        args[i] = before_expanding(r, e->args[i]);
        found |= args[i] != e->args[i];
    }
    if (!found || shape_count(&e->type.shape) == 0)
        return e;
    return ir_broadcast_to(r->b, ir_call(r->b, e->op, e->attrs, args, e->arg_count, 1),
                           &e->type.shape);
}

const Pass pass_sink_expand = {"sink-expand", 2, .rewrite = sink_expand};
