#include "ir/graph/builder.h"

#include <assert.h>
#include <string.h>

#include "ir/graph/evaluate.h"

enum {
    /* Types carry values up to these sizes, which covers all that decides a shape. */
    LARGEST_CARRIED_RESULT = 64,
    LARGEST_CARRIED_ARGUMENT = 1024,
    USUAL_ARG_COUNT = 16,
};

static atomic_uint_fast64_t next_serial;

uint64_t ir_next_serial(void)
{
    return atomic_load_explicit(&next_serial, memory_order_relaxed);
}

Builder builder_in(Arena *arena)
{
    return (Builder){.arena = arena, .expr_arena = arena, .weights = weight_store_new(arena)};
}

typedef struct {
    void (*body)(void *context);
    void *context;
} Building;

/* What is built may be cached, so no stop may have cut any of it short. */
static void build_whole(void *context)
{
    const Building *building = context;
    building->body(building->context);
    stop_check_found();
}

bool builder_attempt(Builder *b, void (*body)(void *context), void *context, Error *err)
{
    if (attempt(build_whole, &(Building){body, context}, err))
        return true;
    if (b->origin.count)
        fail_within(err, "node '%s'", b->origin.items[0]);
    return false;
}

static Expr *new_expr(Builder *b, ExprKind kind, Expr *const *args, int arg_count)
{
    Expr *e = ARENA_NEW(b->expr_arena, Expr, 1);
    e->kind = kind;
    e->serial = atomic_fetch_add_explicit(&next_serial, 1, memory_order_relaxed);
    e->arg_count = arg_count;
    if (arg_count)
        e->args = arena_copy(b->expr_arena, args, (size_t)arg_count, sizeof(Expr *));
    return e;
}

Expr *ir_var(Builder *b, const char *name, const Type *type)
{
    Expr *var = new_expr(b, EXPR_VAR, NULL, 0);
    var->name = name;
    var->type = *type;
    var->type.value = NULL;
    return var;
}

Expr *ir_weight(Builder *b, Weight *weight, DType dtype, const Shape *shape)
{
    Expr *constant = new_expr(b, EXPR_CONSTANT, NULL, 0);
    constant->weight = weight;
    constant->type = tensor_type(dtype, *shape);
    constant->type.value = weight_if_small(weight);
    return constant;
}

Expr *ir_constant(Builder *b, const Tensor *tensor)
{
    assert(dtype_in(tensor->dtype, TENSOR_TYPES));
    Tensor owned = tensor->dtype == DT_STRING ? tensor_clone(b->arena, tensor) : *tensor;
    void *data;
    Weight *weight = weight_new(b->weights, owned.dtype, &owned.shape, &data);
    if (tensor_count(&owned))
        memcpy(data, owned.data, tensor_bytes(&owned));
    return ir_weight(b, weight, owned.dtype, &owned.shape);
}

Expr *ir_tuple(Builder *b, Expr *const *fields, int count)
{
    Expr *tuple = new_expr(b, EXPR_TUPLE, fields, count);
    Type *types = ARENA_NEW(b->arena, Type, count);
    for (int i = 0; i < count; i++)
        types[i] = fields[i]->type;
    tuple->type = (Type){.dtype = DT_TUPLE, .fields = types, .field_count = count};
    return tuple;
}

static Expr *function_of(Builder *b, Expr *const *params_and_body, int count)
{
    Expr *function = new_expr(b, EXPR_FUNCTION, params_and_body, count);
    function->type = (Type){.dtype = DT_FUNCTION, .function = function};
    return function;
}

Expr *ir_function(Builder *b, Expr *const *params, int param_count, Expr *const *results,
                  int result_count)
{
    Expr **parts = ARENA_NEW(b->expr_arena, Expr *, param_count + 1);
    for (int i = 0; i < param_count; i++)
        parts[i] = params[i];
    parts[param_count] = result_count == 1 ? results[0] : ir_tuple(b, results, result_count);
    return function_of(b, parts, param_count + 1);
}

Expr *ir_result(Builder *b, Expr *e, int index)
{
    assert(index < result_count(e));
    if (e->type.dtype != DT_TUPLE)
        return e;
    if (e->kind == EXPR_TUPLE)
        return e->args[index];
    Expr *item = new_expr(b, EXPR_TUPLE_GET_ITEM, &e, 1);
    item->index = index;
    item->origin = e->origin;
    item->type = e->type.fields[index];
    return item;
}

static bool is_carried(const Type *type, int64_t limit)
{
    return dtype_in(type->dtype, TENSOR_TYPES & ~DT_SET(DT_STRING)) &&
           shape_is_static(&type->shape) && shape_count(&type->shape) <= limit;
}

