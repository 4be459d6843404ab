/* Resize works on one axis at a time, and on one plane at a time so that it stays in the cache. */
#include "ir/ops/nn/resize.h"

#include <math.h>

#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"
#include "ir/ops/shared/gradient_rules.h"
#include "ir/value/convert.h"

enum { ROI = 1, SCALES, SIZES };

/* From [outer, length, inner] to [outer, output, inner]. */
typedef struct {
    AxisSplit around;
    int64_t output;
    ResizeTaps taps;
    DType dtype;
    double outside; /* the extrapolation value */
} Sweep;

typedef void (*SweepLoop)(const Sweep *sweep, void *to, const void *from);

/* Loops of a fixed length are vectorised by every compiler. */
enum { LANES = 8 };

#define DEFINE_SWEEP_LOOPS(T)                                                                      \
    static void add_scaled_##T(T *restrict to, const T *restrict from, T weight, int64_t count)    \
    {                                                                                              \
        stop_check(count);                                                                         \
        int64_t i = 0;                                                                             \
        for (; i + LANES <= count; i += LANES)                                                     \
            for (int lane = 0; lane < LANES; lane++)                                               \
                to[i + lane] += weight * from[i + lane];                                           \
        for (; i < count; i++)                                                                     \
            to[i] += weight * from[i];                                                             \
    }                                                                                              \
    static void blend_##T(const Sweep *sweep, void *to, const void *from)                          \
    {                                                                                              \
        const ResizeTaps taps = sweep->taps;                                                       \
        int64_t inner = sweep->around.inner;                                                       \
        T *y = to;                                                                                 \
        for (int64_t outer = 0; outer < sweep->around.outer; outer++)                              \
            for (int64_t o = 0; o < sweep->output; o++, y += inner) {                              \
                const T *x =                                                                       \
                    (const T *)from + (outer * sweep->around.length + taps.first[o]) * inner;      \
                const double *weights = taps.weights + o * taps.width;                             \
                stop_check(1 + taps.count[o]);                                                     \
                T sum = (T)(taps.count[o] ? 0 : sweep->outside);                                   \
                if (inner == 1) {                                                                  \
                    for (int64_t k = 0; k < taps.count[o]; k++)                                    \
                        sum += (T)weights[k] * x[k];                                               \
                    *y = sum;                                                                      \
                    continue;                                                                      \
                }                                                                                  \
                fill_elements(y, taps.count[o] ? NULL : &(T){sum}, sizeof(T), inner);              \
                for (int64_t k = 0; k < taps.count[o]; k++)                                        \
                    add_scaled_##T(y, x + k * inner, (T)weights[k], inner);                        \
            }                                                                                      \
    }                                                                                              \
    static void unblend_##T(const Sweep *sweep, void *to, const void *from)                        \
    {                                                                                              \
        const ResizeTaps taps = sweep->taps;                                                       \
        AxisSplit around = sweep->around;                                                          \
        const T *dy = from;                                                                        \
        fill_elements(to, NULL, sizeof(T), around.outer *around.length *around.inner);             \
        for (int64_t outer = 0; outer < around.outer; outer++)                                     \
            for (int64_t o = 0; o < sweep->output; o++, dy += around.inner)                        \
                for (int64_t k = 0; k < taps.count[o]; k++)                                        \
                    add_scaled_##T((T *)to +                                                       \
                                       (outer * around.length + taps.first[o] + k) * around.inner, \
                                   dy, (T)taps.weights[o * taps.width + k], around.inner);         \
    }

DEFINE_SWEEP_LOOPS(float)
DEFINE_SWEEP_LOOPS(double)

