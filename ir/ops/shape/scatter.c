/* The element-wise and the N-dimensional gathers, and the scatters that mirror them. */
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"
#include "ir/ops/shared/gradient_rules.h"
#include "ir/value/convert.h"

/* Which runs of the data an index tensor selects. */
typedef struct {
    int64_t *starts; /* in runs */
    int64_t count, length;
} Runs;

static bool is_element_wise(const Op *op)
{
    return op == OP(GatherElements) || op == OP(ScatterElements);
}

static Runs element_runs(const Eval *call)
{
    const Shape *data = &call->args[0]->shape, *shape = &call->args[1]->shape;
    const int64_t *indices = eval_indices(call, 1);
    int axis = axis_in(attr_int(call->attrs, "axis", 0), data->rank), last = data->rank - 1;
    Runs runs = {NULL, shape_count(shape), 1};
    runs.starts = arena_buffer(call->host->scratch, (size_t)runs.count, sizeof(int64_t));
    int64_t strides[MAX_RANK], position[MAX_RANK] = {0};
    shape_strides(data, strides);
    int64_t pitch = strides[axis], size = data->dims[axis];
    strides[axis] = 0;
    for (int64_t i = 0; i < runs.count; next_index(position, shape->dims, last)) {
        stop_check(shape->dims[last]);
        int64_t base = 0;
        for (int a = 0; a < last; a++)
            base += position[a] * strides[a];
        for (int64_t end = i + shape->dims[last]; i < end; i++, base += strides[last])
            runs.starts[i] = base + index_in(indices[i], size) * pitch;
    }
    return runs;
}

static Runs tuple_runs(const Eval *call)
{
    const Shape *data = &call->args[0]->shape, *shape = &call->args[1]->shape;
    const int64_t *indices = eval_indices(call, 1);
    int batch_rank = (int)attr_int(call->attrs, "batch_dims", 0), last = shape->rank - 1;
    int end = batch_rank + (int)shape->dims[last];
    int64_t per_batch = shape_span(shape, batch_rank, last);
    Runs runs = {NULL, shape_span(shape, 0, last), shape_span(data, end, data->rank)};
    runs.starts = arena_buffer(call->host->scratch, (size_t)runs.count, sizeof(int64_t));
    for (int64_t i = 0; i < runs.count; i++) {
        stop_check(1);
        int64_t start = batch_rank > 0 ? i / per_batch : 0;
        for (int a = batch_rank; a < end; a++)
            start = start * data->dims[a] + index_in(*indices++, data->dims[a]);
        runs.starts[i] = start;
    }
    return runs;
}

static Runs selected_runs(const Eval *call)
{
    return is_element_wise(call->op) ? element_runs(call) : tuple_runs(call);
}

static Shape element_selection(const Infer *call)
{
    const Shape *data = &call->args[0]->shape, *indices = &call->args[1]->shape;
    if (data->rank == UNKNOWN_RANK)
        return *indices;
    int axis = axis_in(attr_int(call->attrs, "axis", 0), data->rank);
    if (indices->rank == UNKNOWN_RANK)
        return shape_of_rank(data->rank);
    bool fits = indices->rank == data->rank;
    for (int i = 0; fits && i < data->rank; i++)
        fits = i == axis || data->dims[i] < 0 || indices->dims[i] <= data->dims[i];
    require(fits, "indices of shape %s do not fit in data of shape %s", SHAPE_TEXT(indices),
            SHAPE_TEXT(data));
    return *indices;
}

static Shape tuple_selection(const Infer *call)
{
    const Shape *data = &call->args[0]->shape, *indices = &call->args[1]->shape;
    int64_t batch_rank = attr_int(call->attrs, "batch_dims", 0);
    require(batch_rank >= 0 && batch_rank < MAX_RANK, "'batch_dims' is %" PRId64, batch_rank);
    infer_require_min_rank(call, 0, (int)batch_rank + 1);
    infer_require_min_rank(call, 1, (int)batch_rank + 1);
    if (data->rank == UNKNOWN_RANK || indices->rank == UNKNOWN_RANK ||
        indices->dims[indices->rank - 1] < 0)
        return UNKNOWN_SHAPE;
    Shape selection = *indices;
    int64_t end = batch_rank + indices->dims[--selection.rank];
    require(end <= data->rank, "indices of shape %s address more axes than %s has",
            SHAPE_TEXT(indices), SHAPE_TEXT(data));
    for (int i = 0; i < batch_rank; i++)
        selection.dims[i] = dim_unify(data->dims[i], indices->dims[i], "the batch sizes");
    for (int64_t i = end; i < data->rank; i++)
        shape_append(&selection, data->dims[i]);
    return selection;
}

