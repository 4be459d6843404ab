/* Pooling over a sliding window, and its gradients. */
#include <math.h>

#include "ir/ops/nn/window.h"
#include "ir/ops/shared/algebra.h"
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"
#include "ir/ops/shared/gradient_rules.h"
#include "ir/value/convert.h"

/* The inputs of one window on one axis, and what an average divides by. */
typedef struct {
    int64_t first, count;
    double divisor;
} Span;

typedef enum { DIVIDE_BY_INPUTS, DIVIDE_BY_PADDED_INPUTS, DIVIDE_BY_ONE } Divisor;

/* One row of outputs in one plane, that is, all positions on the last axis. */
typedef struct {
    int64_t width, dilation;
    const Span *spans;         /* of each output */
    const int64_t *input_rows; /* the offsets in a plane of the input rows that it covers */
    int64_t input_row_count;
    double divisor; /* of the axes before the last */

    void *image;     /* the plane on the windows' input side */
    void *pooled;    /* the row on their output side */
    int64_t *winner; /* for each output, the offset of its largest input, or -1 */
} PoolRow;

static inline Span enter_window(const PoolRow *row, int64_t output)
{
    stop_check(1 + row->spans[output].count * row->input_row_count);
    return row->spans[output];
}

/* Among equals the first wins. */
#define DEFINE_ROW_LOOPS(T)                                                                        \
    static void max_of_##T(const PoolRow *row)                                                     \
    {                                                                                              \
        const T *image = row->image;                                                               \
        for (int64_t o = 0; o < row->width; o++) {                                                 \
            Span span = enter_window(row, o);                                                      \
            bool empty = span.count == 0 || row->input_row_count == 0;                             \
            int64_t winner = empty ? -1 : row->input_rows[0] + span.first;                         \
            T best = -INFINITY;                                                                    \
            for (int64_t r = 0; r < row->input_row_count; r++) {                                   \
                int64_t at = row->input_rows[r] + span.first;                                      \
                for (int64_t k = 0; k < span.count; k++, at += row->dilation) {                    \
                    winner += (at - winner) & -(int64_t)(image[at] > best);                        \
                    best = image[at] > best ? image[at] : best;                                    \
                }                                                                                  \
            }                                                                                      \
            ((T *)row->pooled)[o] = empty ? best : image[winner];                                  \
            row->winner[o] = winner;                                                               \
        }                                                                                          \
    }                                                                                              \
    static void average_of_##T(const PoolRow *row)                                                 \
    {                                                                                              \
        for (int64_t o = 0; o < row->width; o++) {                                                 \
            Span span = enter_window(row, o);                                                      \
            double sum = 0;                                                                        \
            for (int64_t r = 0; r < row->input_row_count; r++)                                     \
                for (int64_t k = 0; k < span.count; k++)                                           \
                    sum += ((T *)row->image)[row->input_rows[r] + span.first + k * row->dilation]; \
            ((T *)row->pooled)[o] = (T)(sum / (row->divisor * span.divisor));                      \
        }                                                                                          \
    }                                                                                              \
    static void spread_of_##T(const PoolRow *row)                                                  \
    {                                                                                              \
        for (int64_t o = 0; o < row->width; o++) {                                                 \
            Span span = enter_window(row, o);                                                      \
            T share = (T)(((T *)row->pooled)[o] / (row->divisor * span.divisor));                  \
            for (int64_t r = 0; r < row->input_row_count; r++)                                     \
                for (int64_t k = 0; k < span.count; k++)                                           \
                    ((T *)row->image)[row->input_rows[r] + span.first + k * row->dilation] +=      \
                        share;                                                                     \
        }                                                                                          \
    }

DEFINE_ROW_LOOPS(float)
DEFINE_ROW_LOOPS(double)

static Span span_of(const WindowAxis *axis, int64_t output, Divisor divisor)
{
    IndexRange taps = window_taps_inside(axis, output);
    Span span = {0, taps.end - taps.begin, 1};
    if (span.count > 0)
        span.first = output * axis->stride - axis->pad_begin + taps.begin * axis->dilation;
    if (divisor == DIVIDE_BY_PADDED_INPUTS)
        taps = multiples_within(output * axis->stride, axis->dilation, axis->kernel,
                                axis->pad_begin + axis->input + axis->pad_end);
    if (divisor != DIVIDE_BY_ONE)
        span.divisor = (double)MAX(taps.end - taps.begin, 1);
    return span;
}

