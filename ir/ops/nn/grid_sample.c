/* Sampling an image at given points, and the grid of points that an affine map gives. */
#include <math.h>

#include "ir/ops/nn/blend.h"
#include "ir/ops/nn/resize.h"
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"
#include "ir/ops/shared/gradient_rules.h"
#include "ir/value/convert.h"

typedef enum { OUTSIDE_ZEROS, OUTSIDE_BORDER, OUTSIDE_REFLECTION } Outside;

enum { MOST_AXIS_TAPS = 4, BAND_TAPS = 8192 };
#define CUBIC_PARAMETER (-0.75)

/* The inputs inside the image that a coordinate blends. */
typedef struct {
    int count;
    int64_t index[MOST_AXIS_TAPS];
    double weight[MOST_AXIS_TAPS], slope[MOST_AXIS_TAPS]; /* slope: of the weight, by the grid */
} AxisTaps;

typedef struct {
    const Tensor *image, *grid;
    ResizeMode mode;
    Outside outside;
    bool align_corners;
    bool in_pixels; /* coordinates are not scaled to [-1, 1], and come in the order of the axes */
    int rank, axis_taps;
    int64_t taps; /* at most, of one point */
    int64_t channels, points, plane;
} Sampler;

static ResizeMode sampling_mode(const Attrs *attrs)
{
    return (ResizeMode[]){RESIZE_LINEAR, RESIZE_NEAREST,
                          RESIZE_CUBIC}[ATTR_CHOICE(attrs, "mode", "linear", "nearest", "cubic")];
}

static Outside outside_of(const Attrs *attrs)
{
    return (Outside)ATTR_CHOICE(attrs, "padding_mode", "zeros", "border", "reflection");
}

static Sampler sampler_of(const Eval *call)
{
    const Shape *image = &call->args[0]->shape, *grid = &call->args[1]->shape;
    Sampler s = {call->args[0],
                 call->args[1],
                 sampling_mode(call->attrs),
                 outside_of(call->attrs),
                 .align_corners = attr_int(call->attrs, "align_corners", 0) != 0,
                 .in_pixels = call->op == OP(SamplePixels) || attr_int(call->attrs, "in_pixels", 0),
                 .rank = image->rank - 2,
                 .taps = 1,
                 .channels = image->dims[1],
                 .points = shape_span(grid, 1, grid->rank - 1),
                 .plane = shape_span(image, 2, image->rank)};
    s.axis_taps = s.mode == RESIZE_NEAREST ? 1 : s.mode == RESIZE_LINEAR ? 2 : 4;
    for (int i = 0; i < s.rank; i++)
        s.taps *= s.axis_taps;
    return s;
}

/* Brings a coordinate into the image as the padding mode says, keeping track of its slope. */
static double fold_inside(const Sampler *s, double at, int64_t size, double *slope)
{
    double last = (double)size - 1;
    if (s->outside == OUTSIDE_REFLECTION) {
        double low = s->align_corners ? 0 : -0.5, span = last - 2 * low;
        double phase = span > 0 ? fmod(fabs(at - low), 2 * span) : 0;
        if ((at < low) != (phase > span))
            *slope = -*slope;
        at = low + (phase > span ? 2 * span - phase : phase);
    }
    if (s->outside == OUTSIDE_ZEROS || (at > 0 && at < last))
        return at;
    *slope = 0;
    return at > 0 ? last : 0;
}

static int coordinate_of_axis(const Sampler *s, int axis)
{
    return s->in_pixels ? axis : s->rank - 1 - axis;
}