static void pick_nearest(const Sweep *sweep, void *to, const void *from)
{
    const ResizeTaps taps = sweep->taps;
    int64_t output = sweep->output;
    size_t size = dtype_size(sweep->dtype), row = (size_t)sweep->around.inner * size;
    String outside = {0}; /* the widest element */
    if (sweep->dtype != DT_STRING)
        convert_elements(sweep->dtype, &outside, DT_F64, &sweep->outside, 1);
    for (int64_t outer = 0; outer < sweep->around.outer; outer++) {
        const char *x = (const char *)from + (size_t)(outer * sweep->around.length) * row;
        char *y = (char *)to + (size_t)(outer * output) * row;
        stop_check(output * sweep->around.inner);
        for (int64_t o = 0; o < output; o++) {
            if (taps.count[o])
                copy_item(y, o, x, taps.first[o], row);
            else
                fill_elements(y + (size_t)o * row, &outside, size, sweep->around.inner);
        }
    }
}

typedef struct {
    Sweep sweeps[MAX_RANK];
    int count;
    int plane_axis;          /* the axes before it stay as they are */
    int64_t largest_between; /* in elements, of what lies between two sweeps */
} Sweeps;

/* Shrinking comes first, and the last axis, which is the slow one, is done while sizes are least.
 */
static Sweeps plan_sweeps(const Eval *call, const Tensor *x)
{
    Resizing resizing =
        resizing_of(call->attrs, &x->shape, call->args[ROI], call->args[SCALES], call->args[SIZES]);
    Sweeps plan = {0};
    Shape shape = x->shape;
    while (plan.plane_axis < shape.rank && resize_keeps_axis(&resizing, plan.plane_axis))
        shape.dims[plan.plane_axis++] = 1;
    for (int turn = 0; turn < 2 * shape.rank; turn++) {
        bool shrinking = turn < shape.rank;
        int axis = shrinking ? turn : 2 * shape.rank - 1 - turn;
        int64_t output = resizing.axes[axis].output;
        if (resize_keeps_axis(&resizing, axis) || shrinking != (output < x->shape.dims[axis]))
            continue;
        if (plan.count > 0)
            plan.largest_between = MAX(plan.largest_between, shape_count(&shape));
        plan.sweeps[plan.count++] = (Sweep){
            split_at_axis(&shape, axis), output, resize_taps(call->host->scratch, &resizing, axis),
            x->dtype, attr_float(call->attrs, "extrapolation_value", 0)};
        shape.dims[axis] = output;
    }
    return plan;
}

static void run_sweeps(const Eval *call, SweepLoop loop, const Tensor *to, const Tensor *from,
                       bool backward)
{
    Sweeps plan = plan_sweeps(call, backward ? to : from);
    if (plan.count == 0) {
        memcpy(to->data, from->data, tensor_bytes(to));
        return;
    }
    void *between[2];
    for (int i = 0; i < 2; i++)
        between[i] =
            arena_buffer(call->host->scratch, (size_t)plan.largest_between, dtype_size(to->dtype));
    int64_t planes = shape_span(&to->shape, 0, plan.plane_axis);
    int64_t to_size = tensor_count(to) / planes, from_size = tensor_count(from) / planes;
    for (int64_t plane = 0; plane < planes; plane++) {
        const void *current = element_at(from, plane * from_size);
        for (int i = 0; i < plan.count; i++) {
            void *target = i == plan.count - 1 ? element_at(to, plane * to_size) : between[i % 2];
            loop(&plan.sweeps[backward ? plan.count - 1 - i : i], target, current);
            current = target;
        }
    }
}

static void resize_infer(const Infer *call)
{
    const Type *x = call->args[0];
    require(resize_mode(call->attrs) == RESIZE_NEAREST || dtype_in(x->dtype, NUMBER_TYPES),
            "cannot interpolate elements of type %s", dtype_name(x->dtype));
    require(call->args[SCALES] || call->args[SIZES], "needs either 'scales' or 'sizes'");
    infer_require_min_rank(call, 0, 1);
    call->results[0].shape = shape_like_rank(&x->shape);
    if (x->shape.rank == UNKNOWN_RANK || !infer_shape_args_known(call))
        return;
    Resizing resizing = resizing_of(call->attrs, &x->shape, value_of(call->args[ROI]),
                                    value_of(call->args[SCALES]), value_of(call->args[SIZES]));
    for (int i = 0; i < resizing.rank; i++)
        call->results[0].shape.dims[i] = resizing.axes[i].output;
}