/* Goes through the output rows, and for each through the planes. */
typedef struct {
    Window window;
    Divisor divisor;
    const Tensor *image, *pooled;
    int64_t *input_rows;
    int64_t planes, input_size, output_size;
    int64_t plane, position[MAX_RANK], row_start;
    PoolRow row;
} PoolWalk;

static PoolWalk walk_over(const Eval *call, const Tensor *image, const Tensor *pooled,
                          Divisor divisor)
{
    PoolWalk walk = {window_of_pool(call->attrs, &image->shape), divisor, image, pooled};
    const WindowAxis *last = &walk.window.axes[walk.window.rank - 1];
    Span *spans = EVAL_SCRATCH(call, Span, last->output);
    for (int64_t o = 0; o < last->output; o++)
        spans[o] = span_of(last, o, divisor);
    int64_t most_input_rows = 1;
    for (int i = 0; i < walk.window.rank - 1; i++)
        most_input_rows *= MAX(MIN(walk.window.axes[i].kernel, walk.window.axes[i].input), 1);
    walk.input_rows = EVAL_SCRATCH(call, int64_t, most_input_rows);
    walk.planes = shape_span(&image->shape, 0, 2);
    walk.input_size = window_input_size(&walk.window);
    walk.output_size = window_output_size(&walk.window);
    walk.plane = walk.planes - 1;
    walk.row_start = -last->output;
    walk.row = (PoolRow){last->output, last->dilation, spans, walk.input_rows,
                         .winner = EVAL_SCRATCH(call, int64_t, last->output)};
    return walk;
}

/* Lists the input rows under the current output row, in the order of memory. */
static void find_input_rows(PoolWalk *walk)
{
    int rank = walk->window.rank;
    int64_t count = 1, pitch = walk->window.axes[rank - 1].input;
    walk->input_rows[0] = 0;
    walk->row.divisor = 1;
    for (int i = rank - 2; i >= 0; i--) {
        const WindowAxis *axis = &walk->window.axes[i];
        Span span = span_of(axis, walk->position[i], walk->divisor);
        for (int64_t k = span.count - 1; k >= 0; k--)
            for (int64_t j = 0; j < count; j++)
                walk->input_rows[k * count + j] =
                    walk->input_rows[j] + (span.first + k * axis->dilation) * pitch;
        count *= span.count;
        pitch *= axis->input;
        walk->row.divisor *= span.divisor;
    }
    walk->row.input_row_count = count;
    next_index(walk->position, walk->pooled->shape.dims + 2, rank - 1);
}

static int64_t pooled_offset(const PoolWalk *walk)
{
    return walk->plane * walk->output_size + walk->row_start;
}

static bool next_row(PoolWalk *walk)
{
    if (++walk->plane == walk->planes) {
        walk->plane = 0;
        walk->row_start += walk->row.width;
        if (walk->row_start >= walk->output_size)
            return false;
        find_input_rows(walk);
        stop_check(walk->row.input_row_count);
    }
    walk->row.image = element_at(walk->image, walk->plane * walk->input_size);
    walk->row.pooled = element_at(walk->pooled, pooled_offset(walk));
    return true;
}

