#include "ir/analysis/trial.h"

#include "ir/graph/walk.h"
#include "ir/ops/control/control.h"
#include "ir/ops/shared/elements.h"

enum { LARGEST_READ_INPUT = 1024 };

bool trial_reads_data(DType dtype, const Shape *shape)
{
    return dtype_in(dtype, INTEGER_TYPES | DT_SET(DT_BOOL)) &&
           shape_count(shape) <= LARGEST_READ_INPUT;
}

Expr *trial_parameter(Builder *b, const Expr *declared, const Tensor *tensor)
{
    Expr *var = ir_var(b, declared->name, &declared->type);
    var->type.shape = tensor->shape;
    if (tensor->data && trial_reads_data(tensor->dtype, &tensor->shape))
        var->type.value = arena_copy(b->arena, tensor, 1, sizeof *tensor);
    return var;
}

int indexed_axis(const Expr *call)
{
    if (!is_call(call, OP(Gather)) && !is_call(call, OP(GatherElements)) &&
        !is_call(call, OP(ScatterElements)))
        return -1;
    int64_t axis = attr_int(call->attrs, "axis", 0), rank = call->args[0]->type.shape.rank;
    return axis >= -rank && axis < rank ? axis_in(axis, (int)rank) : -1;
}

static void check_known_indices(const Expr *call)
{
    int axis = indexed_axis(call);
    const Tensor *indices = axis < 0 ? NULL : call->args[1]->type.value;
    int64_t size = indices ? call->args[0]->type.shape.dims[axis] : UNKNOWN_DIM;
    for (int64_t i = 0; size >= 0 && i < tensor_count(indices); i++)
        index_in(tensor_int(indices, i), size);
}

typedef struct {
    Builder b;
    const Expr *e;
    Expr *const *args;
    Expr *typed;
} Typing;

static void type_on_args(void *context)
{
    Typing *t = context;
    t->typed = ir_with_args(&t->b, t->e, t->args);
    if (t->e->kind != EXPR_CALL)
        return;
    check_known_indices(t->typed);
    t->b.expands = true;
    if (!t->e->op->eval)
        t->typed->type = ir_with_args(&t->b, t->e, t->args)->type;
}

Expr *trial_expression(Builder *b, const Expr *e, Expr *const *args, Error *why)
{
    Typing typing = {*b, e, args};
    return attempt(type_on_args, &typing, why) ? typing.typed : NULL;
}

static Expr *try_function(Trial *trial, Builder *b, Expr *function, Expr *const *parameters);

static Expr *try_expression(Trial *trial, Builder *b, const Expr *e, Expr **args)
{
    double condition;
    if (is_call(e, OP(If)) && is_known_scalar(args[0], &condition))
        return try_function(trial, b, args[condition != 0 ? 1 : 2], args + IF_FIRST_VALUE);
    Expr *typed = trial_expression(b, e, args, &trial->why);
    if (!typed) {
        trial->refused = arena_copy(b->arena, e, 1, sizeof *e);
        trial->refused->args = args;
    }
    return typed;
}

static Expr *try_function(Trial *trial, Builder *b, Expr *function, Expr *const *parameters)
{
    Walk walk = ir_walk(b->arena, function, 0);
    int count = walk.order.count - 1;
    trial->work += count;
    Expr **typed = ARENA_NEW(b->arena, Expr *, count);
    for (int i = 0; i < function_param_count(function); i++)
        typed[walk_place(&walk, function->args[i])] = parameters[i];
    for (int i = 0; i < count; i++, trial->passed++) {
        Expr *e = walk.order.items[i];
        const int *places = walk.arg_places.items[i];
        if (!places) {
            typed[i] = typed[i] ? typed[i] : e;
            continue;
        }
        Expr **args = ARENA_NEW(b->arena, Expr *, e->arg_count);
        for (int k = 0; k < e->arg_count; k++)
            args[k] = places[k] < 0 ? NULL : typed[places[k]];
        if (!(typed[i] = try_expression(trial, b, e, args)))
            return NULL;
    }
    return typed[walk_place(&walk, function_body(function))];
}

Trial *trial_run(Builder *b, Expr *function, Expr *const *parameters)
{
    Trial *trial = ARENA_NEW(b->arena, Trial, 1);
    trial->body = try_function(trial, b, function, parameters);
    return trial;
}
