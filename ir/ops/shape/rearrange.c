/* Operators that keep a tensor's shape and blank, reorder or replace parts of it. */
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"
#include "ir/ops/shared/gradient_rules.h"

static void trilu_infer(const Infer *call)
{
    infer_require_min_rank(call, 0, 2);
    infer_require_single(call, 1);
    call->results[0].shape = call->args[0]->shape;
}

static void trilu_eval(const Eval *call)
{
    const Tensor *y = &call->results[0];
    AxisSplit matrix = split_at_axis(&y->shape, y->shape.rank - 2);
    int64_t k = call->args[1] ? tensor_int(call->args[1], 0) : 0;
    k = MIN(MAX(k, -matrix.length), matrix.inner);
    bool upper = attr_int(call->attrs, "upper", 1) != 0;
    eval_copy_first(call);
    for (int64_t row = 0; row < matrix.outer * matrix.length; row++) {
        stop_check(matrix.inner);
        int64_t edge = MIN(MAX(row % matrix.length + k + !upper, 0), matrix.inner);
        fill_elements(element_at(y, row * matrix.inner + (upper ? 0 : edge)), NULL,
                      dtype_size(y->dtype), upper ? edge : matrix.inner - edge);
    }
}

/* For an operator that is its own transpose. */
static void symmetric_vjp(const Backward *call)
{
    call->dx[0] = reapply(call, call->dy[0], call->arg_count);
}

DEFINE_OP(Trilu, .args = ARGS({"input", TENSOR_TYPES}, {"k", INT64_ONLY, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"upper", ATTR_INT}), .precision = EVAL_NATIVE, .infer = trilu_infer,
          .eval = trilu_eval, .vjp = symmetric_vjp, .cost = COST_BY_SHAPES);

static int batch_axis_of(const Attrs *attrs)
{
    int64_t batch = attr_int(attrs, "batch_axis", 1), time = attr_int(attrs, "time_axis", 0);
    require((batch == 0 && time == 1) || (batch == 1 && time == 0),
            "one of 'batch_axis' and 'time_axis' must be 0 and the other 1");
    return (int)batch;
}

static void reverse_sequence_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    int batch_axis = batch_axis_of(call->attrs);
    infer_require_min_rank(call, 0, 2);
    infer_require_shape(call, 1, SHAPE(shape_dim(x, batch_axis)));
    call->results[0].shape = *x;
}

static void reverse_sequence_eval(const Eval *call)
{
    const Tensor *x = call->args[0];
    const int64_t *lengths = call->args[1]->data;
    int batch_axis = batch_axis_of(call->attrs);
    int64_t pitches[] = {x->shape.dims[1], 1}, steps = x->shape.dims[1 - batch_axis];
    int64_t time_pitch = pitches[1 - batch_axis];
    size_t size = (size_t)shape_span(&x->shape, 2, x->shape.rank) * dtype_size(x->dtype);
    for (int64_t n = 0; n < x->shape.dims[batch_axis]; n++) {
        stop_check(steps);
        int64_t length = lengths[n], base = n * pitches[batch_axis];
        require(length >= 0 && length <= steps,
                "sequence length %" PRId64 " is out of range [0, %" PRId64 "]", length, steps);
        for (int64_t t = 0; t < steps; t++)
            copy_item(call->results[0].data, base + t * time_pitch, x->data,
                      base + (t < length ? length - 1 - t : t) * time_pitch, size);
    }
}

DEFINE_OP(ReverseSequence, .args = ARGS({"input", TENSOR_TYPES}, {"sequence_lens", INT64_ONLY}),
          .attrs = ATTR_SPECS({"batch_axis", ATTR_INT}, {"time_axis", ATTR_INT}),
          .precision = EVAL_NATIVE, .infer = reverse_sequence_infer, .eval = reverse_sequence_eval,
          .vjp = symmetric_vjp, .cost = COST_BY_SHAPES);

static int cache_axis(const Attrs *attrs, const Shape *cache)
{
    int axis = axis_in(attr_int(attrs, "axis", -2), cache->rank);
    require(axis > 0, "'axis' cannot be the batch axis");
    return axis;
}

static bool is_circular(const Attrs *attrs)
{
    return ATTR_CHOICE(attrs, "mode", "linear", "circular") == 1;
}

static void tensor_scatter_infer(const Infer *call)
{
    const Shape *cache = &call->args[0]->shape, *update = &call->args[1]->shape;
    is_circular(call->attrs);
    call->results[0].shape = *cache;
    if (cache->rank == UNKNOWN_RANK)
        return;
    int axis = cache_axis(call->attrs, cache);
    Shape expected = *cache;
    expected.dims[axis] = UNKNOWN_DIM;
    infer_require_shape(call, 1, expected);
    infer_require_shape(call, 2, SHAPE(cache->dims[0]));
    require(update->rank == UNKNOWN_RANK || cache->dims[axis] < 0 ||
                update->dims[axis] <= cache->dims[axis],
            "the update %s is longer than the cache %s", SHAPE_TEXT(update), SHAPE_TEXT(cache));
}

static void tensor_scatter_eval(const Eval *call)
{
    const Tensor *update = call->args[1], *y = &call->results[0];
    int axis = cache_axis(call->attrs, &y->shape);
    AxisSplit cache = split_at_axis(&y->shape, axis);
    int64_t count = update->shape.dims[axis], per_batch = cache.outer / y->shape.dims[0];
    size_t size = (size_t)cache.inner * dtype_size(y->dtype);
    bool circular = is_circular(call->attrs);
    eval_copy_first(call);
    for (int64_t outer = 0; outer < cache.outer; outer++) {
        int64_t start = call->args[2] ? tensor_int(call->args[2], outer / per_batch) : 0;
        int64_t last = circular ? INT64_MAX : cache.length - count;
        require(start >= 0 && start <= last,
                "write index %" PRId64 " is out of range [0, %" PRId64 "]", start, last);
        start %= cache.length;
        for (int64_t i = 0; i < count; i++)
            copy_item(y->data, outer * cache.length + (start + i) % cache.length, update->data,
                      outer * count + i, size);
    }
}

static void tensor_scatter_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *dy = call->dy[0], *starts = call->args[2];
    const Shape *update = &call->args[1]->type.shape;
    Expr *places = CALL_WITH(b, TensorScatter, call->attrs, ir_full(b, DT_I64, &dy->type.shape, 0),
                             ir_positions(b, update), starts);
    call->dx[0] =
        CALL_WITH(b, TensorScatter, call->attrs, dy, ir_full(b, dy->type.dtype, update, 0), starts);
    call->dx[1] = ir_sum_by_position(b, dy, places, update);
}

DEFINE_OP(TensorScatter,
          .args = ARGS({"past_cache", TENSOR_TYPES}, {"update", LIKE_ARG(0)},
                       {"write_indices", INT64_ONLY, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"mode", ATTR_STRING}), .precision = EVAL_NATIVE,
          .infer = tensor_scatter_infer, .eval = tensor_scatter_eval, .vjp = tensor_scatter_vjp,
          .cost = COST_BY_SHAPES);
