/* Fourier transforms, windows and the mel matrix. A last axis of 2 holds complex numbers. */
#include <math.h>

#include "ir/ops/math/fft.h"
#include "ir/ops/shared/algebra.h"
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"
#include "ir/value/convert.h"

/* A scalar argument that is a size: `absent` if it is omitted, and unknown until its value is. */
static int64_t infer_size(const Infer *call, int arg, int64_t least, int64_t absent)
{
    if (!call->args[arg])
        return absent;
    infer_require_single(call, arg);
    if (!call->args[arg]->value)
        return UNKNOWN_DIM;
    int64_t size = tensor_int(call->args[arg]->value, 0);
    require(size >= least && size <= MAX_ELEMENTS, "%s is %" PRId64, call->op->args[arg].name,
            size);
    return size;
}

static int64_t one_side(int64_t length)
{
    return length < 0 ? UNKNOWN_DIM : length / 2 + 1;
}

static void require_parts(int64_t parts)
{
    require(parts < 0 || parts == 1 || parts == 2,
            "the last axis must be 1 (real) or 2 (complex), not %" PRId64, parts);
}

static int dft_axis(const Tensor *given, int rank)
{
    int axis = axis_in(given ? tensor_int(given, 0) : -2, rank);
    require(axis != rank - 1, "the last axis holds the parts of a number, and cannot be the axis");
    return axis;
}

static bool gives_real(const Attrs *attrs)
{
    return attr_int(attrs, "inverse", 0) && attr_int(attrs, "onesided", 0);
}

static int64_t default_length(const Attrs *attrs, int64_t given)
{
    return given > 0 && gives_real(attrs) ? 2 * (given - 1) : given;
}

static void dft_infer(const Infer *call)
{
    Shape shape = call->args[0]->shape;
    infer_require_min_rank(call, 0, 2);
    infer_require_single(call, 2);
    if (shape.rank == UNKNOWN_RANK || (call->args[2] && !call->args[2]->value)) {
        call->results[0].shape = shape_like_rank(&shape);
        return;
    }
    bool real = gives_real(call->attrs), halves = !real && attr_int(call->attrs, "onesided", 0);
    int64_t *parts = &shape.dims[shape.rank - 1];
    int64_t *along = &shape.dims[dft_axis(value_of(call->args[2]), shape.rank)];
    require_parts(*parts);
    require(!halves || *parts != 2, "a one-sided transform needs a real input");
    int64_t length = infer_size(call, 1, 1, default_length(call->attrs, *along));
    require(length != 0, "the transform has no points");
    *along = halves ? one_side(length) : length < 0 ? UNKNOWN_DIM : length;
    *parts = real ? 1 : 2;
    call->results[0].shape = shape;
}

/* Takes `count` points, `step` apart, and fills up to `length` with zeros. */
static void load_points(Complex *points, int64_t length, const double *x, int64_t count,
                        int64_t step, int64_t parts)
{
    for (int64_t k = 0; k < length; k++)
        points[k] = k < count ? (Complex){x[k * step * parts], parts == 2 ? x[k * step * 2 + 1] : 0}
                              : (Complex){0};
}

static void inverse_transform(const Fft *fft, Complex *points, int64_t length, bool mirrored)
{
    for (int64_t k = 0; k < length; k++)
        points[k] = mirrored && 2 * k > length
                        ? (Complex){points[length - k].re, -points[length - k].im}
                        : (Complex){points[k].re, -points[k].im};
    fft_run(fft, points);
    for (int64_t k = 0; k < length; k++)
        points[k] = (Complex){points[k].re / (double)length, -points[k].im / (double)length};
}

