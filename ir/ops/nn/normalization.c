/* The normalisations that have fast kernels. Their references work in float64. */
#include <inttypes.h>
#include <math.h>

#include "ir/ops/math/reduce.h"
#include "ir/ops/shared/elementwise.h"

/* Layer, RMS, instance and group normalisation are one computation under different shapes. */
typedef struct {
    Shape view; /* of x, in which the axes from `axis` on are normalised together */
    int axis;
    Shape affine[2]; /* under which the scale and the bias broadcast to x */
    bool centred;
} Grouping;

static double epsilon_of(const Attrs *attrs)
{
    return attr_float(attrs, "epsilon", 1e-5F);
}

static Grouping grouping_of(const Op *op, const Attrs *attrs, const Shape *x, const Shape *scale,
                            const Shape *bias)
{
    if (op == OP(LayerNormalization) || op == OP(RMSNormalization))
        return (Grouping){*x,
                          axis_in(attr_int(attrs, "axis", -1), x->rank),
                          {*scale, bias ? *bias : SCALAR_SHAPE},
                          op == OP(LayerNormalization)};
    int64_t groups = attr_int(attrs, "num_groups", x->dims[1]);
    int64_t length = shape_span(x, 1, x->rank) / MAX(groups, 1);
    Shape channels = shape_along(x->dims[1], 1, x->rank);
    return (Grouping){SHAPE(x->dims[0], groups, length), 2, {channels, channels}, true};
}

/* y = op(y, operand), with the operand seen under `shape`. */
static void apply_in_place(const Op *op, const Tensor *y, void *operand, const Shape *shape)
{
    Tensor shaped = {DT_F64, *shape, operand};
    elementwise_apply(op, NULL, (const Tensor *[]){y, &shaped}, 2, y);
}

typedef struct {
    double mean, inverse; /* of the deviation */
} RowMoments;

static RowMoments normalize_row(double *y, const double *x, int64_t length, bool centred,
                                double epsilon)
{
    stop_check(length);
    double total = 0, squares = 0;
    for (int64_t i = 0; centred && i < length; i++)
        total += x[i];
    double mean = total / (double)length;
    for (int64_t i = 0; i < length; i++)
        squares += (x[i] - mean) * (x[i] - mean);
    double inverse = 1 / sqrt(squares / (double)length + epsilon);
    for (int64_t i = 0; i < length; i++)
        y[i] = (x[i] - mean) * inverse;
    return (RowMoments){mean, inverse};
}

static void normalize_eval(const Eval *call)
{
    const Tensor *scale = call->args[1], *bias = call->arg_count > 2 ? call->args[2] : NULL;
    Grouping g = grouping_of(call->op, call->attrs, &call->args[0]->shape, &scale->shape,
                             bias ? &bias->shape : NULL);
    int64_t rows = shape_span(&g.view, 0, g.axis),
            length = shape_span(&g.view, g.axis, g.view.rank);
    const double *x = call->args[0]->data;
    double *y = call->results[0].data, epsilon = epsilon_of(call->attrs);
    for (int64_t row = 0; row < rows; row++, x += length, y += length) {
        RowMoments moments = normalize_row(y, x, length, g.centred, epsilon);
        for (int i = 1; i < call->result_count; i++)
            ((double *)call->results[i].data)[row] = i == 1 ? moments.mean : moments.inverse;
    }
    apply_in_place(OP(Mul), &call->results[0], scale->data, &g.affine[0]);
    if (bias)
        apply_in_place(OP(Add), &call->results[0], bias->data, &g.affine[1]);
}

static void gradient_eval(const Eval *call)
{
    const int64_t *dims = call->args[0]->shape.dims, length = dims[1];
    const double *x = call->args[0]->data, *dy = call->args[1]->data;
    double *dx = call->results[0].data, epsilon = epsilon_of(call->attrs);
    bool centred = attr_int(call->attrs, "centred", 0);
    for (int64_t row = 0; row < dims[0]; row++, x += length, dy += length, dx += length) {
        double inverse = normalize_row(dx, x, length, centred, epsilon).inverse;
        double along = 0, total = 0;
        for (int64_t i = 0; i < length; i++) {
            along += dy[i] * dx[i];
            total += centred ? dy[i] : 0;
        }
        for (int64_t i = 0; i < length; i++)
            dx[i] = (dy[i] - (dx[i] * along + total) / (double)length) * inverse;
    }
}