static Shape selection_shape(const Infer *call)
{
    return is_element_wise(call->op) ? element_selection(call) : tuple_selection(call);
}

static void gather_infer(const Infer *call)
{
    call->results[0].shape = selection_shape(call);
}

static void gather_eval(const Eval *call)
{
    Runs runs = selected_runs(call);
    size_t size = (size_t)runs.length * dtype_size(call->args[0]->dtype);
    for (int64_t i = 0; i < runs.count; i++) {
        stop_check(runs.length);
        copy_item(call->results[0].data, i, call->args[0]->data, runs.starts[i], size);
    }
}

DEFINE_OP(GatherElements, .args = ARGS({"data", TENSOR_TYPES}, {"indices", INDEX_TYPES}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}), .precision = EVAL_NATIVE, .infer = gather_infer,
          .eval = gather_eval, .vjp = vjp_by_position, .cost = COST_BY_SHAPES);

DEFINE_OP(GatherND, .args = ARGS({"data", TENSOR_TYPES}, {"indices", INDEX_TYPES}),
          .attrs = ATTR_SPECS({"batch_dims", ATTR_INT}), .precision = EVAL_NATIVE,
          .infer = gather_infer, .eval = gather_eval, .vjp = vjp_by_position,
          .cost = COST_BY_SHAPES);

typedef enum { REPLACE, COMBINE_ADD, COMBINE_MUL, COMBINE_MAX, COMBINE_MIN } Combination;

static Combination combination_of(const Attrs *attrs)
{
    return (Combination)ATTR_CHOICE(attrs, "reduction", "none", "add", "mul", "max", "min");
}

static void scatter_infer(const Infer *call)
{
    infer_require_shape(call, 2, selection_shape(call));
    require(combination_of(call->attrs) == REPLACE ||
                dtype_in(call->args[0]->dtype, NUMBER_TYPES | DT_SET(DT_BOOL)),
            "cannot reduce elements of type %s", dtype_name(call->args[0]->dtype));
    call->results[0].shape = call->args[0]->shape;
}

/* Sums and products are taken in `Wrapping`, which for integers is unsigned. */
#define DEFINE_COMBINE(name, T, Wrapping)                                                          \
    static void name(Combination how, const Runs *runs, void *data, const void *updates)           \
    {                                                                                              \
        for (int64_t i = 0, from = 0; i < runs->count; i++)                                        \
            for (int64_t j = 0, to = runs->starts[i] * runs->length; j < runs->length; j++) {      \
                stop_check(1);                                                                     \
                T old = ((T *)data)[to + j], update = ((const T *)updates)[from++];                \
                ((T *)data)[to + j] = how == COMBINE_ADD   ? (T)((Wrapping)old + (Wrapping)update) \
                                      : how == COMBINE_MUL ? (T)((Wrapping)old * (Wrapping)update) \
                                      : how == COMBINE_MAX ? MAX(old, update)                      \
                                                           : MIN(old, update);                     \
            }                                                                                      \
    }

DEFINE_COMBINE(combine_floats, float, float)
DEFINE_COMBINE(combine_doubles, double, double)
DEFINE_COMBINE(combine_signed, int64_t, uint64_t)
DEFINE_COMBINE(combine_unsigned, uint64_t, uint64_t)

static void scatter_eval(const Eval *call)
{
    const Tensor *y = &call->results[0];
    Runs runs = selected_runs(call);
    Combination how = combination_of(call->attrs);
    eval_copy_first(call);
    if (how == REPLACE) {
        size_t size = (size_t)runs.length * dtype_size(y->dtype);
        for (int64_t i = 0; i < runs.count; i++) {
            stop_check(runs.length);
            copy_item(y->data, runs.starts[i], call->args[2]->data, i, size);
        }
        return;
    }
    DType dtype = wide_type(y->dtype);
    Tensor sums = tensor_as(call->host->scratch, y, dtype);
    Tensor updates = tensor_as(call->host->scratch, call->args[2], dtype);
    (dtype == DT_F32   ? combine_floats
     : dtype == DT_F64 ? combine_doubles
     : dtype == DT_I64 ? combine_signed
                       : combine_unsigned)(how, &runs, sums.data, updates.data);
    if (dtype != y->dtype)
        convert_elements(y->dtype, y->data, dtype, sums.data, tensor_count(y));
}

