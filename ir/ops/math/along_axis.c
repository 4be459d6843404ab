/* Operators that work on each line along one axis: softmaxes, ArgMax and ArgMin, running totals. */
#include <math.h>
#include <string.h>

#include "ir/ops/math/reduce.h"
#include "ir/ops/shared/elements.h"
#include "ir/ops/shared/elementwise.h"
#include "ir/value/convert.h"

static AxisSplit lines_along(const Shape *shape, int64_t axis)
{
    return split_at_axis(shape, axis_in(axis, shape->rank));
}

static int64_t line_start(const AxisSplit *lines, int64_t line)
{
    return line / lines->inner * lines->length * lines->inner + line % lines->inner;
}

static void softmax_infer(const Infer *call)
{
    if (infer_ranks_known(call))
        axis_in(attr_int(call->attrs, "axis", -1), call->args[0]->shape.rank);
    infer_like_first(call);
}

static void softmax_eval(const Eval *call)
{
    AxisSplit lines = lines_along(&call->args[0]->shape, attr_int(call->attrs, "axis", -1));
    int64_t pitch = lines.inner, end = lines.length * pitch;
    bool logarithm = call->op == OP(LogSoftmax);
    for (int64_t line = 0; line < lines.outer * lines.inner; line++) {
        const double *x = (const double *)call->args[0]->data + line_start(&lines, line);
        double *y = (double *)call->results[0].data + line_start(&lines, line);
        double peak = -INFINITY, total = 0;
        for (int64_t i = 0; i < end; i += pitch) {
            stop_check(1);
            peak = MAX(x[i], peak);
        }
        for (int64_t i = 0; i < end; i += pitch) {
            stop_check(1);
            total += y[i] = exp(x[i] - peak);
        }
        double log_total = log(total);
        for (int64_t i = 0; i < end; i += pitch) {
            stop_check(1);
            y[i] = logarithm ? x[i] - peak - log_total : y[i] / total;
        }
    }
}

static Expr *sum_along(const Backward *call, Expr *x)
{
    int axis = axis_in(attr_int(call->attrs, "axis", -1), x->type.shape.rank);
    return ir_reduce(call->b, OP(ReduceSum), x, 1U << axis, true);
}

static bool comes_from_selection(const Expr *dy)
{
    while (is_call(dy, OP(Cast)) || is_call(dy, OP(Pad)) ||
           (dy->kind == EXPR_CALL && dy->op->fusion == FUSE_VIEW))
        dy = dy->args[0];
    return is_call(dy, OP(Where));
}

/* A line of -inf has NaN for its softmax, and attention selects zeros in its place. Such a line
 * must get no gradient, so behind a selection NaN times zero is zero. */
static Expr *times_softmax(const Backward *call, Expr *x)
{
    Builder *b = call->b;
    Expr *product = ir_mul(b, call->results[0], x);
    return comes_from_selection(call->dy[0]) ? ir_fill_where(b, ir_equals(b, x, 0), 0, product)
                                             : product;
}

static void softmax_gradient_eval(const Eval *call)
{
    AxisSplit lines = lines_along(&call->args[0]->shape, -1);
    const double *y = call->args[0]->data, *dy = call->args[1]->data;
    double *dx = call->results[0].data;
    for (int64_t at = 0; at < lines.outer * lines.length; at += lines.length) {
        double mean = 0;
        for (int64_t i = at; i < at + lines.length; i++) {
            stop_check(1);
            mean += y[i] * dy[i];
        }
        for (int64_t i = at; i < at + lines.length; i++) {
            stop_check(1);
            dx[i] = y[i] * (dy[i] - mean);
        }
    }
}

/* The gradient of a Softmax along the last axis, from its result. */
DEFINE_OP(SoftmaxGrad, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"Y", FLOAT_TYPES}, {"dY", LIKE_ARG(0)}), .precision = EVAL_DOUBLE,
          .infer = infer_like_first, .eval = softmax_gradient_eval, .cost = COST_BY_SHAPES);

static Expr *softmax_gradient(Builder *b, const Backward *call, Expr *y, Expr *dy)
{
    int rank = y->type.shape.rank;
    if (axis_in(attr_int(call->attrs, "axis", -1), rank) == rank - 1 && !comes_from_selection(dy))
        return CALL(b, SoftmaxGrad, y, dy);
    return times_softmax(call, ir_sub(b, dy, sum_along(call, times_softmax(call, dy))));
}

UNARY_GRADIENT(Softmax, softmax_gradient(b, call, y, dy))
UNARY_GRADIENT(LogSoftmax, ir_sub(b, dy, ir_mul(b, CALL(b, Exp, y), sum_along(call, dy))))

