#include "ir/ops/control/control.h"

#include <inttypes.h>
#include <string.h>

#include "ir/graph/rewrite.h"

#define FUNCTION_TYPE DT_SET(DT_FUNCTION)

/* Checks that `count` arguments fit the Function's parameters from `first_param` on. */
static void check_passed(const Expr *function, int first_param, const Type *const *args, int count)
{
    require(function_param_count(function) == first_param + count,
            "its graph has %d inputs, expected %d", function_param_count(function),
            first_param + count);
    for (int i = 0; i < count; i++) {
        const Type *param = &function->args[first_param + i]->type;
        require(args[i] && args[i]->dtype == param->dtype, "input %d of its graph expects %s",
                first_param + i, dtype_name(param->dtype));
    }
}

static void check_result_count(const Expr *function, int count)
{
    require(function_result_count(function) == count, "a graph has %d outputs, expected %d",
            function_result_count(function), count);
}

static void require_one_element(const Type *type, const char *what)
{
    int64_t count = type ? shape_count(&type->shape) : 1;
    require(count < 0 || count == 1, "%s has shape %s, expected one element", what,
            SHAPE_TEXT(&type->shape));
}

static void infer_if(const Infer *call)
{
    require_one_element(call->args[0], "the condition");
    for (int k = 1; k < IF_FIRST_VALUE; k++) {
        check_passed(call->args[k]->function, 0, call->args + IF_FIRST_VALUE,
                     call->arg_count - IF_FIRST_VALUE);
        check_result_count(call->args[k]->function, call->result_count);
    }
    for (int i = 0; i < call->result_count; i++)
        call->results[i] =
            type_common(call->arena, &function_result(call->args[1]->function, i)->type,
                        &function_result(call->args[2]->function, i)->type);
}

Shape stacked_shape(int64_t trips, const Shape *item)
{
    Shape shape = SHAPE(trips);
    for (int axis = 0; axis < item->rank; axis++)
        shape_append(&shape, item->dims[axis]);
    return item->rank == UNKNOWN_RANK ? UNKNOWN_SHAPE : shape;
}

/* The results of a loop whose body gives, from `first` on, the carried values and then items. */
static void infer_iterated(const Infer *call, const Expr *body, int first,
                           const Type *const *carried, int carried_count, int64_t trips)
{
    check_result_count(body, first + call->result_count);
    require(call->result_count >= carried_count, "carries %d values, but its graph gives %d",
            carried_count, call->result_count);
    for (int i = 0; i < call->result_count; i++) {
        const Type *given = &function_result(body, first + i)->type;
        if (i < carried_count) {
            call->results[i] = type_common(call->arena, carried[i], given);
            continue;
        }
        require(dtype_in(given->dtype, TENSOR_TYPES), "a stacked output must be a tensor");
        call->results[i] = tensor_type(given->dtype, stacked_shape(trips, &given->shape));
    }
}

/* As they are when the Call is about to run. Any less, and a shape that is found now might not be
 * the one that is found then. */
static bool all_values_known(const Infer *call)
{
    for (int i = 0; i < call->arg_count; i++)
        if (call->args[i] && !call->args[i]->value && call->args[i]->dtype != DT_FUNCTION)
            return false;
    return true;
}

static bool is_positive_or_omitted(const Type *scalar)
{
    return !scalar || tensor_int(scalar->value, 0) > 0;
}

static void infer_loop(const Infer *call)
{
    const Expr *body = call->args[2]->function;
    const Type *const *values = call->args + LOOP_FIRST_VALUE;
    require_one_element(call->args[0], "the trip count");
    require_one_element(call->args[1], "the condition");
    check_passed(body, 2, values, call->arg_count - LOOP_FIRST_VALUE);
    infer_iterated(call, body, 1, values, count_carried(call->op, call->attrs, call->arg_count),
                   UNKNOWN_DIM);
    require(function_result(body, 0)->type.dtype == DT_BOOL,
            "the first output of its graph must be the condition, a BOOL");
    if (all_values_known(call) &&
        !(is_positive_or_omitted(call->args[0]) && is_positive_or_omitted(call->args[1])))
        infer_empty_stacks(call);
}

typedef struct {
    int states, scanned;
} ScanCounts;

static ScanCounts scan_counts(const Attrs *attrs, int arg_count)
{
    return (ScanCounts){count_carried(OP(Scan), attrs, arg_count), scan_input_count(attrs)};
}