static void resize_eval(const Eval *call)
{
    const Tensor *x = call->args[0], *y = &call->results[0];
    if (resize_mode(call->attrs) == RESIZE_NEAREST) {
        run_sweeps(call, pick_nearest, y, x, false);
        return;
    }
    Arena *scratch = call->host->scratch;
    DType dtype = x->dtype == DT_F32 || dtype_size(x->dtype) <= 2 ? DT_F32 : DT_F64;
    Tensor from = tensor_as(scratch, x, dtype);
    Tensor to = dtype == y->dtype ? *y : tensor_new(scratch, dtype, &y->shape);
    run_sweeps(call, dtype == DT_F32 ? blend_float : blend_double, &to, &from, false);
    if (dtype == y->dtype)
        return;
    int64_t count = tensor_count(y);
    if (dtype_in(y->dtype, INTEGER_TYPES)) {
        /* A cubic overshoots. Converting takes care of the 64-bit limits, which doubles lack. */
        bool is_signed = dtype_in(y->dtype, SIGNED_TYPES);
        double range = ldexp(1, dtype_bits(y->dtype) - is_signed), low = is_signed ? -range : 0;
        for (int64_t i = 0; i < count; i++)
            set_real(&to, i, fmin(fmax(rint(real_at(&to, i)), low), range - 1));
    }
    convert_elements(y->dtype, y->data, dtype, to.data, count);
}

/* The scales count as part of the shape. */
static void resize_vjp(const Backward *call)
{
    if (call->args[ROI] && call->wanted[ROI] && resize_crops(call->attrs))
        raise_coded(ERR_INVALID, "no_gradient", "has no gradient with respect to 'roi'");
    const Attrs *attrs = with_result_shape(call->b, call->attrs, &call->args[0]->type.shape);
    if (shape_count(&call->dy[0]->type.shape) != 0)
        call->dx[0] = CALL_WITH(call->b, ResizeGrad, attrs, call->dy[0], call->args[ROI],
                                call->args[SCALES], call->args[SIZES]);
}

#define RESIZE_ARGS                                                            \
    {"roi", FLOAT_TYPES, ARG_OPTIONAL}, {"scales", FLOAT_TYPES, ARG_OPTIONAL}, \
    {                                                                          \
        "sizes", INT64_ONLY, ARG_OPTIONAL                                      \
    }
#define RESIZE_ATTRS                                                                 \
    {"mode", ATTR_STRING}, {"coordinate_transformation_mode", ATTR_STRING},          \
        {"nearest_mode", ATTR_STRING}, {"keep_aspect_ratio_policy", ATTR_STRING},    \
        {"axes", ATTR_INTS}, {"antialias", ATTR_INT}, {"exclude_outside", ATTR_INT}, \
        {"cubic_coeff_a", ATTR_FLOAT},                                               \
    {                                                                                \
        "extrapolation_value", ATTR_FLOAT                                            \
    }

DEFINE_OP(Resize, .args = ARGS({"X", TENSOR_TYPES}, RESIZE_ARGS), .attrs = ATTR_SPECS(RESIZE_ATTRS),
          .shape_args = ARG_BIT(SCALES) | ARG_BIT(SIZES), .precision = EVAL_NATIVE,
          .infer = resize_infer, .eval = resize_eval, .vjp = resize_vjp, .cost = COST_BY_SHAPES);

static void resize_grad_eval(const Eval *call)
{
    const Tensor *dx = &call->results[0];
    run_sweeps(call, dx->dtype == DT_F32 ? unblend_float : unblend_double, dx, call->args[0], true);
}

DEFINE_OP(ResizeGrad, .domain = DOMAIN_INTERNAL, .args = ARGS({"dY", FLOAT_TYPES}, RESIZE_ARGS),
          .attrs = ATTR_SPECS(RESIZE_ATTRS, RESULT_SHAPE_ATTR), .infer = infer_told_shape,
          .eval = resize_grad_eval);
