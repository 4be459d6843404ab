/* The gradients of If, Loop and Scan. */
#include <string.h>

#include "ir/autodiff/gradient.h"
#include "ir/graph/emit.h"
#include "ir/ops/control/control.h"
#include "ir/value/tensor_array.h"

static Expr *backward_of(Builder *b, Expr *function, const bool *wanted, const bool *seeded)
{
    /* A Function's composites are expanded when it is called, so only if it ever is. */
    bool expands = b->expands;
    b->expands = false;
    Expr *backward = autodiff_function(b, function, wanted, seeded);
    b->expands = expands;
    return backward;
}

static ExprList copy_of_args(const Backward *call)
{
    ExprList args = {0};
    for (int i = 0; i < call->arg_count; i++)
        vec_push(call->b->arena, &args, call->args[i]);
    return args;
}

/* An If of the branches' gradients, each of which runs its branch again. */
void if_vjp(const Backward *call)
{
    Builder *b = call->b;
    ExprList args = copy_of_args(call);
    bool *seeded = ARENA_NEW(b->arena, bool, call->result_count);
    for (int i = 0; i < call->result_count; i++) {
        seeded[i] = call->dy[i] != NULL;
        if (seeded[i])
            vec_push(b->arena, &args, call->dy[i]);
    }
    double condition;
    bool decided = is_known_scalar(call->args[0], &condition);
    const bool *wanted = call->wanted + IF_FIRST_VALUE;
    args.items[1] = backward_of(b, call->args[decided && condition == 0 ? 2 : 1], wanted, seeded);
    args.items[2] = decided ? args.items[1] : backward_of(b, call->args[2], wanted, seeded);

    Expr *dx = ir_call(b, OP(If), ATTRS(b, INT_ATTR("captures", args.count - IF_FIRST_VALUE)),
                       args.items, args.count, function_result_count(args.items[1]));
    for (int i = IF_FIRST_VALUE, next = 0; i < call->arg_count; i++)
        if (call->wanted[i])
            call->dx[i] = ir_result(b, dx, next++);
}

/* Where a loop's values (states, then scanned, then captured) lie. */
typedef struct {
    const Op *op;
    int first_value, first_param, first_result; /* in the Call, and in its body */
    int values, states, scanned;
} LoopLayout;

static LoopLayout layout_of(const Op *op, const Attrs *attrs, int arg_count)
{
    LoopLayout at = op == OP(Loop) ? (LoopLayout){op, LOOP_FIRST_VALUE, 2, 1}
                                   : (LoopLayout){op, SCAN_FIRST_VALUE, 0, 0};
    at.values = arg_count - at.first_value;
    at.scanned = scan_input_count(attrs);
    at.states = count_carried(op, attrs, arg_count);
    return at;
}

/* LoopGradient(the Loop's or Scan's arguments..., backward body, dys...) gives the gradient of each
 * value in `wanted`. The dys are those of the wanted states, and then of some stacked results. */

static LoopLayout forward_layout(const Attrs *attrs)
{
    return layout_of(op_named(attr_string(attrs, "of", "")), attrs,
                     (int)attr_int(attrs, "arg_count", 0));
}

static void infer_loop_gradient(const Infer *call)
{
    Ints wanted = attr_ints(call->attrs, "wanted");
    const Type *const *values = call->args + forward_layout(call->attrs).first_value;
    for (int i = 0; i < call->result_count; i++)
        call->results[i] = *values[wanted.items[i]];
}

/* A host that keeps what the body was called with in each trip, but for the captures. */
typedef struct {
    EvalHost host;
    EvalHost *real;
    int kept_count;
    VEC(const Tensor *) trips;
} Recorder;

static void forward_poll(EvalHost *host)
{
    EvalHost *real = ((Recorder *)host)->real;
    real->poll(real);
}

static void record_trip(EvalHost *host, const Tensor *body, const Tensor *args, Tensor *results,
                        Arena *into)
{
    Recorder *recorder = (Recorder *)host;
    Tensor *kept = ARENA_NEW(host->scratch, Tensor, recorder->kept_count);
    for (int i = 0; i < recorder->kept_count; i++)
        kept[i] = tensor_copy(host->scratch, &args[i]);
    vec_push(host->scratch, &recorder->trips, kept);
    recorder->real->call(recorder->real, body, args, results, into);
}

static Recorder replay(const Eval *call, const LoopLayout *at)
{
    /* The body fills the real host's lasting memory, so the loop finds no litter to drop. */
    Recorder recorder = {
        {call->host->scratch, arena_child(call->host->scratch), forward_poll, record_trip},
        call->host,
        at->first_param + at->states + at->scanned};
    Ints dtypes = attr_ints(call->attrs, "result_types");
    Tensor *results = EVAL_SCRATCH(call, Tensor, dtypes.count);
    for (int i = 0; i < dtypes.count; i++)
        results[i].dtype = (DType)dtypes.items[i];
    Arena *unused = arena_child(call->host->scratch);
    at->op->eval(&(Eval){at->op, call->attrs, at->first_value + at->values, call->args,
                         (int)dtypes.count, results, unused, &recorder.host});
    arena_free(unused);
    return recorder;
}

