#include "ir/ops/control/loop_gradient.h"

#include "ir/ops/control/picks.h"
#include "ir/ops/shared/elements.h"
#include "ir/value/tensor_array.h"

static LoopLayout forward_layout(const Attrs *attrs)
{
    return loop_layout(op_named(attr_string(attrs, "of", "")), attrs,
                       (int)attr_int(attrs, "arg_count", 0));
}

static void infer_loop_gradient(const Infer *call)
{
    Ints wanted = attr_ints(call->attrs, "wanted"), sparse = attr_ints(call->attrs, "sparse");
    const Type *const *values = call->args + forward_layout(call->attrs).first_value;
    for (int i = 0; i < wanted.count; i++)
        call->results[i] = *values[wanted.items[i]];
    for (int i = 0; i < sparse.count; i++) {
        Type *terms = &call->results[sparse.items[i]];
        *terms = tensor_type(wide_type(terms->dtype), SHAPE(UNKNOWN_DIM));
        call->results[wanted.count + i] = tensor_type(DT_I64, SHAPE(UNKNOWN_DIM));
    }
}

/* A host that keeps what the body was called with in each trip, but for the captures. */
typedef struct {
    EvalHost host;
    EvalHost *real;
    int kept_count;
    VEC(const Tensor *) trips;
} Recorder;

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
    Recorder recorder = {{call->host->scratch, arena_child(call->host->scratch), record_trip},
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

static void accumulate(const Tensor *sum, const Tensor *term)
{
    EACH_STRETCH(begin, end, (size_t)tensor_count(sum)) {
        Shape shape = SHAPE((int64_t)(end - begin));
        tensor_accumulate(&(Tensor){sum->dtype, shape, element_at(sum, (int64_t)begin)},
                          &(Tensor){term->dtype, shape, element_at(term, (int64_t)begin)});
    }
    stop_check_found();
}

static void eval_loop_gradient(const Eval *call)
{
    LoopLayout at = forward_layout(call->attrs);
    Ints wanted = attr_ints(call->attrs, "wanted"), sparse = attr_ints(call->attrs, "sparse");
    Recorder forward = replay(call, &at);

    const Tensor *const *values = call->args + at.first_value;
    const Tensor *backward = values[at.values], *const *given = values + at.values + 1;
    int dy_count = call->arg_count - at.first_value - at.values - 1 - (int)sparse.count;
    Tensor *args = EVAL_SCRATCH(call, Tensor, at.first_param + at.values + dy_count + sparse.count);
    Tensor *dy = args + at.first_param + at.values,
           *dx = EVAL_SCRATCH(call, Tensor, call->result_count);
    for (int i = 0; i < at.values; i++)
        args[at.first_param + i] = *values[i];
    int states = 0;
    for (; states < wanted.count && wanted.items[states] < at.states; states++)
        dy[states] = *given[states];
    SparseSum *sums = EVAL_SCRATCH(call, SparseSum, wanted.count);
    for (int i = 0; i < sparse.count; i++) {
        dy[dy_count + i] = *given[dy_count + i];
        sums[sparse.items[i]] = sparse_sum_new(
            call->host->scratch, call->results[sparse.items[i]].dtype, given[dy_count + i]);
    }
    for (int i = states; i < wanted.count; i++)
        if (!sums[i].positions)
            call->results[i] =
                tensor_zeros(call->into, call->results[i].dtype, &call->results[i].shape);

    Arena *arenas[] = {arena_child(call->host->scratch), arena_child(call->host->scratch)};
    for (int trip = forward.trips.count - 1; trip >= 0; trip--) {
        stop_check(STOP_PERIOD);
        memcpy(args, forward.trips.items[trip], (size_t)forward.kept_count * sizeof(Tensor));
        for (int i = states; i < dy_count; i++) {
            require(given[i]->shape.dims[0] == forward.trips.count,
                    "the loop takes a random number of trips, so it has no gradient");
            dy[i] = row_of(given[i], trip);
        }
        arena_reset(arenas[trip % 2]);
        call->host->call(call->host, backward, args, dx, arenas[trip % 2]);
        memcpy(dy, dx, (size_t)states * sizeof(Tensor));
        for (int i = states, places = (int)wanted.count; i < wanted.count; i++) {
            if (sums[i].positions) {
                sparse_sum_add(&sums[i], &dx[i], &dx[places++]);
                continue;
            }
            bool scanned = wanted.items[i] < at.states + at.scanned;
            Tensor sum = scanned ? row_of(&call->results[i], trip) : call->results[i];
            accumulate(&sum, &dx[i]);
        }
    }
    for (int i = 0; i < states; i++) {
        require(shape_equal(&dy[i].shape, &call->results[i].shape),
                "the loop takes a random number of trips, so it has no gradient");
        call->results[i] = tensor_copy(call->into, &dy[i]);
    }
    for (int i = 0; i < sparse.count; i++)
        sparse_sum_give(&sums[sparse.items[i]], call, (int)sparse.items[i], (int)wanted.count + i);
}

DEFINE_OP(LoopGradient, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"values", VALUE_TYPES | DT_SET(DT_FUNCTION), ARG_OPTIONAL | ARG_VARIADIC}),
          .attrs = ATTR_SPECS({"captures", ATTR_INT}, {"num_scan_inputs", ATTR_INT},
                              {"item_shapes", ATTR_INTS}, {"of", ATTR_STRING, true},
                              {"arg_count", ATTR_INT, true}, {"result_types", ATTR_INTS, true},
                              {"wanted", ATTR_INTS, true}, {"sparse", ATTR_INTS}),
          .max_results = ANY_RESULT_COUNT, .flags = OP_DYNAMIC, .precision = EVAL_NATIVE,
          .infer = infer_loop_gradient, .eval = eval_loop_gradient);
