#include "ir/graph/verify.h"

#include "ir/graph/evaluate.h"
#include "ir/graph/walk.h"

static void check(bool holds, const Expr *e, const char *fault)
{
    if (!holds)
        raise_error(ERR_INTERNAL, "malformed IR: %s '%s' %s",
                    e->kind == EXPR_CALL ? e->op->name : expr_kind_name(e->kind),
                    e->name ? e->name : "", fault);
}

static void verify_call(Arena *scratch, const Expr *call)
{
    check(call->op->eval || call->op->expand, call, "can be neither evaluated nor expanded");
    check(!call->arg_count || call->args[call->arg_count - 1], call, "ends in an omitted argument");
    check(!call->attrs || call->attrs->op == call->op, call, "has unchecked attributes");
    const Type **args =
        ARENA_NEW(scratch, const Type *, op_padded_arg_count(call->op, call->arg_count));
    for (int i = 0; i < call->arg_count; i++)
        args[i] = call->args[i] ? &call->args[i]->type : NULL;
    int count = result_count(call);
    Type *results = ARENA_NEW(scratch, Type, count);
    op_infer(&(Infer){scratch, call->op, call->attrs, call->arg_count, args, count, results});
    for (int i = 0; i < count; i++) {
        check(type_matches(&results[i], result_type(call, i)), call,
              "disagrees with its type rule");
        check(dtype_in(results[i].dtype, VALUE_TYPES), call, "has no element type");
        check(!dtype_in(results[i].dtype, CONTAINER_TYPES) || results[i].fields, call,
              "has no item type");
    }
}

static void verify_expr(Arena *scratch, const Expr *e)
{
    const Tensor *value = e->type.value;
    check(!value || (value->dtype == e->type.dtype && shape_equal(&value->shape, &e->type.shape)),
          e, "carries a value of another type");
    if (e->kind == EXPR_CALL)
        verify_call(scratch, e);
    if (e->kind == EXPR_CONSTANT)
        check(e->weight && type_is_static(&e->type), e, "has no numbers");
    if (e->kind == EXPR_TUPLE_GET_ITEM)
        check(e->args[0]->type.dtype == DT_TUPLE && e->index < result_count(e->args[0]) &&
                  type_matches(&e->type, result_type(e->args[0], e->index)),
              e, "is not a field of its tuple");
    if (e->kind == EXPR_TUPLE)
        for (int i = 0; i < e->arg_count; i++)
            check(e->args[i] && dtype_in(e->args[i]->type.dtype, VALUE_TYPES), e,
                  "has a field that is not a value");
}

void ir_verify(Arena *scratch, Expr *function)
{
    check(function->kind == EXPR_FUNCTION, function, "stands where a Function should");
    Walk walk = ir_walk(scratch, function, 0);
    /* The walk meets the parameters first, so any later Var is a free one. */
    int param_count = function_param_count(function);
    for (int i = 0; i < param_count; i++)
        check(function->args[i]->kind == EXPR_VAR && walk.order.items[i] == function->args[i],
              function->args[i], "is not a parameter of its own");
    for (int i = param_count; i < walk.order.count - 1; i++) {
        Expr *e = walk.order.items[i];
        check(e->kind != EXPR_VAR, e, "is used outside its Function");
        if (e->kind == EXPR_FUNCTION)
            ir_verify(scratch, e);
        else
            verify_expr(scratch, e);
    }
}
