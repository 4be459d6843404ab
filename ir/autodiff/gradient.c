/* The Gradient of a Call: a composite operator on the Call's arguments, its results and their
 * dys. Each is an operator of its own, made on the spot, so that it can wait for the same argument
 * values as the forward operator does. */
#include "ir/autodiff/gradient.h"

#include <limits.h>
#include <string.h>

#include "ir/graph/evaluate.h"
#include "ir/graph/rewrite.h"
#include "ir/graph/section.h"

typedef struct {
    Op op;
    /* Its Function arguments are taken from here, since passes may turn the ones in the graph
     * into forms that have no gradient. */
    const Expr *forward;
    bool *wanted; /* padded as a hook's arguments are */
} Gradient;

static const ArgSpec any_arguments[] = {{"values", VALUE_TYPES, ARG_OPTIONAL | ARG_VARIADIC}, {0}};

static bool is_function(const Expr *e)
{
    return e && e->kind == EXPR_FUNCTION;
}

static void infer_gradient(const Infer *call)
{
    const Gradient *gradient = call->op->data;
    Type *result = call->results;
    for (int i = 0; i < gradient->forward->arg_count; i++)
        if (gradient->wanted[i])
            *result++ = tensor_type(call->args[i]->dtype, call->args[i]->shape);
}

void vjp_through(const Backward *call, void (*expand)(const Expansion *call))
{
    Builder *b = call->b;
    ExprList params = {0}, actuals = {0};
    Expr **args = ARENA_NEW(b->arena, Expr *, op_padded_arg_count(call->op, call->arg_count));
    bool *wanted = ARENA_NEW(b->arena, bool, call->arg_count);
    for (int i = 0; i < call->arg_count; i++) {
        Expr *arg = args[i] = call->args[i];
        if (!arg || is_function(arg) || (is_constant(arg) && !call->wanted[i]))
            continue;
        if (arg->type.value && !call->wanted[i]) {
            args[i] = ir_constant(b, arg->type.value);
            continue;
        }
        args[i] = ir_var(b, "argument", &arg->type);
        wanted[params.count] = call->wanted[i];
        vec_push(b->arena, &params, args[i]);
        vec_push(b->arena, &actuals, arg);
    }

    Expr **results = ARENA_NEW(b->arena, Expr *, call->result_count);
    expand(
        &(Expansion){b, call->op, call->attrs, call->arg_count, args, call->result_count, results});
    if (!results[0])
        raise_coded(ERR_INVALID, "no_gradient", "%s has no gradient", call->op->name);

    bool *seeded = ARENA_NEW(b->arena, bool, call->result_count);
    for (int i = 0; i < call->result_count; i++)
        if ((seeded[i] = call->dy[i] != NULL))
            vec_push(b->arena, &actuals, call->dy[i]);
    Expr *forward = ir_function(b, params.items, params.count, results, call->result_count);
    Expr *dx = ir_inline(b, autodiff_function(b, forward, wanted, seeded, NULL), actuals.items);
    for (int i = 0, next = 0; i < call->arg_count; i++)
        if (call->wanted[i])
            call->dx[i] = ir_result(b, dx, next++);
}

void expansion_vjp(const Backward *call)
{
    vjp_through(call, call->op->expand);
}

/* What a rule gave, with exactly the argument's type. */
static Expr *conform(Builder *b, const Op *op, Expr *dx, const Type *type)
{
    if (!dx)
        return ir_full(b, type->dtype, &type->shape, 0);
    if (dx->type.dtype != type->dtype || !shape_compatible(&dx->type.shape, &type->shape))
        raise_error(ERR_INTERNAL, "the gradient of %s is %s %s for an argument that is %s %s",
                    op->name, dtype_name(dx->type.dtype), SHAPE_TEXT(&dx->type.shape),
                    dtype_name(type->dtype), SHAPE_TEXT(&type->shape));
    if (type_is_static(&dx->type))
        return dx;
    return CALL_WITH(b, Reshape, ATTRS(b, INT_ATTR("allowzero", 1)), dx,
                     ir_ints(b, type->shape.dims, type->shape.rank));
}

static void apply_rule(const Backward *call)
{
    (call->op->vjp ? call->op->vjp : expansion_vjp)(call);
}

/* Where dy is zero but for one section, as after the token that a classifier reads, the rule runs
 * on that section alone. False if it cannot. */
