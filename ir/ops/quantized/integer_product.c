/* The references multiply in float64, which holds every sum of 8-bit products exactly. */
#include "ir/ops/quantized/integer_product.h"

#include "ir/graph/evaluate.h"
#include "ir/ops/nn/channels_last.h"
#include "ir/ops/quantized/quantize.h"
#include "ir/ops/shape/transpose.h"
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elementwise.h"
#include "ir/value/convert.h"

typedef struct {
    bool convolves;
    ProductRole roles[PRODUCT_ROLES]; /* of each argument */
} Signature;

static int place_of(const Op *op, int arg_count, ProductRole role)
{
    const Signature *signature = op->data;
    for (int i = 0; i < arg_count; i++)
        if (signature->roles[i] == role)
            return i;
    return -1;
}

#define ARG_AS(call, role)                             \
    (place_of((call)->op, (call)->arg_count, role) < 0 \
         ? NULL                                        \
         : (call)->args[place_of((call)->op, (call)->arg_count, role)])

/* For a role that the signature, or another argument's presence, guarantees. */
#define GIVEN(call, role) ((call)->args[place_of((call)->op, (call)->arg_count, role)])

Expr *product_arg(const Expr *call, ProductRole role)
{
    return ARG_AS(call, role);
}

bool product_rounds_first(const Op *op, const Attrs *attrs)
{
    return op == OP(QGemm) || attr_int(attrs, "rounds_first", 0);
}

static bool convolves(const Op *op)
{
    return ((const Signature *)op->data)->convolves;
}

/* A shape with its channels moved, if the attributes ask for channels last. */
static Shape moved_channels(const Attrs *attrs, const Shape *shape, bool to_last)
{
    if (shape->rank < 3 || !attr_int(attrs, "channels_last", 0))
        return *shape;
    return to_last ? shape_channels_last(shape) : shape_channels_first(shape);
}

Window product_window(const Expr *call)
{
    Shape x = moved_channels(call->attrs, &GIVEN(call, PRODUCT_A)->type.shape, false);
    return window_of_conv(call->attrs, &x, &GIVEN(call, PRODUCT_B)->type.shape);
}

static bool of_a(ProductRole role)
{
    return role == PRODUCT_A_SCALE || role == PRODUCT_A_ZERO;
}

/* Whether it only has to broadcast to the result. MatMulIntegerToFloat's scales are what is left of
 * a Mul, so they may come in either order. */
static bool of_result(const Op *op, ProductRole role)
{
    return role == PRODUCT_BIAS ||
           (op == OP(MatMulIntegerToFloat) && (role == PRODUCT_A_SCALE || role == PRODUCT_B_SCALE));
}

/* The shape under which a parameter broadcasts. A vector runs along A's rows, B's columns, or a
 * convolution's output channels, which are at `channel_axis` of `rank`. */
static Shape spread(const Op *op, ProductRole role, const Shape *given, int channel_axis, int rank)
{
    if (shape_count(given) == 1)
        return SCALAR_SHAPE;
    if (convolves(op))
        return shape_along(shape_count(given), channel_axis, rank);
    return given->rank == 1 && of_a(role) && !of_result(op, role) ? SHAPE(given->dims[0], 1)
                                                                  : *given;
}

static void check_parameter(const Infer *call, int arg, const Shape *product)
{
    ProductRole role = ((const Signature *)call->op->data)->roles[arg];
    const char *name = call->op->args[arg].name;
    const Shape *given = &call->args[arg]->shape;
    if (role == PRODUCT_Y_SCALE || role == PRODUCT_Y_ZERO || (convolves(call->op) && of_a(role))) {
        infer_require_single(call, arg);
        return;
    }
    const Shape *operand = &GIVEN(call, of_a(role) ? PRODUCT_A : PRODUCT_B)->shape;
    if (!shape_is_static(given) || product->rank == UNKNOWN_RANK || operand->rank == UNKNOWN_RANK)
        return;
    Shape shape = spread(call->op, role, given, 1, product->rank);
    require_broadcasts_to(&shape, product, name);
    if (convolves(call->op) || of_result(call->op, role))
        return;
    require_broadcasts_to(&shape, operand, name);
    int depth_axis = shape.rank - (of_a(role) ? 1 : MIN(operand->rank, 2));
    require(shape.rank == 0 || depth_axis < 0 || shape.dims[depth_axis] == 1,
            "%s must not vary along the summed axis", name);
}