/* Evaluates a call on small known values, so that a computed Reshape has a shape. */
static void carry_values(Builder *b, const Infer *call)
{
    const Op *op = call->op;
    if (!op->eval || op->flags & (OP_RANDOM | OP_DYNAMIC | OP_SHAPE_ONLY))
        return;
    for (int i = 0; i < call->arg_count; i++)
        if (call->args[i] &&
            (!call->args[i]->value || !is_carried(call->args[i], LARGEST_CARRIED_ARGUMENT)))
            return;
    for (int i = 0; i < call->result_count; i++)
        if (!is_carried(&call->results[i], LARGEST_CARRIED_RESULT))
            return;

    const Tensor **args =
        ARENA_NEW(b->expr_arena, const Tensor *, op_padded_arg_count(op, call->arg_count));
    for (int i = 0; i < call->arg_count; i++)
        args[i] = call->args[i] ? call->args[i]->value : NULL;
    Tensor *results = ARENA_NEW(b->arena, Tensor, call->result_count);
    for (int i = 0; i < call->result_count; i++) {
        results[i] = tensor_new(b->arena, call->results[i].dtype, &call->results[i].shape);
        call->results[i].value = &results[i];
    }
    EvalHost host = reference_host(b->expr_arena, b->arena);
    op_evaluate(
        &(Eval){op, call->attrs, call->arg_count, args, call->result_count, results, NULL, &host});
}

/* What the call expands to, or NULL if it stays for now. */
static Expr *expand(Builder *b, const Expr *call)
{
    const Op *op = call->op;
    for (int i = 0; !op->eval && i < call->arg_count; i++) {
        const Expr *arg = call->args[i];
        if (!arg || arg->type.dtype == DT_SEQUENCE) /* no plan knows a sequence's length */
            continue;
        if (!type_is_static(&arg->type) || (is_shape_arg(op, i) && !arg->type.value))
            return NULL;
    }
    int count = result_count(call);
    Expr **args = ARENA_NEW(b->arena, Expr *, op_padded_arg_count(op, call->arg_count));
    for (int i = 0; i < call->arg_count; i++)
        args[i] = call->args[i];
    Expr **results = ARENA_NEW(b->arena, Expr *, count);
    op->expand(&(Expansion){b, op, call->attrs, call->arg_count, args, count, results});
    if (!results[0] && op->eval)
        return NULL;
    for (int i = 0; i < count; i++) {
        const Type *promised = result_type(call, i);
        if (!results[i] || results[i]->type.dtype != promised->dtype)
            raise_error(ERR_INTERNAL, "%s expanded to a wrong result %d", op->name, i);
        /* A composite's type rule may leave checks to its parts, which can be more lenient. */
        require(shape_compatible(&results[i]->type.shape, &promised->shape),
                "%s: its inputs do not fit together: output %d has shape %s, expected %s", op->name,
                i, SHAPE_TEXT(&results[i]->type.shape), SHAPE_TEXT(&promised->shape));
    }
    return count == 1 ? results[0] : ir_tuple(b, results, count);
}

typedef struct {
    Builder *b;
    Expr *call;
    int result_count;
} Typing;

static void type_call(void *context)
{
    const Typing *typing = context;
    Arena *arena = typing->b->arena;
    Expr *call = typing->call;
    call->attrs = op_check_attrs(arena, call->op, call->attrs);

    const Type *usual[USUAL_ARG_COUNT] = {0};
    int padded = op_padded_arg_count(call->op, call->arg_count);
    const Type **args = padded <= USUAL_ARG_COUNT ? usual : ARENA_NEW(arena, const Type *, padded);
    for (int i = 0; i < call->arg_count; i++)
        args[i] = call->args[i] ? &call->args[i]->type : NULL;

    int count = typing->result_count;
    Type *results = count == 1 ? &call->type : ARENA_NEW(arena, Type, count);
    Infer infer = {arena, call->op, call->attrs, call->arg_count, args, count, results};
    op_infer(&infer);
    carry_values(typing->b, &infer);
    if (count != 1)
        call->type = (Type){.dtype = DT_TUPLE, .fields = results, .field_count = count};
}

Expr *ir_call(Builder *b, const Op *op, const Attrs *attrs, Expr *const *args, int arg_count,
              int result_count)
{
    while (arg_count > 0 && !args[arg_count - 1])
        arg_count--;
    Expr *call = new_expr(b, EXPR_CALL, args, arg_count);
    call->op = op;
    call->attrs = attrs;
    call->origin = b->origin;

    Error err;
    if (!attempt(type_call, &(Typing){b, call, result_count}, &err)) {
        fail_within(&err, "%s", op->name);
        raise_again(&err);
    }
    Expr *expanded = b->expands && op->expand ? expand(b, call) : NULL;
    return expanded ? expanded : call;
}

Expr *ir_with_args(Builder *b, const Expr *e, Expr *const *args)
{
    uint64_t first_new = ir_next_serial();
    Names outer_origin = b->origin;
    if (e->origin.count)
        b->origin = e->origin;
    Expr *copy;
    if (e->kind == EXPR_CALL)
        copy = ir_call(b, e->op, e->attrs, args, e->arg_count, result_count(e));
    else if (e->kind == EXPR_TUPLE_GET_ITEM)
        copy = ir_result(b, args[0], e->index);
    else if (e->kind == EXPR_TUPLE)
        copy = ir_tuple(b, args, e->arg_count);
    else
        copy = function_of(b, args, e->arg_count);
    if (copy->serial >= first_new && e->name)
        copy->name = e->name;
    b->origin = outer_origin;
    return copy;
}
