/* Computes 16-bit float models in float32, which the fast kernels take. A value is narrowed only
 * where it leaves the model or the file itself casts it. */
#include "ir/passes/pass.h"

typedef struct {
    Map wide_of; /* from a narrowing Cast that this pass made to its argument */
} Widening;

static bool is_half(const Type *type)
{
    return dtype_in(type->dtype, HALF_TYPES);
}

static bool moves_data(const Op *op)
{
    const Op *const movers[] = {OP(Transpose), OP(Concat), OP(Split), OP(Slice), OP(Gather),
                                OP(Expand),    OP(Tile),   OP(Pad),   OP(Where), OP(BiasAdd)};
    for (size_t i = 0; i < COUNT_OF(movers); i++)
        if (op == movers[i])
            return true;
    return op->fusion == FUSE_VIEW && op != OP(ZipMap);
}

static bool gains_from_widening(const Widening *widening, const Expr *call)
{
    bool has_half = false, follows_wide = false;
    for (int i = 0; i < call->arg_count; i++) {
        const Expr *arg = call->args[i];
        if (arg && !dtype_in(arg->type.dtype, TENSOR_TYPES))
            return false;
        has_half |= arg && is_half(&arg->type);
        follows_wide |= arg && map_get(&widening->wide_of, arg);
    }
    const Op *op = call->op;
    if (!has_half || !op->eval)
        return false;
    if (moves_data(op))
        return follows_wide;
    return op->precision != EVAL_NATIVE || (op->fusion != FUSE_OPAQUE && op->attrs == NULL);
}

static Expr *widen(Rewriter *r, Expr *e)
{
    Widening *widening = r->context;
    Builder *b = r->b;
    if (e->kind != EXPR_CALL || !gains_from_widening(widening, e))
        return e;
    Expr **args = arena_copy(r->scratch, e->args, (size_t)e->arg_count, sizeof(Expr *));
    for (int i = 0; i < e->arg_count; i++) {
        Expr *wide = args[i] ? map_get(&widening->wide_of, args[i]) : NULL;
        if (args[i] && is_half(&args[i]->type))
            args[i] = wide ? wide : ir_cast(b, args[i], DT_F32);
    }
    Expr *call = ir_with_args(b, e, args);
    Expr **results = ARENA_NEW(r->scratch, Expr *, result_count(e));
    for (int i = 0; i < result_count(e); i++) {
        Expr *wide = ir_result(b, call, i);
        DType dtype = result_type(e, i)->dtype;
        results[i] = wide->type.dtype == DT_F32 ? ir_cast(b, wide, dtype) : wide;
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

const Pass pass_widen_halves = {"widen-halves", 2, .run = widen_halves};