#define SOFTMAX(id, ...)                                                                         \
    DEFINE_OP(id, .args = ARGS({"input", FLOAT_TYPES}), .attrs = ATTR_SPECS({"axis", ATTR_INT}), \
              .cost = COST_BY_SHAPES, .infer = softmax_infer, __VA_ARGS__)

SOFTMAX(Softmax, .precision = EVAL_DOUBLE, .eval = softmax_eval, .vjp = Softmax_vjp);
SOFTMAX(LogSoftmax, .precision = EVAL_DOUBLE, .eval = softmax_eval, .vjp = LogSoftmax_vjp);

typedef struct {
    AxisSplit lines;
    bool smallest, last;
} Search;

/* Lines that lie side by side advance together, so memory is read in order. A NaN wins. */
#define DEFINE_SEARCH(name, Element)                                                            \
    static void name(Search search, const void *data, void *scratch, int64_t *places)           \
    {                                                                                           \
        typedef Element T;                                                                      \
        const T *x = data;                                                                      \
        T *best = scratch;                                                                      \
        int64_t inner = search.lines.inner;                                                     \
        for (int64_t o = 0; o < search.lines.outer; o++, places += inner) {                     \
            for (int64_t k = 0; k < search.lines.length; k++, x += inner) {                     \
                stop_check(inner);                                                              \
                for (int64_t i = 0; i < inner; i++) {                                           \
                    if (k > 0 && (search.smallest ? x[i] > best[i] : x[i] < best[i]))           \
                        continue;                                                               \
                    if (k > 0 && (isnan((double)best[i]) || (x[i] == best[i] && !search.last))) \
                        continue;                                                               \
                    best[i] = x[i];                                                             \
                    places[i] = k;                                                              \
                }                                                                               \
            }                                                                                   \
        }                                                                                       \
    }

DEFINE_SEARCH(search_f32, float)
DEFINE_SEARCH(search_f64, double)
DEFINE_SEARCH(search_i64, int64_t)
DEFINE_SEARCH(search_u64, uint64_t)

static void find_extremes(const Eval *call, Search search, int64_t *places)
{
    Tensor x = tensor_as(call->host->scratch, call->args[0], wide_type(call->args[0]->dtype));
    void *best = EVAL_SCRATCH(call, int64_t, search.lines.inner);
    if (x.dtype == DT_F32)
        search_f32(search, x.data, best, places);
    else if (x.dtype == DT_F64)
        search_f64(search, x.data, best, places);
    else if (x.dtype == DT_I64)
        search_i64(search, x.data, best, places);
    else
        search_u64(search, x.data, best, places);
}

static void hardmax_eval(const Eval *call)
{
    AxisSplit lines = lines_along(&call->args[0]->shape, attr_int(call->attrs, "axis", -1));
    int64_t *places = EVAL_SCRATCH(call, int64_t, lines.outer * lines.inner);
    find_extremes(call, (Search){lines}, places);
    double *y = memset(call->results[0].data, 0, tensor_bytes(&call->results[0]));
    for (int64_t line = 0; line < lines.outer * lines.inner; line++)
        y[line_start(&lines, line) + places[line] * lines.inner] = 1;
}

SOFTMAX(Hardmax, .precision = EVAL_DOUBLE, .eval = hardmax_eval, .vjp = vjp_zero);

static void arg_extreme_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    Type *result = &call->results[0];
    result->dtype = DT_I64;
    if (x->rank == UNKNOWN_RANK)
        return;
    int axis = axis_in(attr_int(call->attrs, "axis", 0), x->rank);
    result->shape = reduced_shape(x, 1U << axis, attr_int(call->attrs, "keepdims", 1));
    require(x->dims[axis] != 0 || shape_count(&result->shape) <= 0,
            "axis %d of shape %s is empty, so it has no extreme", axis, SHAPE_TEXT(x));
}

static void arg_extreme_eval(const Eval *call)
{
    Search search = {lines_along(&call->args[0]->shape, attr_int(call->attrs, "axis", 0)),
                     call->op == OP(ArgMin), attr_int(call->attrs, "select_last_index", 0)};
    find_extremes(call, search, call->results[0].data);
}

#define ARG_EXTREME(id)                                                       \
    DEFINE_OP(id, .args = ARGS({"data", NUMBER_TYPES}),                       \
              .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"keepdims", ATTR_INT}, \
                                  {"select_last_index", ATTR_INT}),           \
              .cost = COST_BY_SHAPES, .infer = arg_extreme_infer, .eval = arg_extreme_eval)