static void dft_eval(const Eval *call)
{
    const Tensor *x = call->args[0], *y = &call->results[0];
    int last = x->shape.rank - 1, axis = dft_axis(call->args[2], x->shape.rank);
    int64_t outer = shape_span(&x->shape, 0, axis), inner = shape_span(&x->shape, axis + 1, last);
    int64_t given = x->shape.dims[axis], kept = y->shape.dims[axis];
    int64_t x_parts = x->shape.dims[last], y_parts = y->shape.dims[last];
    int64_t length =
        call->args[1] ? tensor_int(call->args[1], 0) : default_length(call->attrs, given);
    bool inverse = attr_int(call->attrs, "inverse", 0);
    const Fft *fft = fft_new(call->host->scratch, length);
    Complex *points = EVAL_SCRATCH(call, Complex, length);
    for (int64_t line = 0; line < outer * inner; line++) {
        int64_t o = line / inner, i = line % inner;
        load_points(points, length, element_at(x, given ? (o * given * inner + i) * x_parts : 0),
                    given, inner, x_parts);
        if (inverse)
            inverse_transform(fft, points, length, y_parts == 1);
        else
            fft_run(fft, points);
        double *to = element_at(y, (o * kept * inner + i) * y_parts);
        for (int64_t k = 0; k < kept; k++) {
            to[k * inner * y_parts] = points[k].re;
            if (y_parts == 2)
                to[k * inner * 2 + 1] = points[k].im;
        }
        stop_check(length);
    }
}

/* The adjoint of a forward transform of `length` points whose first outputs have the gradient dy.
 */
static Expr *adjoint(Builder *b, Expr *dy, int64_t length, int axis)
{
    Expr *back = CALL_WITH(b, DFT, ATTRS(b, INT_ATTR("inverse", 1)), dy,
                           ir_scalar(b, DT_I64, (double)length), ir_scalar(b, DT_I64, axis));
    return ir_times(b, back, (double)length);
}

/* Cuts an axis, or fills it with zeros. */
static Expr *resized(Builder *b, Expr *x, int axis, int64_t length)
{
    int64_t missing = length - x->type.shape.dims[axis];
    return missing > 0 ? CALL(b, Pad, x, IR_INTS(b, 0, missing), NULL, IR_INTS(b, axis))
                       : ir_slice(b, x, axis, 0, length);
}

/* In a real inverse, each frequency but the first and the middle one stands for its mirror too. */
static Expr *mirror_counts(Builder *b, int64_t length, DType dtype)
{
    Tensor counts = tensor_new(b->arena, DT_F32, &SHAPE(one_side(length)));
    for (int64_t k = 0; k < one_side(length); k++)
        ((float *)counts.data)[k] = k == 0 || 2 * k == length ? 1 : 2;
    return ir_cast(b, ir_constant(b, &counts), dtype);
}

static void dft_vjp(const Backward *call)
{
    Builder *b = call->b;
    const Shape *x = &call->args[0]->type.shape;
    int axis = dft_axis(call->args[2] ? call->args[2]->type.value : NULL, x->rank);
    int64_t length = call->args[1] ? tensor_int(call->args[1]->type.value, 0)
                                   : default_length(call->attrs, x->dims[axis]);
    Expr *dx;
    if (attr_int(call->attrs, "inverse", 0)) {
        bool real = gives_real(call->attrs);
        dx = CALL_WITH(b, DFT, ATTRS(b, INT_ATTR("onesided", real)), call->dy[0], NULL,
                       ir_scalar(b, DT_I64, axis));
        if (real)
            dx =
                ir_mul(b, dx, ir_along(b, mirror_counts(b, length, dx->type.dtype), axis, x->rank));
        dx = ir_times(b, dx, 1 / (double)length);
    } else {
        dx = adjoint(b, call->dy[0], length, axis);
    }
    dx = resized(b, dx, axis, x->dims[axis]);
    call->dx[0] = resized(b, dx, x->rank - 1, x->dims[x->rank - 1]);
}

DEFINE_OP(DFT,
          .args = ARGS({"input", FLOAT_TYPES}, {"dft_length", INDEX_TYPES, ARG_OPTIONAL},
                       {"axis", INT64_ONLY, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"inverse", ATTR_INT}, {"onesided", ATTR_INT}),
          .shape_args = ARG_BIT(1) | ARG_BIT(2), .precision = EVAL_DOUBLE, .infer = dft_infer,
          .eval = dft_eval, .vjp = dft_vjp, .cost = COST_BY_SHAPES);