/* The gradient of a matrix whose rows are normalised, with no scale. */
DEFINE_OP(NormalizationGrad, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"X", FLOAT_TYPES}, {"dY", LIKE_ARG(0)}),
          .attrs = ATTR_SPECS({"centred", ATTR_INT}, {"epsilon", ATTR_FLOAT}),
          .precision = EVAL_DOUBLE, .infer = infer_like_first, .eval = gradient_eval,
          .cost = COST_BY_SHAPES);

static Expr *inverse_deviation(Builder *b, Expr *variance, const Attrs *attrs)
{
    return CALL(b, Reciprocal, CALL(b, Sqrt, ir_plus(b, variance, epsilon_of(attrs))));
}

/* The gradient of a parameter that was broadcast under the shape `as`. */
static void set_parameter_gradient(const Backward *call, int index, Expr *full, const Shape *as)
{
    if (index >= call->arg_count || !call->wanted[index])
        return;
    const Type *type = &call->args[index]->type;
    call->dx[index] = ir_cast(
        call->b, ir_reshape(call->b, ir_sum_to(call->b, full, as), &type->shape), type->dtype);
}

static void normalize_vjp(const Backward *call)
{
    Builder *b = call->b;
    const Type *type = &call->args[0]->type;
    Expr *scale = call->args[1], *bias = call->arg_count > 2 ? call->args[2] : NULL;
    if (shape_count(&type->shape) == 0)
        return;
    Grouping g = grouping_of(call->op, call->attrs, &type->shape, &scale->type.shape,
                             bias ? &bias->type.shape : NULL);
    unsigned axes = axis_range(g.axis, g.view.rank);
    double share = 1 / (double)shape_span(&g.view, g.axis, g.view.rank);

    Expr *x = ir_reshape(b, ir_widen(b, call->args[0]), &g.view);
    DType dtype = x->type.dtype;
    Expr *centred = g.centred ? ir_minus_mean(b, x, axes) : x;
    Expr *inverse = inverse_deviation(
        b, ir_reduce(b, OP(ReduceMean), ir_square(b, centred), axes, true), call->attrs);
    Expr *unit = ir_mul(b, centred, inverse);
    Expr *dy = call->dy[0] ? ir_cast(b, call->dy[0], dtype) : ir_full(b, dtype, &type->shape, 0);
    set_parameter_gradient(call, 1, ir_mul(b, dy, ir_reshape(b, unit, &type->shape)), &g.affine[0]);
    set_parameter_gradient(call, 2, dy, &g.affine[1]);
    if (!call->wanted[0])
        return;

    Expr *d_unit = ir_mul(b, dy, ir_reshape(b, ir_cast(b, scale, dtype), &g.affine[0]));
    Shape rows = SHAPE(shape_span(&g.view, 0, g.axis), shape_span(&g.view, g.axis, g.view.rank));
    const Attrs *attrs = ATTRS(b, INT_ATTR("centred", g.centred),
                               FLOAT_ATTR("epsilon", (float)epsilon_of(call->attrs)));
    Expr *dx = CALL_WITH(b, NormalizationGrad, attrs, ir_reshape(b, x, &rows),
                         ir_reshape(b, d_unit, &rows));
    dx = ir_reshape(b, dx, &g.view);
    if (call->result_count > 2 && call->dy[2]) {
        Expr *d_inverse = ir_times(b, ir_cast(b, call->dy[2], dtype), share);
        dx = ir_sub(b, dx, ir_mul(b, unit, ir_mul(b, d_inverse, ir_square(b, inverse))));
    }
    if (call->result_count > 1 && call->dy[1])
        dx = ir_add(b, dx, ir_times(b, ir_cast(b, call->dy[1], dtype), share));
    call->dx[0] = ir_cast(b, ir_reshape(b, dx, &type->shape), type->dtype);
}

