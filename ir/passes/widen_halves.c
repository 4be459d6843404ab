/* Computes 16-bit float models in float32, which the fast kernels take and in which a square does
 * not overflow at 256. A value is narrowed only where it leaves a Function, enters a subgraph or a
 * container, or is cast from another type by the file itself. */
#include "ir/autodiff/gradient.h"
#include "ir/passes/pass.h"

typedef struct {
    Map wide_of; /* from a narrowing Cast that this pass made to its argument */
} Widening;

static bool is_half(const Expr *e)
{
    return e && dtype_in(e->type.dtype, HALF_TYPES);
}

/* These stay narrow on narrow arguments, so that a table is not widened for one of its rows. */
static bool only_moves_data(const Op *op)
{
    return op->fusion == FUSE_VIEW || op->flags & OP_SHAPE_ONLY ||
           IS_ONE_OF(op, OP(Transpose), OP(Concat), OP(Split), OP(Slice), OP(Gather), OP(GatherND),
                     OP(GatherElements), OP(Expand), OP(Tile), OP(Pad), OP(Where),
                     OP(TensorScatter), OP(Cast));
}

static bool is_bound_to_its_types(const Expr *call)
{
    for (int i = 0; i < call->arg_count; i++)
        if (call->args[i] && !dtype_in(call->args[i]->type.dtype, TENSOR_TYPES))
            return true;
    for (int i = 0; i < result_count(call); i++)
        if (!dtype_in(result_type(call, i)->dtype, TENSOR_TYPES))
            return true;
    /* QuantizeLinear divides in its scale's type. */
    return call->op == OP(BitCast) || call->op == OP(QuantizeLinear);
}

static bool gains_from_widening(const Widening *widening, const Expr *call)
{
    bool has_half = false, follows_wide = false;
    for (int i = 0; i < call->arg_count; i++) {
        has_half |= is_half(call->args[i]);
        follows_wide |= is_half(call->args[i]) && map_get(&widening->wide_of, call->args[i]);
    }
    const Expr *forward = gradient_forward(call);
    return has_half && !is_bound_to_its_types(forward ? forward : call) &&
           (follows_wide || !only_moves_data(call->op));
}

static Expr *widen(Rewriter *r, Expr *e)
{
    Widening *widening = r->context;
    Builder *b = r->b;
    if (is_call(e, OP(Cast)) && is_half(e) && e->args[0]->type.is_own_weight)
        map_put(r->scratch, &widening->wide_of, e, e->args[0]); /* or small updates would be lost */
    if (e->kind != EXPR_CALL || !gains_from_widening(widening, e))
        return e;
    if (e->op == OP(Cast) && e->type.dtype == e->args[0]->type.dtype)
        return e->args[0];
    Expr **args = arena_copy(r->scratch, e->args, (size_t)e->arg_count, sizeof(Expr *));
    for (int i = 0; i < e->arg_count; i++) {
        if (!is_half(args[i]))
            continue;
        Expr *wide = map_get(&widening->wide_of, args[i]);
        args[i] = wide ? wide : ir_cast(b, args[i], DT_F32);
    }
    if (e->op == OP(Cast) && e->type.dtype == DT_F32)
        return args[0];
    Expr *call = ir_with_args(b, e, args);
    Expr **results = ARENA_NEW(r->scratch, Expr *, result_count(e));
    for (int i = 0; i < result_count(e); i++) {
        Expr *wide = ir_result(b, call, i);
        results[i] = ir_cast(b, wide, result_type(e, i)->dtype);
        if (results[i] != wide)
            map_put(r->scratch, &widening->wide_of, results[i], wide);
    }
    return result_count(e) == 1 ? results[0] : ir_tuple(b, results, result_count(e));
}

static Expr *widen_halves(PassContext *context, Expr *function)
{
    (void)function;
    return ir_rewrite(context->b, &context->walk, widen, &(Widening){0});
}

static bool has_halves(const Walk *walk)
{
    for (int i = 0; i < walk->order.count; i++)
        if (is_half(walk->order.items[i]))
            return true;
    return false;
}

const Pass pass_widen_halves = {"widen-halves", 2, .run = widen_halves, .is_needed = has_halves};