static void infer_scan(const Infer *call)
{
    const Expr *body = call->args[0]->function;
    const Type *const *values = call->args + SCAN_FIRST_VALUE;
    ScanCounts counts = scan_counts(call->attrs, call->arg_count);
    check_passed(body, 0, values, call->arg_count - SCAN_FIRST_VALUE);
    int64_t trips = UNKNOWN_DIM;
    for (int i = 0; i < counts.scanned; i++) {
        const Type *scanned = values[counts.states + i];
        require(dtype_in(scanned->dtype, TENSOR_TYPES) && scanned->shape.rank != 0,
                "scan input %d must be a tensor with an axis to scan", i);
        if (scanned->shape.rank > 0)
            trips = dim_unify(trips, scanned->shape.dims[0], "the lengths of the scan inputs");
    }
    infer_iterated(call, body, 0, values, counts.states, trips);
    if (trips == 0 && all_values_known(call))
        infer_empty_stacks(call);
}

/* The values of the call from `first_value` on, after `lead` free places. */
static Tensor *gather_args(const Eval *call, int first_value, int lead)
{
    Tensor *args = EVAL_SCRATCH(call, Tensor, lead + call->arg_count - first_value);
    for (int i = first_value; i < call->arg_count; i++)
        args[lead + i - first_value] = *call->args[i];
    return args;
}

static void eval_if(const Eval *call)
{
    const Tensor *branch = call->args[tensor_int(call->args[0], 0) ? 1 : 2];
    call->host->call(call->host, branch, gather_args(call, IF_FIRST_VALUE, 0), call->results,
                     call->into);
}

typedef struct {
    Shape shape;
    VEC(void *) items;
} Stack;

/* A running Loop or Scan. Each trip's results live through the next one, in alternate arenas. */
typedef struct {
    const Eval *call;
    const Tensor *body;
    Tensor *args, *carried, *results;
    int carried_count, first_result;
    int64_t trips;
    Arena *arenas[2];
    Stack *stacks;
    Arena *lasting; /* the caller's; the host has one of `heaps` in its place once litter gathers */
    Arena *heaps[2];
    /* Of the host's lasting memory: what is not this loop's, and all of it at the last look. */
    size_t foreign_bytes, seen_bytes;
} Iteration;

static Iteration start_iteration(const Eval *call, int first_value, int lead, int carried_count)
{
    Iteration it = {call, call->args[first_value - 1], gather_args(call, first_value, lead)};
    it.carried = it.args + lead;
    it.carried_count = carried_count;
    it.first_result = lead ? 1 : 0;
    it.results = EVAL_SCRATCH(call, Tensor, it.first_result + call->result_count);
    it.arenas[0] = arena_child(call->host->scratch);
    it.arenas[1] = arena_child(call->host->scratch);
    it.stacks = EVAL_SCRATCH(call, Stack, call->result_count);
    it.lasting = call->host->lasting;
    it.heaps[0] = arena_child(call->host->scratch);
    it.heaps[1] = arena_child(call->host->scratch);
    it.foreign_bytes = it.seen_bytes = it.lasting->bytes;
    return it;
}

static bool points_into_lasting(const Tensor *value)
{
    return dtype_in(value->dtype, CONTAINER_TYPES | DT_SET(DT_STRING));
}

/* Trips leave strings and items in lasting memory, and only the carried ones are needed again.
 * Those move to a new heap when they are less than half of it. Growth pays for each look. */
static void drop_litter(Iteration *it)
{
    enum { HARMLESS_BYTES = 256 << 10 };
    EvalHost *host = it->call->host;
    if (host->lasting->bytes <= it->seen_bytes + it->seen_bytes / 4 + HARMLESS_BYTES)
        return;
    size_t needed = 0;
    for (int i = 0; i < it->carried_count; i++)
        if (points_into_lasting(&it->carried[i]))
            needed += tensor_clone_bytes(&it->carried[i]);
    if (needed < (host->lasting->bytes - it->foreign_bytes) / 2) {
        int next = host->lasting == it->heaps[0];
        for (int i = 0; i < it->carried_count; i++)
            if (points_into_lasting(&it->carried[i]))
                it->carried[i] = tensor_clone(it->heaps[next], &it->carried[i]);
        arena_free(it->heaps[!next]);
        host->lasting = it->heaps[next];
        it->foreign_bytes = 0;
    }
    it->seen_bytes = host->lasting->bytes;
}

/* The value with nothing in the loop's heaps, which drop_litter frees. */
static Tensor outliving(const Iteration *it, const Tensor *value)
{
    bool may_be_in_heap = it->call->host->lasting != it->lasting && points_into_lasting(value);
    return may_be_in_heap ? tensor_clone(it->lasting, value) : *value;
}