static Tensor row_of(const Tensor *stacked, int64_t index)
{
    Tensor row = {stacked->dtype, shape_without_axis(&stacked->shape, 0)};
    row.data = (char *)stacked->data + (size_t)index * tensor_bytes(&row);
    return row;
}

static void eval_loop_gradient(const Eval *call)
{
    LoopLayout at = forward_layout(call->attrs);
    Ints wanted = attr_ints(call->attrs, "wanted");
    Recorder forward = replay(call, &at);

    const Tensor *const *values = call->args + at.first_value;
    const Tensor *backward = values[at.values], *const *given = values + at.values + 1;
    int dy_count = call->arg_count - at.first_value - at.values - 1, states = 0;
    Tensor *args = EVAL_SCRATCH(call, Tensor, at.first_param + at.values + dy_count);
    Tensor *dy = args + at.first_param + at.values, *dx = EVAL_SCRATCH(call, Tensor, wanted.count);
    for (int i = 0; i < at.values; i++)
        args[at.first_param + i] = *values[i];
    for (; states < wanted.count && wanted.items[states] < at.states; states++)
        dy[states] = *given[states];
    for (int i = states; i < wanted.count; i++)
        memset(call->results[i].data, 0, tensor_bytes(&call->results[i]));

    Arena *arenas[] = {arena_child(call->host->scratch), arena_child(call->host->scratch)};
    for (int trip = forward.trips.count - 1; trip >= 0; trip--) {
        eval_poll(call);
        memcpy(args, forward.trips.items[trip], (size_t)forward.kept_count * sizeof(Tensor));
        for (int i = states; i < dy_count; i++) {
            require(given[i]->shape.dims[0] == forward.trips.count,
                    "the loop takes a random number of trips, so it has no gradient");
            dy[i] = row_of(given[i], trip);
        }
        arena_reset(arenas[trip % 2]);
        call->host->call(call->host, backward, args, dx, arenas[trip % 2]);
        memcpy(dy, dx, (size_t)states * sizeof(Tensor));
        for (int i = states; i < wanted.count; i++) {
            bool scanned = wanted.items[i] < at.states + at.scanned;
            Tensor sum = scanned ? row_of(&call->results[i], trip) : call->results[i];
            tensor_accumulate(&sum, &dx[i]);
        }
    }
    for (int i = 0; i < states; i++) {
        require(shape_equal(&dy[i].shape, &call->results[i].shape),
                "the loop takes a random number of trips, so it has no gradient");
        memcpy(call->results[i].data, dy[i].data, tensor_bytes(&dy[i]));
    }
}

DEFINE_OP(LoopGradient, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"values", VALUE_TYPES | DT_SET(DT_FUNCTION), ARG_OPTIONAL | ARG_VARIADIC}),
          .attrs = ATTR_SPECS({"captures", ATTR_INT}, {"num_scan_inputs", ATTR_INT},
                              {"item_shapes", ATTR_INTS}, {"of", ATTR_STRING, true},
                              {"arg_count", ATTR_INT, true}, {"result_types", ATTR_INTS, true},
                              {"wanted", ATTR_INTS, true}),
          .max_results = ANY_RESULT_COUNT, .precision = EVAL_NATIVE, .infer = infer_loop_gradient,
          .eval = eval_loop_gradient);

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

void iteration_vjp(const Backward *call)
{
    Builder *b = call->b;
    LoopLayout at = layout_of(call->op, call->attrs, call->arg_count);
    Expr *body = call->args[at.first_value - 1];
    const bool *varies = varying_params(call, &at, body);

    ExprList args = copy_of_args(call);
    vec_push(b->arena, &args, NULL);
    bool *seeded = ARENA_NEW(b->arena, bool, at.first_result + call->result_count);
    int64_t *dtypes = ARENA_NEW(b->arena, int64_t, call->result_count);
    for (int i = 0; i < call->result_count; i++) {
        const Type *type = &call->results[i]->type;
        dtypes[i] = type->dtype;
        if (i < at.states ? !varies[at.first_param + i] : !call->dy[i])
            continue;
        seeded[at.first_result + i] = true;
        vec_push(b->arena, &args,
                 call->dy[i] ? call->dy[i] : ir_full(b, type->dtype, &type->shape, 0));
    }
    args.items[call->arg_count] = backward_of(b, body, varies, seeded);

    VEC(int64_t) wanted = {0};
    for (int i = 0; i < at.values; i++)
        if (varies[at.first_param + i])
            vec_push(b->arena, &wanted, i);
    const Attrs *attrs = ATTRS_WITH(b, call->attrs, STRING_ATTR("of", call->op->name),
                                    INT_ATTR("arg_count", call->arg_count),
                                    INTS_ATTR("result_types", dtypes, call->result_count),
                                    INTS_ATTR("wanted", wanted.items, wanted.count));
    Expr *dx = ir_call(b, OP(LoopGradient), attrs, args.items, args.count, wanted.count);
    for (int i = 0; i < wanted.count; i++)
        call->dx[at.first_value + wanted.items[i]] = ir_result(b, dx, i);
}
