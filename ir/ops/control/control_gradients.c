/* The gradient rules of If, Loop and Scan. */
#include <string.h>

#include "ir/autodiff/gradient.h"
#include "ir/ops/control/loop_gradient.h"
#include "ir/ops/control/picks.h"
#include "ir/ops/shared/gradient_rules.h"

/* What is asked of a Call of control flow. A wanted capture that has positions gets a sparse
 * gradient: its dx is the terms. */
typedef struct {
    Backward call;
    Expr **positions, **places; /* for each argument */
} Asked;

static Asked asked_of(const Backward *call)
{
    return (Asked){*call, ARENA_NEW(call->b->arena, Expr *, call->arg_count),
                   ARENA_NEW(call->b->arena, Expr *, call->arg_count)};
}

static void if_gradient(const Asked *asked);
static void loop_gradient(const Asked *asked);

/* A parameter that is only picked from. */
typedef struct {
    Expr *positions;
    VEC(SparseGradient) parts;
} Picked;

typedef struct {
    Interceptor interceptor;
    Builder *b;
    Map picked; /* by parameter */
} PickCollector;

static bool collect_picks(Interceptor *interceptor, Expr *e, Expr *const *dy, const bool *wanted,
                          Expr **dx)
{
    const PickCollector *collector = (PickCollector *)interceptor;
    Builder *b = collector->b;
    if (!is_pick(e) && !is_control_flow(e))
        return false;
    Expr **results = ARENA_NEW(b->arena, Expr *, result_count(e));
    Asked asked = asked_of(&(Backward){b, e->op, e->attrs, e->arg_count, e->args, result_count(e),
                                       results, dy, wanted, dx});
    Picked **picked = ARENA_NEW(b->arena, Picked *, e->arg_count);
    bool has_picked = false;
    for (int i = 0; i < e->arg_count; i++)
        if (wanted[i] && (picked[i] = map_get(&collector->picked, beneath_views(e->args[i])))) {
            asked.positions[i] = view_positions(b, e->args[i], picked[i]->positions);
            has_picked = true;
        }
    if (!has_picked)
        return false;
    if (picked[0]) { /* of control flow, only captures are picked from */
        vec_push(b->arena, &picked[0]->parts, pick_gradient(b, e, dy[0], asked.positions[0]));
        return true;
    }
    for (int i = 0; i < result_count(e); i++)
        results[i] = ir_result(b, e, i);
    (e->op == OP(If) ? if_gradient : loop_gradient)(&asked);
    for (int i = 0; i < e->arg_count; i++)
        if (picked[i]) {
            vec_push(b->arena, &picked[i]->parts, (SparseGradient){dx[i], asked.places[i]});
            dx[i] = NULL;
        }
    return true;
}

static void push_given(Builder *b, ExprList *list, Expr *const *values, int count)
{
    for (int i = 0; i < count; i++)
        if (values[i])
            vec_push(b->arena, list, values[i]);
}

/* As autodiff_function, with the positions of each sparse gradient as a further parameter, and its
 * places as a further result. */