static const void *conv_prepare(Arena *arena, const Op *op, const Attrs *attrs)
{
    (void)op;
    attrs = attrs_without(arena, attrs, "rounds_first");
    return op_check_attrs(arena, OP(Conv), attrs_without(arena, attrs, "channels_last"));
}

static const Op *float_op(const Op *op)
{
    return convolves(op) ? OP(Conv) : OP(MatMul);
}

static const Attrs *float_attrs(const Op *op, const Attrs *attrs)
{
    return convolves(op) ? attrs->prepared : NULL;
}

static void product_infer(const Infer *call)
{
    Type a =
        tensor_type(DT_F64, moved_channels(call->attrs, &GIVEN(call, PRODUCT_A)->shape, false));
    Type b = tensor_type(DT_F64, GIVEN(call, PRODUCT_B)->shape);
    Type product = tensor_type(DT_F64, UNKNOWN_SHAPE);
    const Op *op = float_op(call->op);
    op->infer(&(Infer){call->arena, op, float_attrs(call->op, call->attrs), 2,
                       (const Type *[]){&a, &b}, 1, &product});
    for (int arg = 0; arg < call->arg_count; arg++)
        if (call->args[arg] && ((const Signature *)call->op->data)->roles[arg] > PRODUCT_B)
            check_parameter(call, arg, &product.shape);
    const Type *y_zero = ARG_AS(call, PRODUCT_Y_ZERO), *a_scale = ARG_AS(call, PRODUCT_A_SCALE);
    require(!y_zero == !ARG_AS(call, PRODUCT_Y_SCALE), "y_scale and y_zero_point go together");
    call->results[0] = tensor_type(y_zero    ? y_zero->dtype
                                   : a_scale ? a_scale->dtype
                                             : DT_I32,
                                   moved_channels(call->attrs, &product.shape, true));
}

/* Copies between a tensor and its twin with the channels moved. */
static void move_channels(const Tensor *to, const Tensor *from, bool to_last)
{
    int64_t perm[MAX_RANK];
    (to_last ? perm_to_channels_last : perm_to_channels_first)(from->shape.rank, perm);
    transpose_into(to, from, perm);
}

static Tensor parameter(const Eval *call, ProductRole role, DType dtype, int channel_axis, int rank)
{
    Tensor values = tensor_as(call->host->scratch, GIVEN(call, role), dtype);
    values.shape = spread(call->op, role, &values.shape, channel_axis, rank);
    return values;
}

static void combine(const Op *op, const Tensor *left, const Tensor *right, const Tensor *result)
{
    if (tensor_count(result))
        elementwise_apply(op, NULL, (const Tensor *[]){left, right}, 2, result);
}

static Tensor centred(const Eval *call, const Tensor *operand, ProductRole zero)
{
    Tensor values = tensor_as(call->host->scratch, operand, DT_F64);
    if (ARG_AS(call, zero)) {
        Tensor points = parameter(call, zero, DT_F64, 0, values.shape.rank);
        combine(OP(Sub), &values, &points, &values);
    }
    return values;
}

static Tensor exact_sums(const Eval *call, const Shape *shape)
{
    Arena *scratch = call->host->scratch;
    Tensor a = *GIVEN(call, PRODUCT_A);
    if (attr_int(call->attrs, "channels_last", 0)) {
        Shape first = moved_channels(call->attrs, &a.shape, false);
        a = tensor_new(scratch, a.dtype, &first);
        move_channels(&a, GIVEN(call, PRODUCT_A), false);
    }
    a = centred(call, &a, PRODUCT_A_ZERO);
    Tensor b = centred(call, GIVEN(call, PRODUCT_B), PRODUCT_B_ZERO);
    Tensor sums = tensor_new(scratch, DT_F64, shape);
    const Op *op = float_op(call->op);
    op->eval(&(Eval){op, float_attrs(call->op, call->attrs), 2, (const Tensor *[]){&a, &b}, 1,
                     &sums, scratch, call->host});
    if (ARG_AS(call, PRODUCT_BIAS)) {
        Tensor bias = parameter(call, PRODUCT_BIAS, DT_F64, 1, shape->rank);
        combine(OP(Add), &sums, &bias, &sums);
    }
    /* A sum past 32 bits wraps. */
    Tensor wrapped = tensor_new(scratch, DT_I32, shape);
    for (int64_t i = 0, count = tensor_count(&sums); i < count; i++)
        ((uint32_t *)wrapped.data)[i] = (uint32_t)(int64_t)((double *)sums.data)[i];
    return wrapped;
}