/* PyTorch writes a real signal without its last axis. */
static void stft_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    require(x->rank == UNKNOWN_RANK || x->rank == 2 || x->rank == 3,
            "the signal must be [batch, length, 1 or 2], not %s", SHAPE_TEXT(x));
    infer_require_rank(call, 2, 1);
    if (x->rank == 3)
        require_parts(x->dims[2]);
    int64_t total = shape_dim(x, 1), step = infer_size(call, 1, 1, 1);
    int64_t length = infer_size(call, 3, 1, call->args[2] ? UNKNOWN_DIM : total);
    if (call->args[2])
        length = dim_unify(length, shape_count(&call->args[2]->shape),
                           "frame_length and the window's length");
    require(length != 0, "a frame has no points");
    int64_t frames = UNKNOWN_DIM;
    if (total >= 0 && length > 0) {
        require(length <= total, "a frame of %" PRId64 " is longer than the signal of %" PRId64,
                length, total);
        frames = step > 0 ? 1 + (total - length) / step : UNKNOWN_DIM;
    }
    call->results[0].shape =
        SHAPE(shape_dim(x, 0), frames,
              attr_int(call->attrs, "onesided", 1) ? one_side(length) : length, 2);
}

/* Frames are gathered and weighted by ordinary operators, which gives the gradient too. */
static void stft_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *x = call->args[0], *window = call->args[2];
    const Shape *shape = &x->type.shape;
    if (shape->rank == 2)
        x = IR_RESHAPE(b, x, shape->dims[0], shape->dims[1], 1);
    int64_t total = shape->dims[1], step = tensor_int(call->args[1]->type.value, 0);
    int64_t length = window          ? window->type.shape.dims[0]
                     : call->args[3] ? tensor_int(call->args[3]->type.value, 0)
                                     : total;
    Expr *zero = ir_scalar(b, DT_I64, 0);
    Expr *starts = CALL(b, Range, zero, ir_scalar(b, DT_I64, (double)(total - length + 1)),
                        ir_scalar(b, DT_I64, (double)step));
    Expr *within =
        CALL(b, Range, zero, ir_scalar(b, DT_I64, (double)length), ir_scalar(b, DT_I64, 1));
    Expr *places = ir_add(b, ir_along(b, starts, 0, 2), within);
    Expr *frames = CALL_WITH(b, Gather, ATTRS(b, INT_ATTR("axis", 1)), x, places);
    if (window)
        frames = ir_mul(b, frames, ir_along(b, window, 2, 4));
    bool halves = attr_int(call->attrs, "onesided", 1), real = x->type.shape.dims[2] == 1;
    Expr *y = CALL_WITH(b, DFT, ATTRS(b, INT_ATTR("onesided", halves && real)), frames);
    call->results[0] = halves ? ir_slice(b, y, 2, 0, one_side(length)) : y;
}

DEFINE_OP(STFT,
          .args = ARGS({"signal", FLOAT_TYPES}, {"frame_step", INDEX_TYPES},
                       {"window", LIKE_ARG(0), ARG_OPTIONAL},
                       {"frame_length", INDEX_TYPES, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"onesided", ATTR_INT}), .shape_args = ARG_BIT(1) | ARG_BIT(3),
          .infer = stft_infer, .expand = stft_expand);

static DType output_datatype(const Attrs *attrs)
{
    int64_t dtype = attr_int(attrs, "output_datatype", DT_F32);
    require(dtype_in(dtype, NUMBER_TYPES), "attribute 'output_datatype' is %" PRId64, dtype);
    return (DType)dtype;
}

static void store_number(const Tensor *y, int64_t index, double value)
{
    convert_elements(y->dtype, element_at(y, index), DT_F64, &value, 1);
}

static void window_infer(const Infer *call)
{
    call->results[0] = tensor_type(output_datatype(call->attrs), SHAPE(infer_size(call, 0, 0, 0)));
}