static void find_axis_taps(const Sampler *s, int64_t point, int axis, AxisTaps *taps)
{
    int64_t size = s->image->shape.dims[axis + 2];
    double at = real_at(s->grid, point * s->rank + coordinate_of_axis(s, axis)), slope = 1;
    if (!s->in_pixels) {
        slope = (double)(size - s->align_corners) / 2;
        at = (at + 1) * slope - (s->align_corners ? 0 : 0.5);
        if (s->grid->dtype == DT_F32 && s->mode == RESIZE_NEAREST)
            at = (float)at;
    }
    at = at > -(double)MAX_ELEMENTS ? MIN(at, (double)MAX_ELEMENTS) : -(double)MAX_ELEMENTS;
    bool cubic = s->mode == RESIZE_CUBIC;
    if (s->mode == RESIZE_NEAREST)
        at = rint(at);
    if (!cubic)
        at = fold_inside(s, at, size, &slope);
    int64_t whole = (int64_t)at, first = whole - ((double)whole > at) - cubic;
    taps->count = 0;
    for (int k = 0; k < s->axis_taps; k++) {
        int64_t index = first + k;
        double distance = at - (double)index, unused = 0;
        if (cubic)
            index = (int64_t)fold_inside(s, (double)index, size, &unused);
        if (index < 0 || index >= size)
            continue;
        double linear_slope = s->mode == RESIZE_NEAREST ? 0 : k == 0 ? -1 : 1;
        int tap = taps->count++;
        taps->index[tap] = index;
        taps->weight[tap] = cubic ? cubic_weight(distance, CUBIC_PARAMETER) : 1 - fabs(distance);
        taps->slope[tap] = slope * (cubic ? cubic_slope(distance, CUBIC_PARAMETER) : linear_slope);
    }
}

/* Multiplies the axes' taps out, with slopes for weights on `sloped_axis`. Returns how many. */
static int64_t combine_taps(const Sampler *s, const AxisTaps *axes, int sloped_axis, Tap *taps)
{
    int64_t count = 1;
    taps[0] = (Tap){0, 1};
    for (int axis = 0; axis < s->rank; axis++) {
        const AxisTaps *along = &axes[axis];
        const double *weights = axis == sloped_axis ? along->slope : along->weight;
        int64_t size = s->image->shape.dims[axis + 2];
        for (int k = along->count - 1; k >= 0; k--)
            for (int64_t j = 0; j < count; j++)
                taps[k * count + j] =
                    (Tap){taps[j].offset * size + along->index[k], taps[j].weight * weights[k]};
        count *= along->count;
    }
    return count;
}

static void find_point_taps(const Sampler *s, int64_t point, AxisTaps *axes)
{
    for (int axis = 0; axis < s->rank; axis++)
        find_axis_taps(s, point, axis, &axes[axis]);
}

static void sample_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape, *grid = &call->args[1]->shape;
    require(sampling_mode(call->attrs) == RESIZE_NEAREST || call->args[0]->dtype != DT_BOOL,
            "cannot interpolate elements of type BOOL");
    outside_of(call->attrs);
    infer_require_min_rank(call, 0, 3);
    infer_require_min_rank(call, 1, 3);
    if (x->rank == UNKNOWN_RANK && grid->rank == UNKNOWN_RANK)
        return;
    Shape image = x->rank != UNKNOWN_RANK ? *x : shape_of_rank(grid->rank);
    Shape points = infer_shape_of_rank(call, 1, call->op == OP(GridSample) ? image.rank : 3);
    Shape expected = shape_of_rank(points.rank), y = points;
    expected.dims[0] = image.dims[0];
    expected.dims[points.rank - 1] = image.rank - 2;
    infer_require_shape(call, 1, expected);
    y.dims[0] = dim_unify(image.dims[0], points.dims[0], "the batch sizes");
    y.dims[1] = image.dims[1];
    for (int i = 2; i < y.rank; i++)
        y.dims[i] = points.dims[i - 1];
    call->results[0].shape = y;
}