#define RUN_ROW(walk, loop) \
    ((walk).image->dtype == DT_F32 ? loop##_of_float : loop##_of_double)(&(walk).row)

#define POOL_ATTRS                                                               \
    SLIDING_ATTRS, {"auto_pad", ATTR_STRING}, {"kernel_shape", ATTR_INTS, true}, \
    {                                                                            \
        "ceil_mode", ATTR_INT                                                    \
    }

static void pool_infer(const Infer *call)
{
    Window window = window_of_pool(call->attrs, &call->args[0]->shape);
    call->results[0].shape = window_output_shape(&window);
    if (call->result_count > 1)
        call->results[1] = tensor_type(DT_I64, call->results[0].shape);
}

static int64_t column_major_offset(const Window *window, int64_t offset)
{
    int64_t flipped = 0;
    for (int i = window->rank - 1; i >= 0; i--) {
        flipped = flipped * window->axes[i].input + offset % window->axes[i].input;
        offset /= window->axes[i].input;
    }
    return flipped;
}

static void write_indices(const PoolWalk *walk, int64_t *indices, bool column_major)
{
    for (int64_t o = 0; o < walk->row.width; o++) {
        int64_t winner = walk->row.winner[o];
        if (winner >= 0 && column_major)
            winner = column_major_offset(&walk->window, winner);
        indices[o] = winner < 0 ? -1 : walk->plane * walk->input_size + winner;
    }
}

static void max_pool_eval(const Eval *call)
{
    const Tensor *y = &call->results[0];
    Tensor image = *call->args[0], pooled = *y;
    bool bytes = dtype_in(y->dtype, INTEGER_TYPES);
    if (bytes) {
        image = tensor_as(call->host->scratch, call->args[0], DT_F32);
        pooled = tensor_new(call->host->scratch, DT_F32, &y->shape);
    }
    bool column_major = attr_int(call->attrs, "storage_order", 0) != 0;
    PoolWalk walk = walk_over(call, &image, &pooled, DIVIDE_BY_ONE);
    while (next_row(&walk)) {
        RUN_ROW(walk, max);
        if (call->result_count > 1)
            write_indices(&walk, element_at(&call->results[1], pooled_offset(&walk)), column_major);
    }
    if (bytes)
        convert_elements(y->dtype, y->data, DT_F32, pooled.data, tensor_count(y));
}

static void max_pool_vjp(const Backward *call)
{
    call->dx[0] = CALL_WITH(call->b, MaxPoolGrad, call->attrs, call->args[0], call->dy[0]);
}

#define MAX_POOL_ATTRS            \
    POOL_ATTRS,                   \
    {                             \
        "storage_order", ATTR_INT \
    }

DEFINE_OP(MaxPool, .args = ARGS({"X", FLOAT_TYPES | DT_SET(DT_I8) | DT_SET(DT_U8)}),
          .attrs = ATTR_SPECS(MAX_POOL_ATTRS), .max_results = 2, .infer = pool_infer,
          .eval = max_pool_eval, .vjp = max_pool_vjp, .cost = COST_BY_SHAPES);

static void max_pool_grad_eval(const Eval *call)
{
    const Tensor *dx = &call->results[0];
    clear_tensor(dx);
    PoolWalk walk = walk_over(call, call->args[0], call->args[1], DIVIDE_BY_ONE);
    double *maxima = EVAL_SCRATCH(call, double, walk.row.width);
    while (next_row(&walk)) {
        walk.row.pooled = maxima;
        RUN_ROW(walk, max);
        for (int64_t o = 0; o < walk.row.width; o++)
            if (walk.row.winner[o] >= 0)
                add_real(dx, walk.plane * walk.input_size + walk.row.winner[o],
                         real_at(call->args[1], pooled_offset(&walk) + o));
    }
}

DEFINE_OP(MaxPoolGrad, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"X", FLOAT_TYPES}, {"dY", LIKE_ARG(0)}),
          .attrs = ATTR_SPECS(MAX_POOL_ATTRS), .infer = infer_like_first,
          .eval = max_pool_grad_eval, .cost = COST_BY_SHAPES);

static Divisor divisor_of(const Op *op, const Attrs *attrs)
{
    if (op == OP(SumPool) || attr_int(attrs, "sum", 0))
        return DIVIDE_BY_ONE;
    return attr_int(attrs, "count_include_pad", 0) ? DIVIDE_BY_PADDED_INPUTS : DIVIDE_BY_INPUTS;
}

static void average_pool_eval(const Eval *call)
{
    PoolWalk walk =
        walk_over(call, call->args[0], &call->results[0], divisor_of(call->op, call->attrs));
    while (next_row(&walk))
        RUN_ROW(walk, average);
}

static void average_pool_vjp(const Backward *call)
{
    Builder *b = call->b;
    const Attrs *attrs = ATTRS_WITH(b, call->attrs, INT_ATTR("sum", call->op == OP(SumPool)));
    attrs = with_result_shape(b, attrs, &call->args[0]->type.shape);
    call->dx[0] = CALL_WITH(b, AveragePoolGrad, attrs, call->dy[0]);
}

#define AVERAGE_POOL_ATTRS            \
    POOL_ATTRS,                       \
    {                                 \
        "count_include_pad", ATTR_INT \
    }

DEFINE_OP(AveragePool, .args = ARGS({"X", FLOAT_TYPES}), .attrs = ATTR_SPECS(AVERAGE_POOL_ATTRS),
          .infer = pool_infer, .eval = average_pool_eval, .vjp = average_pool_vjp,
          .cost = COST_BY_SHAPES);

DEFINE_OP(SumPool, .domain = DOMAIN_INTERNAL, .args = ARGS({"X", FLOAT_TYPES}),
          .attrs = ATTR_SPECS(POOL_ATTRS), .infer = pool_infer, .eval = average_pool_eval,
          .vjp = average_pool_vjp, .cost = COST_BY_SHAPES);