static Expr *backward_of(const Asked *asked, Expr *function, const bool *wanted, const bool *seeded)
{
    /* A Function's composites are expanded when it is called, so only if it ever is. */
    Builder *b = asked->call.b;
    bool expands = b->expands;
    b->expands = false;
    PickCollector collector = {{collect_picks}, b};
    int count = function_param_count(function);
    for (int i = count - capture_count(asked->call.attrs); i < count; i++) {
        if (!asked->positions[asked->call.arg_count - count + i])
            continue;
        Type type = tensor_type(DT_I64, UNKNOWN_SHAPE);
        Picked *picked = ARENA_NEW(b->arena, Picked, 1);
        picked->positions = ir_var(b, "positions", &type);
        map_put(b->arena, &collector.picked, function->args[i], picked);
    }
    Expr *dense = autodiff_function(b, function, wanted, seeded, &collector.interceptor);

    ExprList params = {0}, results = {0}, places = {0};
    for (int i = 0; i < function_param_count(dense); i++)
        vec_push(b->arena, &params, dense->args[i]);
    for (int i = 0; i < count; i++) {
        const Picked *picked = map_get(&collector.picked, function->args[i]);
        if (wanted[i] && !picked)
            vec_push(b->arena, &results, function_result(dense, results.count));
        if (!picked)
            continue;
        SparseGradient sum =
            sparse_join(b, picked->parts.items, picked->parts.count, function->args[i]->type.dtype);
        vec_push(b->arena, &results, sum.terms);
        vec_push(b->arena, &places, sum.places);
        vec_push(b->arena, &params, picked->positions);
    }
    push_given(b, &results, places.items, places.count);
    b->expands = expands;
    return ir_function(b, params.items, params.count, results.items, results.count);
}

static ExprList copy_of_args(const Backward *call)
{
    ExprList args = {0};
    for (int i = 0; i < call->arg_count; i++)
        vec_push(call->b->arena, &args, call->args[i]);
    return args;
}

/* From a Call whose results are as backward_of's. `wanted` starts at argument `first`. */
static void take_gradients(const Asked *asked, Expr *all, const bool *wanted, int first)
{
    const Backward *call = &asked->call;
    int next = 0;
    for (int i = first; i < call->arg_count; i++)
        if (wanted[i - first]) {
            call->dx[i] = call->wanted[i] ? ir_result(call->b, all, next) : NULL;
            next++;
        }
    for (int i = first; i < call->arg_count; i++)
        if (asked->positions[i])
            asked->places[i] = ir_result(call->b, all, next++);
}

/* An If of the branches' gradients, each of which runs its branch again. */
static void if_gradient(const Asked *asked)
{
    const Backward *call = &asked->call;
    Builder *b = call->b;
    ExprList args = copy_of_args(call);
    push_given(b, &args, call->dy, call->result_count);
    push_given(b, &args, asked->positions, call->arg_count);
    bool *seeded = ARENA_NEW(b->arena, bool, call->result_count);
    for (int i = 0; i < call->result_count; i++)
        seeded[i] = call->dy[i] != NULL;
    double condition;
    bool decided = is_known_scalar(call->args[0], &condition);
    const bool *wanted = call->wanted + IF_FIRST_VALUE;
    args.items[1] =
        backward_of(asked, call->args[decided && condition == 0 ? 2 : 1], wanted, seeded);
    args.items[2] = decided ? args.items[1] : backward_of(asked, call->args[2], wanted, seeded);

    Expr *all = ir_call(b, OP(If), ATTRS(b, INT_ATTR("captures", args.count - IF_FIRST_VALUE)),
                        args.items, args.count, function_result_count(args.items[1]));
    take_gradients(asked, all, wanted, IF_FIRST_VALUE);
}

void if_vjp(const Backward *call)
{
    Asked asked = asked_of(call);
    if_gradient(&asked);
}

/* By the body's parameters: the wanted values, and the states that come to depend on them. */
static bool *varying_params(const Backward *call, const LoopLayout *at, Expr *body)
{
    bool *varies = ARENA_NEW(call->b->arena, bool, at->first_param + at->values);
    memcpy(varies + at->first_param, call->wanted + at->first_value,
           (size_t)at->values * sizeof(bool));
    autodiff_spread(call->b->arena, body, varies, at->first_param, at->first_result, at->states);
    for (int i = 0; i < at->states; i++) {
        DType dtype = call->args[at->first_value + i]->type.dtype;
        if (varies[at->first_param + i] && !dtype_in(dtype, FLOAT_TYPES))
            raise_coded(ERR_INVALID, "no_gradient", "%s has no gradient through a carried %s",
                        call->op->name, dtype_name(dtype));
    }
    return varies;
}