static bool apply_rule_to_section(const Backward *call)
{
    Builder *b = call->b;
    Section section;
    Expr *dy = call->result_count == 1 ? ir_without_zeros(b, call->dy[0], &section) : NULL;
    if (!dy)
        return false;
    const Expr forward = {EXPR_CALL, call->arg_count, (Expr **)call->args,
                          call->op,  call->attrs,     .type = call->results[0]->type};
    if (!keeps_sections_apart(&forward, section))
        return false;
    Expr **args = ARENA_NEW(b->arena, Expr *, op_padded_arg_count(call->op, call->arg_count));
    for (int i = 0; i < call->arg_count; i++)
        args[i] = ir_section(b, call->args[i], section_of_arg(&forward, i, section));
    Expr *result = ir_section(b, call->results[0], section);
    apply_rule(&(Backward){b, call->op, call->attrs, call->arg_count, args, 1, &result, &dy,
                           call->wanted, call->dx});
    for (int i = 0; i < call->arg_count; i++)
        if (call->dx[i])
            call->dx[i] = ir_among_zeros(b, call->dx[i], section_of_arg(&forward, i, section),
                                         &call->args[i]->type.shape);
    return true;
}

static void expand_gradient(const Expansion *call)
{
    Builder *b = call->b;
    const Gradient *gradient = call->op->data;
    const Expr *forward = gradient->forward;
    int arg_count = forward->arg_count, results = result_count(forward);
    int padded = op_padded_arg_count(forward->op, arg_count);

    Expr **args = ARENA_NEW(b->arena, Expr *, padded);
    for (int i = 0; i < arg_count; i++)
        args[i] = is_function(forward->args[i]) ? forward->args[i] : call->args[i];
    Expr **dy = ARENA_NEW(b->arena, Expr *, results);
    for (int i = arg_count + results; i < call->arg_count; i++)
        dy[i - arg_count - results] = call->args[i];
    Expr **dx = ARENA_NEW(b->arena, Expr *, padded);

    Backward backward = {b,
                         forward->op,
                         forward->attrs,
                         arg_count,
                         args,
                         results,
                         call->args + arg_count,
                         dy,
                         gradient->wanted,
                         dx};
    if (!apply_rule_to_section(&backward))
        apply_rule(&backward);
    Expr **result = call->results;
    for (int i = 0; i < arg_count; i++)
        if (gradient->wanted[i])
            *result++ = conform(b, forward->op, dx[i], &args[i]->type);
}

const Expr *gradient_forward(const Expr *call)
{
    const Gradient *gradient = call->op->expand == expand_gradient ? call->op->data : NULL;
    return gradient ? gradient->forward : NULL;
}

bool gradient_wants(const Expr *gradient, int arg)
{
    return ((const Gradient *)gradient->op->data)->wanted[arg];
}

/* The place of an omitted last argument is taken by a result. */
static unsigned given_shape_args(const Expr *call)
{
    unsigned given = 0;
    for (int i = 0; i < MIN(call->arg_count, (int)sizeof given * CHAR_BIT); i++)
        given |= ARG_BIT(i);
    return call->op->shape_args & given;
}

void ir_gradient(Builder *b, Expr *call, Expr *const *dy, const bool *wanted, Expr **dx)
{
    Gradient *gradient = ARENA_NEW(b->arena, Gradient, 1);
    gradient->forward = call;
    gradient->wanted = ARENA_NEW(b->arena, bool, op_padded_arg_count(call->op, call->arg_count));
    memcpy(gradient->wanted, wanted, (size_t)call->arg_count * sizeof(bool));
    gradient->op = (Op){
        .name = arena_printf(b->arena, "%s'", call->op->name),
        .domain = DOMAIN_INTERNAL,
        .args = any_arguments,
        .max_results = ANY_RESULT_COUNT,
        .shape_args = given_shape_args(call),
        .data = gradient,
        .infer = infer_gradient,
        .expand = expand_gradient,
    };

    int results = result_count(call), count = 0, wanted_count = 0;
    Expr **args = ARENA_NEW(b->arena, Expr *, call->arg_count + 2 * results);
    for (int i = 0; i < call->arg_count; i++) {
        args[count++] = is_function(call->args[i]) ? NULL : call->args[i];
        wanted_count += wanted[i];
    }
    for (int i = 0; i < results; i++)
        args[count++] = ir_result(b, call, i);
    for (int i = 0; i < results; i++)
        args[count++] = dy[i];
    Expr *all = ir_call(b, &gradient->op, NULL, args, count, wanted_count);
    for (int i = 0, next = 0; i < call->arg_count; i++)
        if (wanted[i])
            dx[i] = ir_result(b, all, next++);
}