static void run_trip(Iteration *it)
{
    const Eval *call = it->call;
    Arena *into = it->arenas[it->trips % 2], *scratch = call->host->scratch;
    stop_check(STOP_PERIOD);
    drop_litter(it);
    arena_reset(into);
    call->host->call(call->host, it->body, it->args, it->results, into);
    for (int i = 0; i < call->result_count; i++) {
        const Tensor *result = &it->results[it->first_result + i];
        Stack *stack = &it->stacks[i];
        if (i < it->carried_count) {
            it->carried[i] = *result;
            continue;
        }
        if (it->trips == 0)
            stack->shape = result->shape;
        require(shape_equal(&stack->shape, &result->shape),
                "stacked output %d has shape %s in iteration %" PRId64 ", but had %s before", i,
                SHAPE_TEXT(&result->shape), it->trips, SHAPE_TEXT(&stack->shape));
        vec_push(scratch, &stack->items,
                 arena_copy(scratch, outliving(it, result).data, tensor_bytes(result), 1));
    }
    it->trips++;
}

static void finish_iteration(const Iteration *it)
{
    const Eval *call = it->call;
    for (int i = 0; i < it->carried_count; i++)
        call->results[i] = tensor_copy(call->into, &it->carried[i]);
    if (call->host->lasting != it->lasting)
        arena_absorb(it->lasting, call->host->lasting);
    call->host->lasting = it->lasting;
    for (int i = it->carried_count; i < call->result_count; i++) {
        const Stack *stack = &it->stacks[i];
        /* With no trip, the type rule has found the shape. */
        Shape shape = it->trips ? SHAPE(it->trips) : call->results[i].shape;
        for (int axis = 0; axis < stack->shape.rank; axis++)
            shape_append(&shape, stack->shape.dims[axis]);
        char *data = eval_result(call, i, &shape);
        size_t bytes = (size_t)shape_count(&stack->shape) * dtype_size(call->results[i].dtype);
        for (int k = 0; k < stack->items.count; k++) {
            stop_check(1 + (int64_t)bytes);
            bulk_copy(data + (size_t)k * bytes, stack->items.items[k], bytes);
        }
    }
}

static void eval_loop(const Eval *call)
{
    Iteration it = start_iteration(call, LOOP_FIRST_VALUE, 2,
                                   count_carried(call->op, call->attrs, call->arg_count));
    int64_t limit = call->args[0] ? tensor_int(call->args[0], 0) : INT64_MAX, counter;
    bool going = !call->args[1] || tensor_int(call->args[1], 0);
    it.args[0] = (Tensor){DT_I64, SCALAR_SHAPE, &counter};
    it.args[1] = (Tensor){DT_BOOL, SCALAR_SHAPE, &going};
    for (counter = 0; going && counter < limit; counter++) {
        run_trip(&it);
        require(tensor_count(&it.results[0]) == 1,
                "its graph gave a condition of shape %s, expected one element",
                SHAPE_TEXT(&it.results[0].shape));
        going = tensor_int(&it.results[0], 0);
    }
    finish_iteration(&it);
}

static void eval_scan(const Eval *call)
{
    ScanCounts counts = scan_counts(call->attrs, call->arg_count);
    Iteration it = start_iteration(call, SCAN_FIRST_VALUE, 0, counts.states);
    Tensor *slices = it.args + counts.states;
    int64_t trips = slices[0].shape.dims[0];
    for (int i = 0; i < counts.scanned; i++)
        slices[i].shape = shape_without_axis(&slices[i].shape, 0);
    while (it.trips < trips) {
        run_trip(&it);
        for (int i = 0; i < counts.scanned; i++)
            slices[i].data = (char *)slices[i].data + tensor_bytes(&slices[i]);
    }
    finish_iteration(&it);
}

typedef struct {
    Builder b;
    const Op *op;
    const Attrs *attrs;
    Expr *const *args;
    int arg_count, result_count;
    Expr *call; /* the new one, if anything changed */
} Sinking;

/* Which captures some Function still needs as a parameter. */
static bool *captures_to_keep(const Sinking *s, int count)
{
    Arena *scratch = arena_child(s->b.arena);
    bool *keep = ARENA_NEW(s->b.arena, bool, count);
    for (int i = 0; i < s->arg_count - count; i++) {
        Expr *function = s->args[i];
        if (!function || function->kind != EXPR_FUNCTION)
            continue;
        Walk walk = ir_walk(scratch, function_body(function), 0);
        Expr **params = function->args + function_param_count(function) - count;
        for (int k = 0; k < count; k++)
            keep[k] |= walk_place(&walk, params[k]) >= 0 &&
                       !is_known_value(s->args[s->arg_count - count + k]);
    }
    arena_free(scratch);
    return keep;
}