static void trailing_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    int64_t stash = attr_int(call->attrs, "stash_type", DT_F32);
    require(dtype_in(stash, FLOAT_TYPES), "stash_type %" PRId64 " is not a float type", stash);
    for (int i = 1; i < call->arg_count; i++)
        require_broadcasts_to(&call->args[i]->shape, x, i == 1 ? "the scale" : "the bias");

    Shape statistics = UNKNOWN_SHAPE;
    if (x->rank != UNKNOWN_RANK) {
        int axis = axis_in(attr_int(call->attrs, "axis", -1), x->rank);
        statistics = reduced_shape(x, axis_range(axis, x->rank), true);
    }
    call->results[0] = tensor_type(call->args[1]->dtype, *x);
    for (int i = 1; i < call->result_count; i++)
        call->results[i] = tensor_type((DType)stash, statistics);
}

static void per_channel_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    bool takes_vector = call->op == OP(BatchNormalization);
    require(x->rank == UNKNOWN_RANK || x->rank >= (takes_vector ? 1 : 2),
            "the input has no channel axis: its shape is %s", SHAPE_TEXT(x));
    int64_t channels = x->rank == UNKNOWN_RANK ? UNKNOWN_DIM : x->rank == 1 ? 1 : x->dims[1];
    for (int i = 1; i < call->arg_count; i++) {
        infer_require_rank(call, i, 1);
        if (call->args[i]->shape.rank == 1)
            channels = dim_unify(channels, call->args[i]->shape.dims[0],
                                 "the channels and a parameter's length");
    }
    int64_t groups = attr_int(call->attrs, "num_groups", 1);
    require(groups > 0 && (channels < 0 || channels % groups == 0),
            "the channels do not divide into %" PRId64 " groups", groups);
    infer_like_first(call);
}

#define NORMALIZES .precision = EVAL_DOUBLE, .eval = normalize_eval, .vjp = normalize_vjp
#define TRAILING_ATTRS \
    ATTR_SPECS({"axis", ATTR_INT}, {"epsilon", ATTR_FLOAT}, {"stash_type", ATTR_INT})
#define PER_CHANNEL_ARGS ARGS({"X", FLOAT_TYPES}, {"scale", LIKE_ARG(0)}, {"B", LIKE_ARG(0)})

DEFINE_OP(LayerNormalization,
          .args = ARGS({"X", FLOAT_TYPES}, {"Scale", LIKE_ARG(0)},
                       {"B", LIKE_ARG(0), ARG_OPTIONAL}),
          .attrs = TRAILING_ATTRS, .max_results = 3, .infer = trailing_infer, NORMALIZES,
          .cost = COST_BY_SHAPES);

DEFINE_OP(RMSNormalization, .args = ARGS({"X", FLOAT_TYPES}, {"scale", FLOAT_TYPES}),
          .attrs = TRAILING_ATTRS, .infer = trailing_infer, NORMALIZES, .cost = COST_BY_SHAPES);

DEFINE_OP(InstanceNormalization, .args = PER_CHANNEL_ARGS,
          .attrs = ATTR_SPECS({"epsilon", ATTR_FLOAT}), .infer = per_channel_infer, NORMALIZES,
          .cost = COST_BY_SHAPES);

DEFINE_OP(GroupNormalization, .args = PER_CHANNEL_ARGS,
          .attrs = ATTR_SPECS({"num_groups", ATTR_INT, true}, {"epsilon", ATTR_FLOAT},
                              {"stash_type", ATTR_INT}),
          .infer = per_channel_infer, NORMALIZES, .cost = COST_BY_SHAPES);

enum { BATCH_SCALE = 1, BATCH_BIAS, BATCH_MEAN, BATCH_VARIANCE };

static void batch_eval(const Eval *call)
{
    const double *x = call->args[0]->data, *scale = call->args[BATCH_SCALE]->data;
    const double *bias = call->args[BATCH_BIAS]->data, *mean = call->args[BATCH_MEAN]->data;
    const double *variance = call->args[BATCH_VARIANCE]->data;
    double *y = call->results[0].data, epsilon = epsilon_of(call->attrs);
    int64_t channels = tensor_count(call->args[BATCH_SCALE]);
    int64_t planes = call->args[0]->shape.dims[0] * channels,
            area = tensor_count(call->args[0]) / planes;
    for (int64_t plane = 0; plane < planes; plane++) {
        stop_check(area);
        int64_t c = plane % channels;
        double factor = scale[c] / sqrt(variance[c] + epsilon), centre = mean[c], shift = bias[c];
        for (int64_t i = 0; i < area; i++)
            *y++ = (*x++ - centre) * factor + shift;
    }
}

