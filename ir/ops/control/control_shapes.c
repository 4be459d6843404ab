/* A loop of no trips has no item to take a shape from. So its body is typed for the arguments at
 * hand, as a first trip would see them, and so are the bodies within it. Nothing is run. */
#include "ir/graph/walk.h"
#include "ir/ops/control/control.h"

static Type *control_results(Builder *b, const Op *op, const Attrs *attrs, const Type *const *args,
                             int arg_count);

static Expr *stand_in(Builder *b, const Type *type)
{
    Expr *var = ir_var(b, NULL, type);
    var->type.value = type->value;
    return var;
}

static Expr *stand_ins(Builder *b, const Type *types, int count)
{
    Expr **vars = ARENA_NEW(b->arena, Expr *, count);
    for (int i = 0; i < count; i++)
        vars[i] = stand_in(b, &types[i]);
    return count == 1 ? vars[0] : ir_tuple(b, vars, count);
}

typedef struct {
    Builder *b;
    Expr *e; /* becomes its like on `args` */
    Expr **args;
} Retyping;

static void retype(void *context)
{
    Retyping *r = context;
    const Expr *e = r->e;
    if (!is_control_flow(e)) {
        r->e = ir_with_args(r->b, e, r->args);
        return;
    }
    const Type **types = ARENA_NEW(r->b->arena, const Type *, e->arg_count);
    for (int i = 0; i < e->arg_count; i++)
        types[i] = r->args[i] ? &r->args[i]->type : NULL;
    r->e = stand_ins(r->b, control_results(r->b, e->op, e->attrs, types, e->arg_count),
                     result_count(e));
}

static Type *function_results(Builder *b, const Expr *function, const Type *const *params)
{
    Walk walk = ir_walk(b->arena, function_body(function), 0);
    Expr **typed = walk.order.items;
    for (int i = 0; i < function_param_count(function); i++) {
        int place = walk_place(&walk, function->args[i]);
        if (place >= 0 && params[i])
            typed[place] = stand_in(b, params[i]);
    }
    for (int i = 0; i < walk.order.count; i++) {
        const int *places = walk.arg_places.items[i];
        if (!places || !typed[i]->arg_count)
            continue;
        Retyping r = {b, typed[i], ARENA_NEW(b->arena, Expr *, typed[i]->arg_count)};
        for (int k = 0; k < r.e->arg_count; k++)
            r.args[k] = places[k] < 0 ? NULL : typed[places[k]];
        /* A node that does not fit is no fault, since it does not run: it keeps its old type. */
        Error err;
        if (!attempt(retype, &r, &err) && err.kind != ERR_INVALID && err.kind != ERR_UNSUPPORTED)
            raise_again(&err);
        typed[i] = r.e;
    }
    Type *results = ARENA_NEW(b->arena, Type, function_result_count(function));
    for (int i = 0; i < function_result_count(function); i++)
        results[i] = *result_type(typed[walk.order.count - 1], i);
    return results;
}

static Type *if_results(Builder *b, const Type *const *args)
{
    const Tensor *condition = args[0]->value;
    if (condition && tensor_count(condition) == 1)
        return function_results(b, args[tensor_int(condition, 0) ? 1 : 2]->function,
                                args + IF_FIRST_VALUE);
    Type *results = function_results(b, args[1]->function, args + IF_FIRST_VALUE);
    const Type *others = function_results(b, args[2]->function, args + IF_FIRST_VALUE);
    for (int i = 0; i < function_result_count(args[1]->function); i++)
        results[i] = type_common(b->arena, &results[i], &others[i]);
    return results;
}

/* Fills the gaps in an item's shape from the first of the declared ones, and moves past that. */
static void fill_from_declared(Shape *item, Ints *declared)
{
    int rank = declared->count ? (int)*declared->items : UNKNOWN_RANK;
    if (item->rank == UNKNOWN_RANK && rank != UNKNOWN_RANK) {
        *item = SCALAR_SHAPE;
        while (item->rank < rank)
            shape_append(item, UNKNOWN_DIM);
    }
    for (int axis = 0; item->rank == rank && axis < rank; axis++)
        if (item->dims[axis] < 0)
            item->dims[axis] = declared->items[1 + axis];
    if (declared->count)
        *declared = (Ints){declared->items + 1 + MAX(rank, 0), declared->count - 1 - MAX(rank, 0)};
}

static bool is_known_true(const Type *type)
{
    return type->value && tensor_count(type->value) == 1 && tensor_int(type->value, 0);
}

/* Only for a Loop that nothing but its trip count stops. */
static int64_t loop_trips(const Type *const *args, const Type *next_condition)
{
    const Tensor *limit = args[0] ? args[0]->value : NULL;
    bool counted = limit && tensor_count(limit) == 1 && (!args[1] || is_known_true(args[1])) &&
                   is_known_true(next_condition);
    return counted ? MAX(tensor_int(limit, 0), 0) : UNKNOWN_DIM;
}

static Type *control_results(Builder *b, const Op *op, const Attrs *attrs, const Type *const *args,
                             int arg_count)
{
    if (op == OP(If))
        return if_results(b, args);
    bool is_loop = op == OP(Loop);
    int first_value = is_loop ? LOOP_FIRST_VALUE : SCAN_FIRST_VALUE, lead = is_loop ? 2 : 0;
    int carried = count_carried(op, attrs, arg_count);
    const Expr *body = args[first_value - 1]->function;
    const Type **params = ARENA_NEW(b->arena, const Type *, function_param_count(body));
    for (int i = first_value; i < arg_count; i++)
        params[lead + i - first_value] = args[i];
    if (is_loop)
        params[1] = &ir_constant(b, &(Tensor){DT_BOOL, SCALAR_SHAPE, &(bool){true}})->type;

    int64_t trips = UNKNOWN_DIM;
    for (int i = carried; i < carried + scan_input_count(attrs); i++) {
        Type slice = tensor_type(params[i]->dtype, UNKNOWN_SHAPE);
        if (params[i]->shape.rank > 0) {
            trips = MAX(trips, params[i]->shape.dims[0]);
            slice.shape = shape_without_axis(&params[i]->shape, 0);
        }
        params[i] = arena_copy(b->arena, &slice, 1, sizeof slice);
    }
    Type *results = function_results(b, body, params);
    if (is_loop)
        trips = loop_trips(args, results++);

    Ints declared = attr_ints(attrs, "item_shapes");
    for (int i = 0; i < function_result_count(body) - is_loop; i++) {
        if (i < carried) {
            results[i] = type_common(b->arena, params[lead + i], &results[i]);
            continue;
        }
        fill_from_declared(&results[i].shape, &declared);
        results[i] = tensor_type(results[i].dtype, stacked_shape(trips, &results[i].shape));
    }
    return results;
}

void infer_empty_stacks(const Infer *call)
{
    int carried = count_carried(call->op, call->attrs, call->arg_count);
    if (carried == call->result_count)
        return;
    Arena *scratch = arena_child(call->arena);
    Builder b = builder_in(scratch);
    b.expands = true;
    const Type *results = control_results(&b, call->op, call->attrs, call->args, call->arg_count);
    for (int i = carried; i < call->result_count; i++) {
        Shape *shape = &call->results[i].shape;
        *shape = SHAPE(0);
        for (int axis = 1; axis < results[i].shape.rank; axis++)
            shape_append(shape, MAX(results[i].shape.dims[axis], 0));
    }
    arena_free(scratch);
}