static Tensor multipliers(const Eval *call, int rank)
{
    DType precision = GIVEN(call, PRODUCT_A_SCALE)->dtype;
    Tensor a = parameter(call, PRODUCT_A_SCALE, DT_F32, 1, rank);
    Tensor b = parameter(call, PRODUCT_B_SCALE, DT_F32, 1, rank);
    Shape shape = shape_broadcast(&a.shape, &b.shape);
    Tensor both = tensor_new(call->host->scratch, DT_F32, &shape);
    combine(OP(Mul), &a, &b, &both);
    if (ARG_AS(call, PRODUCT_Y_SCALE)) {
        Tensor y = parameter(call, PRODUCT_Y_SCALE, DT_F32, 1, rank);
        round_to_type(precision, both.data, tensor_count(&both));
        combine(OP(Div), &both, &y, &both);
        round_to_type(precision, both.data, tensor_count(&both));
    }
    return both;
}

static Tensor requantized(const Eval *call, const Tensor *sums, const Tensor *scales)
{
    const Tensor *zero = GIVEN(call, PRODUCT_Y_ZERO);
    Tensor y = tensor_new(call->host->scratch, zero->dtype, &sums->shape);
    Tensor scaled = tensor_as(call->host->scratch, sums, DT_F64);
    Tensor wide_scales = tensor_as(call->host->scratch, scales, DT_F64);
    combine(OP(Mul), &scaled, &wide_scales, &scaled);
    double point = tensor_double(zero, 0), low = zero->dtype == DT_I8 ? INT8_MIN : 0,
           high = low + 255;
    bool rounds_first = product_rounds_first(call->op, call->attrs);
    for (int64_t i = 0, count = tensor_count(&y); i < count; i++) {
        stop_check(1);
        double quanta = ((double *)scaled.data)[i];
        double value = rounds_first ? rint(quanta) + point : rint(quanta + point);
        ((uint8_t *)y.data)[i] = (uint8_t)(int)(value > high ? high : value > low ? value : low);
    }
    return y;
}

static void product_eval(const Eval *call)
{
    const Tensor *result = &call->results[0];
    Shape shape = moved_channels(call->attrs, &result->shape, false);
    Tensor y = exact_sums(call, &shape);
    if (ARG_AS(call, PRODUCT_A_SCALE)) {
        Tensor scales = multipliers(call, shape.rank);
        if (ARG_AS(call, PRODUCT_Y_SCALE)) {
            y = requantized(call, &y, &scales);
        } else {
            y = tensor_as(call->host->scratch, &y, DT_F32);
            combine(OP(Mul), &y, &scales, &y);
        }
    }
    if (attr_int(call->attrs, "channels_last", 0))
        move_channels(result, &y, true);
    else
        convert_elements(result->dtype, result->data, y.dtype, y.data, tensor_count(&y));
}

#define F32_ONLY DT_SET(DT_F32)
#define PRODUCT(is_conv, ...)                                                     \
    .precision = EVAL_NATIVE, .data = &(const Signature){is_conv, {__VA_ARGS__}}, \
    .infer = product_infer, .eval = product_eval
#define INTEGER_ROLES PRODUCT_A, PRODUCT_B, PRODUCT_A_ZERO, PRODUCT_B_ZERO
#define OPERAND_ROLES \
    PRODUCT_A, PRODUCT_A_SCALE, PRODUCT_A_ZERO, PRODUCT_B, PRODUCT_B_SCALE, PRODUCT_B_ZERO