ARG_EXTREME(ArgMax);
ARG_EXTREME(ArgMin);

static void running_infer(const Infer *call)
{
    const Type *x = call->args[0], *axis = call->args[1];
    require_broadcasts_to(&axis->shape, &SHAPE(1), "the axis");
    if (axis->value && x->shape.rank != UNKNOWN_RANK)
        axis_in(tensor_int(axis->value, 0), x->shape.rank);
    infer_like_first(call);
}

#define DEFINE_RUNNING(name, Element)                                                          \
    static void name(const Eval *call, AxisSplit lines, const void *from, void *to)            \
    {                                                                                          \
        typedef Element T;                                                                     \
        bool product = call->op == OP(CumProd), reverse = attr_int(call->attrs, "reverse", 0); \
        bool exclusive = attr_int(call->attrs, "exclusive", 0);                                \
        T *totals = EVAL_SCRATCH(call, T, lines.inner);                                        \
        for (int64_t o = 0; o < lines.outer; o++) {                                            \
            for (int64_t k = 0; k < lines.length; k++) {                                       \
                stop_check(lines.inner);                                                       \
                int64_t at =                                                                   \
                    (o * lines.length + (reverse ? lines.length - 1 - k : k)) * lines.inner;   \
                for (int64_t i = 0; i < lines.inner; i++) {                                    \
                    T before = k == 0 ? product : totals[i], x = ((const T *)from)[at + i];    \
                    totals[i] = product ? before * x : before + x;                             \
                    ((T *)to)[at + i] = exclusive ? before : totals[i];                        \
                }                                                                              \
            }                                                                                  \
        }                                                                                      \
    }

DEFINE_RUNNING(running_f32, float)
DEFINE_RUNNING(running_f64, double)
DEFINE_RUNNING(running_bits, uint64_t)

static void running_eval(const Eval *call)
{
    const Tensor *y = &call->results[0];
    AxisSplit lines = lines_along(&y->shape, tensor_int(call->args[1], 0));
    Tensor x = tensor_as(call->host->scratch, call->args[0], wide_type(y->dtype));
    if (x.dtype == DT_F32) {
        running_f32(call, lines, x.data, y->data);
    } else if (x.dtype == DT_F64) {
        running_f64(call, lines, x.data, y->data);
    } else if (x.dtype == y->dtype) {
        running_bits(call, lines, x.data, y->data);
    } else {
        running_bits(call, lines, x.data, x.data);
        convert_elements(y->dtype, y->data, x.dtype, x.data, tensor_count(y));
    }
}

/* For each element, the sum of `terms` over the results that it is part of. */
static Expr *sum_backwards(const Backward *call, Expr *terms)
{
    Builder *b = call->b;
    Attr opposite = INT_ATTR("reverse", !attr_int(call->attrs, "reverse", 0));
    return CALL_WITH(b, CumSum, ATTRS_WITH(b, call->attrs, opposite), terms, call->args[1]);
}

static void cum_sum_vjp(const Backward *call)
{
    call->dx[0] = sum_backwards(call, call->dy[0]);
}

/* Dividing by x fails at zeros. The first of a line gets the products that leave it out; the
 * later ones get nothing, as the first hides them. */
static void cum_prod_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *x = call->args[0], *axis = call->args[1], *dy = call->dy[0];
    Expr *is_zero = ir_equals(b, x, 0);
    const Attrs *inclusive = attrs_without(b->arena, call->attrs, "exclusive");
    Expr *zeros_so_far = CALL_WITH(b, CumSum, inclusive, ir_cast(b, is_zero, x->type.dtype), axis);
    Expr *is_first = CALL(b, And, is_zero, ir_equals(b, zeros_so_far, 1));
    Expr *without = CALL_WITH(b, CumProd, call->attrs, ir_fill_where(b, is_first, 1, x), axis);
    Expr *usual = ir_div(b, sum_backwards(call, ir_mul(b, dy, call->results[0])),
                         ir_fill_where(b, is_zero, 1, x));
    call->dx[0] = CALL(b, Where, is_first, sum_backwards(call, ir_mul(b, dy, without)), usual);
}

#define RUNNING(id, gradient)                                                       \
    DEFINE_OP(id, .args = ARGS({"x", NUMBER_TYPES}, {"axis", INDEX_TYPES}),         \
              .attrs = ATTR_SPECS({"exclusive", ATTR_INT}, {"reverse", ATTR_INT}),  \
              .cost = COST_BY_SHAPES, .infer = running_infer, .eval = running_eval, \
              .vjp = (gradient))

RUNNING(CumSum, cum_sum_vjp);
RUNNING(CumProd, cum_prod_vjp);