/* A band of points at a time, so that their taps serve every channel while it is in the cache. */
static void sample_bands(const Eval *call, const Sampler *s, const Tensor *y)
{
    int64_t band = MAX(BAND_TAPS / s->taps, 1);
    Tap *taps = EVAL_SCRATCH(call, Tap, band * s->taps);
    int64_t *ends = EVAL_SCRATCH(call, int64_t, band);
    AxisTaps axes[MAX_RANK];
    for (int64_t n = 0; n < y->shape.dims[0]; n++)
        for (int64_t first = 0; first < s->points; first += band) {
            int64_t count = MIN(band, s->points - first);
            stop_check(count * s->taps);
            for (int64_t i = 0, used = 0; i < count; i++) {
                find_point_taps(s, n * s->points + first + i, axes);
                ends[i] = used += combine_taps(s, axes, -1, taps + used);
            }
            Planes to = {element_at(y, n * s->channels * s->points + first), s->points};
            Planes from = {element_at(s->image, n * s->channels * s->plane), s->plane};
            blend_planes(&(Blends){taps, ends, count}, y->dtype, s->channels, to, from);
        }
}

static void sample_eval(const Eval *call)
{
    const Tensor *y = &call->results[0];
    Sampler s = sampler_of(call);
    if (dtype_in(y->dtype, FLOAT_TYPES)) {
        sample_bands(call, &s, y);
        return;
    }
    Tensor image = tensor_as(call->host->scratch, s.image, DT_F64);
    Tensor samples = tensor_new(call->host->scratch, DT_F64, &y->shape);
    s.image = &image;
    sample_bands(call, &s, &samples);
    convert_elements(y->dtype, y->data, DT_F64, samples.data, tensor_count(y));
}

static void sample_vjp(const Backward *call)
{
    const Attrs *attrs =
        ATTRS_WITH(call->b, call->attrs, INT_ATTR("in_pixels", call->op == OP(SamplePixels)));
    Expr *both = ir_call(call->b, OP(GridSampleGrad), attrs,
                         EXPRS(call->args[0], call->args[1], call->dy[0]), 2);
    for (int i = 0; i < 2; i++)
        call->dx[i] = ir_result(call->b, both, i);
}

#define SAMPLE_ATTRS                                      \
    {"mode", ATTR_STRING}, {"padding_mode", ATTR_STRING}, \
    {                                                     \
        "align_corners", ATTR_INT                         \
    }

DEFINE_OP(GridSample, .args = ARGS({"X", NUMBER_TYPES | DT_SET(DT_BOOL)}, {"grid", FLOAT_TYPES}),
          .attrs = ATTR_SPECS(SAMPLE_ATTRS), .infer = sample_infer, .eval = sample_eval,
          .vjp = sample_vjp, .cost = COST_BY_SHAPES);

/* Linear, with zeros outside, at points of shape [batch, count, axes]. */
DEFINE_OP(SamplePixels, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"X", FLOAT_TYPES}, {"points", FLOAT_TYPES}), .infer = sample_infer,
          .eval = sample_eval, .vjp = sample_vjp, .cost = COST_BY_SHAPES);

static void sample_grad_eval(const Eval *call)
{
    const Tensor *dy = call->args[2], *dx = &call->results[0], *dgrid = &call->results[1];
    Sampler s = sampler_of(call);
    Tap *taps = EVAL_SCRATCH(call, Tap, s.taps);
    Tensor slopes = tensor_new(call->host->scratch, dx->dtype, &SHAPE(s.channels));
    AxisTaps axes[MAX_RANK];
    clear_tensor(dx);
    for (int64_t point = 0; point < dy->shape.dims[0] * s.points; point++) {
        int64_t first = point / s.points * s.channels, place = point % s.points;
        stop_check(s.taps * s.channels);
        find_point_taps(&s, point, axes);
        int64_t count = combine_taps(&s, axes, -1, taps);
        for (int64_t c = first; c < first + s.channels; c++)
            for (int64_t k = 0; k < count; k++)
                add_real(dx, c * s.plane + taps[k].offset,
                         taps[k].weight * real_at(dy, c * s.points + place));
        for (int axis = 0; axis < s.rank; axis++) {
            double sum = 0;
            combine_taps(&s, axes, axis, taps);
            blend_planes(&(Blends){taps, &count, 1}, dx->dtype, s.channels,
                         (Planes){slopes.data, 1},
                         (Planes){element_at(s.image, first * s.plane), s.plane});
            for (int64_t c = 0; c < s.channels; c++)
                sum += real_at(dy, (first + c) * s.points + place) * real_at(&slopes, c);
            set_real(dgrid, point * s.rank + coordinate_of_axis(&s, axis), sum);
        }
    }
}