DEFINE_OP(MatMulInteger,
          .args = ARGS({"A", BYTE_TYPES}, {"B", BYTE_TYPES},
                       {"a_zero_point", LIKE_ARG(0), ARG_OPTIONAL},
                       {"b_zero_point", LIKE_ARG(1), ARG_OPTIONAL}),
          PRODUCT(false, INTEGER_ROLES));

DEFINE_OP(ConvInteger,
          .args = ARGS({"x", BYTE_TYPES}, {"w", BYTE_TYPES},
                       {"x_zero_point", LIKE_ARG(0), ARG_OPTIONAL},
                       {"w_zero_point", LIKE_ARG(1), ARG_OPTIONAL}),
          .attrs = ATTR_SPECS(CONV_ATTRS, {"channels_last", ATTR_INT}), .prepare = conv_prepare,
          PRODUCT(true, INTEGER_ROLES));

DEFINE_OP(QLinearMatMul,
          .args = ARGS({"a", BYTE_TYPES}, {"a_scale", F32_ONLY | HALF_TYPES},
                       {"a_zero_point", LIKE_ARG(0)}, {"b", BYTE_TYPES}, {"b_scale", LIKE_ARG(1)},
                       {"b_zero_point", LIKE_ARG(3)}, {"y_scale", LIKE_ARG(1)},
                       {"y_zero_point", BYTE_TYPES}),
          PRODUCT(false, OPERAND_ROLES, PRODUCT_Y_SCALE, PRODUCT_Y_ZERO));

DEFINE_OP(QLinearConv,
          .args = ARGS({"x", BYTE_TYPES}, {"x_scale", F32_ONLY}, {"x_zero_point", LIKE_ARG(0)},
                       {"w", BYTE_TYPES}, {"w_scale", F32_ONLY}, {"w_zero_point", LIKE_ARG(3)},
                       {"y_scale", F32_ONLY}, {"y_zero_point", BYTE_TYPES},
                       {"B", DT_SET(DT_I32), ARG_OPTIONAL}),
          .attrs = ATTR_SPECS(CONV_ATTRS, {"channels_last", ATTR_INT}, {"rounds_first", ATTR_INT}),
          .prepare = conv_prepare,
          PRODUCT(true, OPERAND_ROLES, PRODUCT_Y_SCALE, PRODUCT_Y_ZERO, PRODUCT_BIAS));

/* Import takes away its transposes and its alpha, and it multiplies batches as MatMul does. */
DEFINE_OP(QGemm, .domain = DOMAIN_MICROSOFT,
          .args = ARGS({"A", BYTE_TYPES}, {"a_scale", F32_ONLY},
                       {"a_zero_point", LIKE_ARG(0), ARG_OPTIONAL}, {"B", BYTE_TYPES},
                       {"b_scale", F32_ONLY}, {"b_zero_point", LIKE_ARG(3), ARG_OPTIONAL},
                       {"C", DT_SET(DT_I32), ARG_OPTIONAL}, {"y_scale", F32_ONLY, ARG_OPTIONAL},
                       {"y_zero_point", BYTE_TYPES, ARG_OPTIONAL}),
          PRODUCT(false, OPERAND_ROLES, PRODUCT_BIAS, PRODUCT_Y_SCALE, PRODUCT_Y_ZERO));

/* Import makes an Add of its bias. */
DEFINE_OP(MatMulIntegerToFloat, .domain = DOMAIN_MICROSOFT,
          .args = ARGS({"A", BYTE_TYPES}, {"B", BYTE_TYPES}, {"a_scale", F32_ONLY | HALF_TYPES},
                       {"b_scale", LIKE_ARG(2)}, {"a_zero_point", LIKE_ARG(0), ARG_OPTIONAL},
                       {"b_zero_point", LIKE_ARG(1), ARG_OPTIONAL}),
          .fusion = FUSE_ANCHOR,
          PRODUCT(false, PRODUCT_A, PRODUCT_B, PRODUCT_A_SCALE, PRODUCT_B_SCALE, PRODUCT_A_ZERO,
                  PRODUCT_B_ZERO));