static void window_eval(const Eval *call)
{
    const double *terms = call->op->data;
    int64_t size = tensor_count(&call->results[0]);
    int64_t period = MAX(size - !attr_int(call->attrs, "periodic", 1), 1);
    for (int64_t i = 0; i < size; i++) {
        stop_check(1);
        double angle = 2 * M_PI * (double)i / (double)period;
        store_number(&call->results[0], i,
                     terms[0] - terms[1] * cos(angle) + terms[2] * cos(2 * angle));
    }
}

#define COSINE_WINDOW(...)                                                                   \
    .args = ARGS({"size", INDEX_TYPES}),                                                     \
    .attrs = ATTR_SPECS({"periodic", ATTR_INT}, {"output_datatype", ATTR_INT}),              \
    .shape_args = ARG_BIT(0), .data = (const double[3]){__VA_ARGS__}, .infer = window_infer, \
    .eval = window_eval

DEFINE_OP(HannWindow, COSINE_WINDOW(0.5, 0.5));
DEFINE_OP(HammingWindow, COSINE_WINDOW(25.0 / 46, 21.0 / 46));
DEFINE_OP(BlackmanWindow, COSINE_WINDOW(0.42, 0.5, 0.08));

static void mel_infer(const Infer *call)
{
    for (int arg = 2; arg < 5; arg++)
        infer_require_single(call, arg);
    call->results[0] =
        tensor_type(output_datatype(call->attrs),
                    SHAPE(one_side(infer_size(call, 1, 1, 0)), infer_size(call, 0, 0, 0)));
}

static double mel_of(const Tensor *hertz)
{
    return 2595 * log10(1 + tensor_double(hertz, 0) / 700);
}

/* Each band is a triangle over three corners that follow each other on the mel scale. */
static void mel_eval(const Eval *call)
{
    const Tensor *y = &call->results[0];
    int64_t bins = y->shape.dims[0], bands = y->shape.dims[1];
    double low = mel_of(call->args[3]), high = mel_of(call->args[4]);
    double points = tensor_double(call->args[1], 0) + 1, rate = tensor_double(call->args[2], 0);
    require(rate > 0 && low >= 0 && low <= high,
            "needs a positive sample rate and 0 <= lower_edge_hertz <= upper_edge_hertz");
    int64_t *corners = EVAL_SCRATCH(call, int64_t, bands + 2);
    for (int64_t i = 0; i < bands + 2; i++) {
        stop_check(1);
        double mel = low + (high - low) / (double)(bands + 2) * (double)i;
        double bin = floor(points * 700 * (pow(10, mel / 2595) - 1) / rate);
        require(bin < (double)bins, "upper_edge_hertz is above half the sample rate");
        corners[i] = (int64_t)bin;
    }
    clear_tensor(y);
    for (int64_t band = 0; band < bands; band++) {
        int64_t left = corners[band], peak = corners[band + 1], right = corners[band + 2];
        stop_check(1 + right - left);
        for (int64_t bin = left; bin < peak; bin++)
            store_number(y, bin * bands + band, (double)(bin - left) / (double)(peak - left));
        store_number(y, peak * bands + band, 1);
        for (int64_t bin = peak + 1; bin < right; bin++)
            store_number(y, bin * bands + band, (double)(right - bin) / (double)(right - peak));
    }
}

DEFINE_OP(MelWeightMatrix,
          .args = ARGS({"num_mel_bins", INDEX_TYPES}, {"dft_length", INDEX_TYPES},
                       {"sample_rate", INDEX_TYPES}, {"lower_edge_hertz", FLOAT_TYPES},
                       {"upper_edge_hertz", FLOAT_TYPES}),
          .attrs = ATTR_SPECS({"output_datatype", ATTR_INT}), .shape_args = ARG_BIT(0) | ARG_BIT(1),
          .precision = EVAL_NATIVE, .infer = mel_infer, .eval = mel_eval);