/* The scatter of a gradient rule on other operands, and the gather that mirrors it. */
static Expr *scatter_again(const Backward *call, const char *reduction, Expr *data, Expr *updates)
{
    const Attrs *attrs = ATTRS_WITH(call->b, call->attrs, STRING_ATTR("reduction", reduction));
    return ir_call(call->b, call->op, attrs, EXPRS(data, call->args[1], updates), 1);
}

static Expr *gather_back(const Backward *call, Expr *data)
{
    const Op *gather = is_element_wise(call->op) ? OP(GatherElements) : OP(GatherND);
    return ir_call(call->b, gather, attrs_without(call->b->arena, call->attrs, "reduction"),
                   EXPRS(data, call->args[1]), 1);
}

static Expr *one_where_equal(Builder *b, Expr *x, Expr *y)
{
    return ir_cast(b, CALL(b, Equal, x, y), x->type.dtype);
}

/* Of several updates to one place, only the last counts. */
static void replace_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *dy = call->dy[0], *zero = ir_scalar_like(b, dy, 0);
    Expr *positions = ir_positions(b, &call->args[2]->type.shape);
    Expr *writers = scatter_again(call, "none", ir_full(b, DT_I64, &dy->type.shape, 0), positions);
    Expr *untouched = CALL(b, Equal, writers, ir_scalar(b, DT_I64, 0));
    Expr *survives = CALL(b, Equal, gather_back(call, writers), positions);
    call->dx[0] = CALL(b, Where, untouched, dy, zero);
    call->dx[2] = CALL(b, Where, survives, gather_back(call, dy), zero);
}

/* The product of the other factors. Zeros are counted apart, so that nothing divides by one. */
static void product_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *zero = ir_scalar_like(b, call->dy[0], 0), *is_zero[3], *nonzero[3];
    for (int i = 0; i < 3; i += 2) {
        is_zero[i] = one_where_equal(b, call->args[i], zero);
        nonzero[i] = CALL(b, Add, call->args[i], is_zero[i]);
    }
    Expr *zeros = scatter_again(call, "add", is_zero[0], is_zero[2]);
    Expr *scaled = CALL(b, Mul, call->dy[0], scatter_again(call, "mul", nonzero[0], nonzero[2]));
    for (int i = 0; i < 3; i += 2) {
        Expr *no_other_zero = CALL(b, Equal, i ? gather_back(call, zeros) : zeros, is_zero[i]);
        Expr *others = CALL(b, Div, i ? gather_back(call, scaled) : scaled, nonzero[i]);
        call->dx[i] = CALL(b, Where, no_other_zero, others, zero);
    }
}

/* Ties share equally. */
static void extremum_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *data_wins = one_where_equal(b, call->args[0], call->results[0]);
    Expr *update_wins = one_where_equal(b, call->args[2], gather_back(call, call->results[0]));
    Expr *share = CALL(b, Div, call->dy[0], scatter_again(call, "add", data_wins, update_wins));
    call->dx[0] = CALL(b, Mul, share, data_wins);
    call->dx[2] = CALL(b, Mul, gather_back(call, share), update_wins);
}

static void scatter_vjp(const Backward *call)
{
    Combination how = combination_of(call->attrs);
    if (how == COMBINE_ADD) {
        call->dx[0] = call->dy[0];
        call->dx[2] = gather_back(call, call->dy[0]);
    } else {
        (how == REPLACE ? replace_vjp : how == COMBINE_MUL ? product_vjp : extremum_vjp)(call);
    }
}

#define SCATTER                                                                               \
    .args = ARGS({"data", TENSOR_TYPES}, {"indices", INDEX_TYPES}, {"updates", LIKE_ARG(0)}), \
    .precision = EVAL_NATIVE, .infer = scatter_infer, .eval = scatter_eval, .vjp = scatter_vjp

DEFINE_OP(ScatterElements, SCATTER,
          .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"reduction", ATTR_STRING}),
          .cost = COST_BY_SHAPES);
DEFINE_OP(ScatterND, SCATTER, .attrs = ATTR_SPECS({"reduction", ATTR_STRING}),
          .cost = COST_BY_SHAPES);
