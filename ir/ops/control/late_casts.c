/* A cast to a narrower float cannot move in front of a loop that is differentiated: the sum over
 * the trips would pass through the narrow type. It moves the other way, behind the picks, so that
 * a trip still costs only what it picks. */
#include "ir/graph/rewrite.h"
#include "ir/ops/control/control.h"
#include "ir/ops/control/picks.h"

bool is_narrowing(const Expr *e)
{
    for (; is_call(e, OP(Cast)); e = e->args[0]) {
        DType from = e->args[0]->type.dtype, to = e->type.dtype;
        if (!dtype_in(from, FLOAT_TYPES) || !dtype_in(to, FLOAT_TYPES))
            return false;
        if (to != from && dtype_size(to) <= dtype_size(from))
            return true;
    }
    return false;
}

static Expr **copy_of_args(Builder *b, const Expr *e)
{
    return arena_copy(b->arena, e->args, (size_t)e->arg_count, sizeof(Expr *));
}

/* The Function takes what the Cast does in place of its result. */
static Expr *with_cast_inside(Builder *b, Expr *function, int place_from_end, const Expr *cast)
{
    int count = function_param_count(function), place = count - place_from_end;
    Expr **parts = copy_of_args(b, function), **values = copy_of_args(b, function);
    Type type = type_without_shape(b->arena, &cast->args[0]->type);
    parts[place] = ir_var(b, parts[place]->name, &type);
    values[place] = ir_with_args(b, cast, &parts[place]);
    parts[count] = ir_inline(b, function, values);
    return ir_with_args(b, function, parts);
}

static Expr *delay_into_functions(Builder *b, Expr *call)
{
    Expr **args = copy_of_args(b, call), **end = args + call->arg_count;
    bool changed = false;
    for (int i = 0; i < call->arg_count; i++) {
        if (!args[i] || args[i]->kind != EXPR_FUNCTION)
            continue;
        for (int k = 1; k <= capture_count(call->attrs); k++) {
            end[-k] = call->args[call->arg_count - k];
            for (; is_narrowing(end[-k]); end[-k] = end[-k]->args[0])
                args[i] = with_cast_inside(b, args[i], k, end[-k]);
        }
        args[i] = delay_narrowing(b, args[i]);
        changed |= args[i] != call->args[i];
    }
    return changed ? ir_with_args(b, call, args) : call;
}

static Expr *delay(Rewriter *r, Expr *e)
{
    if (is_control_flow(e))
        return delay_into_functions(r->b, e);
    if (e->kind != EXPR_CALL)
        return e;
    bool measures = IS_ONE_OF(e->op, OP(Shape), OP(Size));
    bool copies = is_pick(e) || e->op->fusion == FUSE_VIEW || e->op == OP(Transpose);
    if (!(measures || copies) || !is_narrowing(e->args[0]))
        return e;
    Expr **args = copy_of_args(r->b, e), *cast = args[0];
    args[0] = cast->args[0];
    Expr *wide = delay(r, ir_with_args(r->b, e, args));
    return measures ? wide : ir_with_args(r->b, cast, &wide);
}

Expr *delay_narrowing(Builder *b, Expr *function)
{
    Arena *scratch = arena_child(b->arena);
    Walk walk = ir_walk(scratch, function, 0);
    Expr *delayed = ir_rewrite(b, &walk, delay, NULL);
    arena_free(scratch);
    return delayed;
}