DEFINE_OP(GridSampleGrad, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"X", FLOAT_TYPES}, {"grid", FLOAT_TYPES}, {"dY", LIKE_ARG(0)}),
          .attrs = ATTR_SPECS(SAMPLE_ATTRS, {"in_pixels", ATTR_INT}), .min_results = 2,
          .max_results = 2, .infer = infer_like_leading_args, .eval = sample_grad_eval);

static void affine_grid_infer(const Infer *call)
{
    Shape theta = infer_shape_of_rank(call, 0, 3), size = infer_listed_shape(call, 1);
    if (size.rank == UNKNOWN_RANK)
        return;
    require(size.rank == 4 || size.rank == 5, "'size' has %d entries, expected 4 or 5", size.rank);
    int rank = size.rank - 2;
    infer_require_shape(call, 0, SHAPE(size.dims[0], rank, rank + 1));
    Shape grid = SHAPE(dim_unify(theta.dims[0], size.dims[0], "the batch sizes"));
    for (int i = 2; i < size.rank; i++)
        shape_append(&grid, size.dims[i]);
    shape_append(&grid, rank);
    call->results[0].shape = grid;
}

static double normalized_position(int64_t index, int64_t size, bool align_corners)
{
    if (!align_corners)
        return (double)(2 * index + 1) / (double)size - 1;
    return size > 1 ? 2 * (double)index / (double)(size - 1) - 1 : -1;
}

static void affine_grid_eval(const Eval *call)
{
    const Tensor *grid = &call->results[0];
    const int64_t *dims = grid->shape.dims;
    int rank = grid->shape.rank - 2;
    bool align_corners = attr_int(call->attrs, "align_corners", 0) != 0;
    int64_t position[MAX_RANK] = {0}, written = 0;
    do {
        stop_check(rank);
        double point[MAX_RANK];
        for (int j = 0; j < rank; j++)
            point[j] = normalized_position(position[rank - j], dims[rank - j], align_corners);
        for (int i = 0; i < rank; i++) {
            int64_t row = (position[0] * rank + i) * (rank + 1);
            double sum = real_at(call->args[0], row + rank);
            for (int j = 0; j < rank; j++)
                sum += real_at(call->args[0], row + j) * point[j];
            set_real(grid, written++, sum);
        }
    } while (next_index(position, dims, rank + 1));
}

/* The grid is the identity's grid, with a column of ones, times theta transposed. */
static void affine_grid_vjp(const Backward *call)
{
    Builder *b = call->b;
    const Type *theta = &call->args[0]->type;
    const Shape *grid = &call->dy[0]->type.shape;
    int64_t batch = grid->dims[0], count = shape_span(grid, 1, grid->rank - 1);
    int64_t rank = grid->rank - 2;
    Expr *identity = CALL(b, EyeLike, ir_full(b, theta->dtype, &SHAPE(rank, rank + 1), 0));
    Expr *plain = reapply(call, ir_broadcast_to(b, identity, &theta->shape), 2);
    Expr *columns[] = {ir_reshape(b, plain, &SHAPE(batch, count, rank)),
                       ir_full(b, theta->dtype, &SHAPE(batch, count, 1), 1)};
    call->dx[0] = ir_matmul(b, ir_reshape(b, call->dy[0], &SHAPE(batch, count, rank)), true,
                            ir_concat(b, columns, 2, 2), false);
}

DEFINE_OP(AffineGrid, .args = ARGS({"theta", FLOAT_TYPES}, {"size", INT64_ONLY}),
          .attrs = ATTR_SPECS({"align_corners", ATTR_INT}), .shape_args = ARG_BIT(1),
          .infer = affine_grid_infer, .eval = affine_grid_eval, .vjp = affine_grid_vjp,
          .cost = COST_BY_SHAPES);