static void loop_gradient(const Asked *asked)
{
    const Backward *call = &asked->call;
    Builder *b = call->b;
    LoopLayout at = loop_layout(call->op, call->attrs, call->arg_count);
    Expr *body = call->args[at.first_value - 1];
    const bool *varies = varying_params(call, &at, body);

    ExprList args = copy_of_args(call);
    vec_push(b->arena, &args, NULL);
    bool *seeded = ARENA_NEW(b->arena, bool, at.first_result + call->result_count);
    int64_t *dtypes = ARENA_NEW(b->arena, int64_t, call->result_count);
    for (int i = 0; i < call->result_count; i++) {
        dtypes[i] = call->results[i]->type.dtype;
        if (i < at.states ? !varies[at.first_param + i] : !call->dy[i])
            continue;
        seeded[at.first_result + i] = true;
        vec_push(b->arena, &args, call->dy[i] ? call->dy[i] : ir_zeros_like(b, call->results[i]));
    }
    push_given(b, &args, asked->positions, call->arg_count);
    Expr *backward = args.items[call->arg_count] = backward_of(asked, body, varies, seeded);

    VEC(int64_t) wanted = {0}, sparse = {0};
    for (int i = 0; i < at.values; i++) {
        if (asked->positions[at.first_value + i])
            vec_push(b->arena, &sparse, wanted.count);
        if (varies[at.first_param + i])
            vec_push(b->arena, &wanted, i);
    }
    const Attrs *attrs = ATTRS_WITH(b, call->attrs, STRING_ATTR("of", call->op->name),
                                    INT_ATTR("arg_count", call->arg_count),
                                    INTS_ATTR("result_types", dtypes, call->result_count),
                                    INTS_ATTR("wanted", wanted.items, wanted.count),
                                    INTS_ATTR("sparse", sparse.items, sparse.count));
    Expr *all = ir_call(b, OP(LoopGradient), attrs, args.items, args.count,
                        function_result_count(backward));
    take_gradients(asked, all, varies + at.first_param, at.first_value);
}

static void sparse_loop_gradient(void *context)
{
    const Backward *call = context;
    Builder *b = call->b;
    Asked asked = asked_of(call);
    const bool *picked = only_picked(b->arena, call->attrs, call->args, call->arg_count);
    for (int i = 0; i < call->arg_count; i++)
        if (call->wanted[i] && picked[i])
            asked.positions[i] = ir_positions(b, &call->args[i]->type.shape);
    loop_gradient(&asked);
    for (int i = 0; i < call->arg_count; i++) {
        if (!asked.positions[i])
            continue;
        const Type *type = &call->args[i]->type;
        call->dx[i] = ir_cast(b, ir_sum_by_position(b, call->dx[i], asked.places[i], &type->shape),
                              type->dtype);
    }
}

static void expand_for_gradient(const Expansion *call)
{
    Expr *hoisted = hoist_for_gradient(call);
    for (int i = 0; hoisted && i < call->result_count; i++)
        call->results[i] = ir_result(call->b, hoisted, i);
}

void iteration_vjp(const Backward *call)
{
    Builder before = *call->b;
    if (hoist_for_gradient(&(Expansion){call->b, call->op, call->attrs, call->arg_count, call->args,
                                        call->result_count})) {
        /* The new loop's Gradient may wait for its shapes, so the loop must outlive the drafts. */
        call->b->expr_arena = call->b->arena;
        vjp_through(call, expand_for_gradient);
        *call->b = before;
        return;
    }
    Error err;
    if (attempt(sparse_loop_gradient, (void *)call, &err))
        return;
    if (err.kind != ERR_INVALID)
        raise_again(&err);
    /* Dense gradients of the bodies within wait for their shapes, which may rule out a branch that
     * has no gradient. */
    *call->b = before;
    Asked asked = asked_of(call);
    loop_gradient(&asked);
}