static void batch_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *x = ir_widen(b, call->args[0]), *dy = ir_widen(b, call->dy[0]), *p[BATCH_VARIANCE + 1];
    for (int i = BATCH_SCALE; i <= BATCH_VARIANCE; i++)
        p[i] = ir_cast(b, call->args[i], x->type.dtype);
    int rank = x->type.shape.rank;
    Expr *inverse = inverse_deviation(b, p[BATCH_VARIANCE], call->attrs);
    Expr *factor = ir_mul(b, p[BATCH_SCALE], inverse);
    SET_GRADIENT(
        call, 0,
        ir_cast(b, ir_mul(b, dy, ir_along(b, factor, 1, rank)), call->args[0]->type.dtype));

    unsigned others = axis_range(0, rank) & ~2U;
    Expr *weighted = ir_mul(b, dy, ir_sub(b, x, ir_along(b, p[BATCH_MEAN], 1, rank)));
    Expr *d[BATCH_VARIANCE + 1];
    d[BATCH_BIAS] =
        ir_reshape(b, ir_reduce(b, OP(ReduceSum), dy, others, false), &factor->type.shape);
    d[BATCH_SCALE] = ir_mul(b, ir_reduce(b, OP(ReduceSum), weighted, others, false), inverse);
    d[BATCH_MEAN] = CALL(b, Neg, ir_mul(b, d[BATCH_BIAS], factor));
    d[BATCH_VARIANCE] = ir_mul(b, d[BATCH_SCALE], ir_times(b, ir_mul(b, factor, inverse), -0.5));
    for (int i = BATCH_SCALE; i <= BATCH_VARIANCE; i++)
        SET_GRADIENT(call, i, ir_cast(b, d[i], call->args[i]->type.dtype));
}

#define BATCH_ARGS                                                       \
    ARGS({"X", FLOAT_TYPES}, {"scale", FLOAT_TYPES}, {"B", LIKE_ARG(1)}, \
         {"input_mean", FLOAT_TYPES}, {"input_var", LIKE_ARG(3)})

/* Always with the given statistics: import sends training mode to the operator below. */
DEFINE_OP(BatchNormalization, .args = BATCH_ARGS, .attrs = ATTR_SPECS({"epsilon", ATTR_FLOAT}),
          .precision = EVAL_DOUBLE, .infer = per_channel_infer, .eval = batch_eval,
          .vjp = batch_vjp, .cost = COST_BY_SHAPES);

static void training_infer(const Infer *call)
{
    per_channel_infer(call);
    for (int i = 1; i < call->result_count; i++)
        call->results[i] =
            tensor_type(call->args[BATCH_MEAN]->dtype, call->args[BATCH_MEAN]->shape);
}

static void training_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *x = ir_widen(b, call->args[0]);
    int rank = x->type.shape.rank;
    unsigned others = axis_range(0, rank) & ~2U;
    Expr *mean = ir_reduce(b, OP(ReduceMean), x, others, false);
    Expr *squares = ir_square(b, ir_sub(b, x, ir_along(b, mean, 1, rank)));
    Expr *variance = ir_reduce(b, OP(ReduceMean), squares, others, false);
    call->results[0] =
        CALL_WITH(b, BatchNormalization, attrs_without(b->arena, call->attrs, "momentum"),
                  call->args[0], call->args[BATCH_SCALE], call->args[BATCH_BIAS], mean, variance);

    double momentum = attr_float(call->attrs, "momentum", 0.9F);
    Expr *statistics[] = {mean, variance, mean, inverse_deviation(b, variance, call->attrs)};
    for (int i = 0; i + 1 < call->result_count; i++) {
        Expr *value = ir_cast(b, statistics[i], call->args[BATCH_MEAN]->type.dtype);
        if (i < 2)
            value = ir_add(b, ir_times(b, call->args[BATCH_MEAN + i], momentum),
                           ir_times(b, value, 1 - momentum));
        call->results[i + 1] = value;
    }
}

/* Gives Y, the running mean and variance, and the batch's mean and inverse deviation. */
DEFINE_OP(TrainingBatchNormalization, .domain = DOMAIN_INTERNAL, .args = BATCH_ARGS,
          .attrs = ATTR_SPECS({"epsilon", ATTR_FLOAT}, {"momentum", ATTR_FLOAT}), .max_results = 5,
          .infer = training_infer, .expand = training_expand);