static void average_pool_grad_eval(const Eval *call)
{
    clear_tensor(&call->results[0]);
    PoolWalk walk =
        walk_over(call, &call->results[0], call->args[0], divisor_of(call->op, call->attrs));
    while (next_row(&walk))
        RUN_ROW(walk, spread);
}

DEFINE_OP(AveragePoolGrad, .domain = DOMAIN_INTERNAL, .args = ARGS({"dY", FLOAT_TYPES}),
          .attrs = ATTR_SPECS(AVERAGE_POOL_ATTRS, {"sum", ATTR_INT}, RESULT_SHAPE_ATTR),
          .infer = infer_told_shape, .eval = average_pool_grad_eval, .cost = COST_BY_SHAPES);

static void global_pool_infer(const Infer *call)
{
    infer_require_min_rank(call, 0, 2);
    Shape *y = &call->results[0].shape;
    *y = call->args[0]->shape;
    for (int i = 2; i < y->rank; i++)
        y->dims[i] = 1;
}

static void global_average_pool_eval(const Eval *call)
{
    const Tensor *x = call->args[0], *y = &call->results[0];
    int64_t size = shape_span(&x->shape, 2, x->shape.rank), planes = tensor_count(y);
    PoolRow row = {1, 1, &(Span){0, size, (double)size}, &(int64_t){0}, 1, 1};
    for (int64_t plane = 0; plane < planes; plane++) {
        row.image = element_at(x, plane * size);
        row.pooled = element_at(y, plane);
        (x->dtype == DT_F32 ? average_of_float : average_of_double)(&row);
    }
}

static void global_average_pool_vjp(const Backward *call)
{
    Builder *b = call->b;
    const Shape *x = &call->args[0]->type.shape;
    Expr *share = ir_scalar_like(b, call->dy[0], 1 / (double)MAX(shape_span(x, 2, x->rank), 1));
    call->dx[0] = ir_broadcast_to(b, CALL(b, Mul, call->dy[0], share), x);
}

DEFINE_OP(GlobalAveragePool, .args = ARGS({"X", FLOAT_TYPES}), .infer = global_pool_infer,
          .eval = global_average_pool_eval, .vjp = global_average_pool_vjp, .cost = COST_BY_SHAPES);

static Expr *reduce_spatial_axes(Builder *b, const Op *reduction, Expr *x)
{
    unsigned axes = axis_range(2, x->type.shape.rank);
    return axes ? ir_reduce(b, reduction, x, axes, true) : x;
}

static void global_max_pool_expand(const Expansion *call)
{
    call->results[0] = reduce_spatial_axes(call->b, OP(ReduceMax), call->args[0]);
}

DEFINE_OP(GlobalMaxPool, .args = ARGS({"X", FLOAT_TYPES}), .infer = global_pool_infer,
          .expand = global_max_pool_expand);

static void lp_pool_infer(const Infer *call)
{
    int64_t p = attr_int(call->attrs, "p", 2);
    require(p > 0, "'p' must be positive, but is %" PRId64, p);
    (call->op == OP(LpPool) ? pool_infer : global_pool_infer)(call);
}

static void lp_pool_expand(const Expansion *call)
{
    Builder *b = call->b;
    DType dtype = call->args[0]->type.dtype;
    double p = (double)attr_int(call->attrs, "p", 2);
    Expr *x = ir_widen(b, call->args[0]);
    Expr *powers = CALL(b, Pow, CALL(b, Abs, x), ir_scalar_like(b, x, p));
    Expr *sums = call->op == OP(LpPool)
                     ? CALL_WITH(b, SumPool, attrs_without(b->arena, call->attrs, "p"), powers)
                     : reduce_spatial_axes(b, OP(ReduceSum), powers);
    /* The root is infinitely steep at 0, so a window of zeros goes around it. */
    Expr *is_zero = ir_equals(b, sums, 0);
    Expr *roots = CALL(b, Pow, ir_fill_where(b, is_zero, 1, sums), ir_scalar_like(b, x, 1 / p));
    call->results[0] = ir_cast(b, ir_fill_where(b, is_zero, 0, roots), dtype);
}

DEFINE_OP(LpPool, .args = ARGS({"X", FLOAT_TYPES}),
          .attrs = ATTR_SPECS(POOL_ATTRS, {"p", ATTR_INT}), .infer = lp_pool_infer,
          .expand = lp_pool_expand);

DEFINE_OP(GlobalLpPool, .args = ARGS({"X", FLOAT_TYPES}), .attrs = ATTR_SPECS({"p", ATTR_INT}),
          .infer = lp_pool_infer, .expand = lp_pool_expand);