static Expr *without_captures(Builder *b, Expr *function, Expr *const *captures, const bool *keep,
                              int count)
{
    int first = function_param_count(function) - count;
    Expr **values =
        arena_copy(b->arena, function->args, (size_t)function->arg_count, sizeof(Expr *));
    ExprList params = {0}, results = {0};
    for (int i = 0; i < first + count; i++) {
        Expr *capture = i < first ? NULL : captures[i - first];
        if (!capture || keep[i - first])
            vec_push(b->arena, &params, values[i]);
        else if (is_known_value(capture))
            values[i] = is_constant(capture) ? capture : ir_constant(b, capture->type.value);
    }
    Expr *body = ir_inline(b, function, values);
    for (int i = 0; i < result_count(body); i++)
        vec_push(b->arena, &results, ir_result(b, body, i));
    return ir_function(b, params.items, params.count, results.items, results.count);
}

static void sink(void *context)
{
    Sinking *s = context;
    int count = capture_count(s->attrs), first = s->arg_count - count, kept = 0;
    const bool *keep = captures_to_keep(s, count);
    for (int k = 0; k < count; k++)
        kept += keep[k];
    if (kept == count)
        return;
    ExprList args = {0};
    for (int i = 0; i < s->arg_count; i++) {
        Expr *arg = s->args[i];
        if (arg && arg->kind == EXPR_FUNCTION)
            arg = without_captures(&s->b, arg, s->args + first, keep, count);
        if (i < first || keep[i - first])
            vec_push(s->b.arena, &args, arg);
    }
    s->call = ir_call(&s->b, s->op, ATTRS_WITH(&s->b, s->attrs, INT_ATTR("captures", kept)),
                      args.items, args.count, s->result_count);
}

static Expr *try_sinking(Sinking s)
{
    s.b.expands = false; /* each body is bound when it is called */
    Error err;
    /* A constant that breaks a graph is no fault until that graph runs. */
    if (!attempt(sink, &s, &err) && err.kind != ERR_INVALID)
        raise_again(&err);
    return s.call;
}

Expr *sink_captures(Builder *b, Expr *call)
{
    Expr *sunk = try_sinking(
        (Sinking){*b, call->op, call->attrs, call->args, call->arg_count, result_count(call)});
    return sunk ? sunk : call;
}

static void give_results(const Expansion *call, Expr *replacement)
{
    for (int i = 0; replacement && i < call->result_count; i++)
        call->results[i] = ir_result(call->b, replacement, i);
}

static void expand_by_sinking(const Expansion *call)
{
    give_results(call, try_sinking((Sinking){*call->b, call->op, call->attrs, call->args,
                                             call->arg_count, call->result_count}));
}

static void expand_iteration(const Expansion *call)
{
    Expr *hoisted = hoist_from_loop(call);
    if (hoisted)
        give_results(call, hoisted);
    else
        expand_by_sinking(call);
}

Expr *inline_taken_branch(Builder *b, Expr *const *args)
{
    double condition;
    if (!is_known_scalar(args[0], &condition))
        return NULL;
    return ir_inline(b, args[condition != 0 ? 1 : 2], args + IF_FIRST_VALUE);
}

static void expand_if(const Expansion *call)
{
    Expr *taken = inline_taken_branch(call->b, call->args);
    if (taken)
        give_results(call, taken);
    else
        expand_by_sinking(call);
}

#define VALUES_ARG                                         \
    {                                                      \
        "values", VALUE_TYPES, ARG_OPTIONAL | ARG_VARIADIC \
    }
#define CONTROL_FLOW .max_results = ANY_RESULT_COUNT, .flags = OP_DYNAMIC, .precision = EVAL_NATIVE

DEFINE_OP(If, CONTROL_FLOW,
          .args = ARGS({"cond", DT_SET(DT_BOOL)}, {"then_branch", FUNCTION_TYPE},
                       {"else_branch", FUNCTION_TYPE}, VALUES_ARG),
          .attrs = ATTR_SPECS({"captures", ATTR_INT}), .infer = infer_if, .eval = eval_if,
          .expand = expand_if, .vjp = if_vjp);

DEFINE_OP(Loop, CONTROL_FLOW,
          .args = ARGS({"M", DT_SET(DT_I64), ARG_OPTIONAL}, {"cond", DT_SET(DT_BOOL), ARG_OPTIONAL},
                       {"body", FUNCTION_TYPE}, VALUES_ARG),
          .attrs = ATTR_SPECS({"captures", ATTR_INT}, {"item_shapes", ATTR_INTS}),
          .infer = infer_loop, .eval = eval_loop, .expand = expand_iteration, .vjp = iteration_vjp);

DEFINE_OP(Scan, CONTROL_FLOW, .args = ARGS({"body", FUNCTION_TYPE}, VALUES_ARG),
          .attrs = ATTR_SPECS({"captures", ATTR_INT}, {"num_scan_inputs", ATTR_INT, true},
                              {"item_shapes", ATTR_INTS}),
          .infer = infer_scan, .eval = eval_scan, .expand = expand_iteration, .vjp = iteration_vjp);
