/* A body that casts, transposes or reshapes a captured value, only to pick from it, would copy all
 * of it in every trip. That work moves in front of the loop. */
#include "ir/graph/rewrite.h"
#include "ir/ops/control/control.h"
#include "ir/ops/control/picks.h"

typedef struct {
    Builder b;
    const Expansion *call;
    Arena *scratch;
    bool for_gradient;
    Walk walk;    /* of the body */
    Expr **outer; /* by place: the same value outside the loop, or NULL */
    Expr *result;
} Hoisting;

/* Once its shapes fit. A loop of no trips must not begin to fail. */
static bool cannot_fail(const Expr *call)
{
    return dtype_in(call->type.dtype, NUMBER_TYPES) &&
           (call->op->fusion == FUSE_VIEW || call->op == OP(Transpose) ||
            (call->op == OP(Cast) && call->args[0]->type.dtype != DT_STRING));
}

/* Integers are followed too, since a Reshape may need their values. */
static Expr *outside(Hoisting *h, const Expr *e, const int *places)
{
    if (e->kind != EXPR_CALL || !(cannot_fail(e) || e->type.dtype == DT_I64) ||
        (h->for_gradient && is_narrowing(e)))
        return NULL;
    Expr **args = ARENA_NEW(h->scratch, Expr *, e->arg_count);
    for (int k = 0; k < e->arg_count; k++)
        if (places[k] >= 0 && !(args[k] = h->outer[places[k]]))
            return NULL;
    Expr *outer = ir_with_args(&h->b, e, args);
    if (outer->type.value)
        return ir_constant(&h->b, outer->type.value);
    for (int k = 0; k < e->arg_count; k++)
        if (args[k] && is_shape_arg(e->op, k) && !args[k]->type.value)
            return NULL;
    return cannot_fail(e) && (e->op == OP(Cast) || type_is_static(&args[0]->type)) ? outer : NULL;
}

static void hoist(void *context)
{
    Hoisting *h = context;
    Builder *b = &h->b;
    const Expansion *call = h->call;
    int body_at = (call->op == OP(Loop) ? LOOP_FIRST_VALUE : SCAN_FIRST_VALUE) - 1;
    Expr *given = call->args[body_at], *body = h->for_gradient ? delay_narrowing(b, given) : given;
    int captures = capture_count(call->attrs), param_count = function_param_count(body);
    h->walk = ir_walk(h->scratch, body, 0);
    h->outer = ARENA_NEW(h->scratch, Expr *, h->walk.order.count);
    for (int i = 1; i <= captures; i++)
        h->outer[walk_place(&h->walk, body->args[param_count - i])] =
            call->args[call->arg_count - i];

    ExprList args = {0}, parts = {0};
    for (int i = 0; i < call->arg_count; i++)
        vec_push(h->scratch, &args, call->args[i]);
    for (int i = 0; i < param_count; i++)
        vec_push(h->scratch, &parts, body->args[i]);
    Map new_params = {0};
    for (int i = 0; i < h->walk.order.count; i++) {
        Expr *e = h->walk.order.items[i];
        const int *places = h->walk.arg_places.items[i];
        if (e->kind != EXPR_VAR)
            h->outer[i] = is_constant(e) ? e : outside(h, e, places);
        for (int k = 0; k < (is_control_flow(e) ? e->arg_count : is_pick(e)); k++) {
            Expr *arg = e->args[k], *outer = arg ? h->outer[places[k]] : NULL;
            if (!outer || arg->kind != EXPR_CALL || is_constant(outer) || map_get(&new_params, arg))
                continue;
            Type type = type_without_shape(b->arena, &arg->type);
            vec_push(h->scratch, &args, outer);
            vec_push(h->scratch, &parts, ir_var(b, arg->name, &type));
            map_put(h->scratch, &new_params, arg, parts.items[parts.count - 1]);
        }
    }
    if (!new_params.count && body == given)
        return;
    Expr *results = ir_substitute(b, function_body(body), &new_params);
    args.items[body_at] = ir_function(b, parts.items, parts.count, &results, 1);
    const Attrs *attrs =
        ATTRS_WITH(b, call->attrs, INT_ATTR("captures", captures + (int)new_params.count));
    h->result =
        sink_captures(b, ir_call(b, call->op, attrs, args.items, args.count, call->result_count));
}

static Expr *hoisted(const Expansion *call, bool for_gradient)
{
    Hoisting h = {*call->b, call, arena_child(call->b->arena), for_gradient};
    h.b.expands = false; /* the body is bound when it is called */
    Error err;
    /* What does not fit is no fault until a trip is made. */
    if (!attempt(hoist, &h, &err) && err.kind != ERR_INVALID && err.kind != ERR_TOO_LARGE)
        raise_again(&err);
    arena_free(h.scratch);
    return h.result;
}

Expr *hoist_from_loop(const Expansion *call)
{
    return hoisted(call, false);
}

Expr *hoist_for_gradient(const Expansion *call)
{
    return hoisted(call, true);
}
