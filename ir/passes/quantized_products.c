/* Finds the integer products in quantized models: float ones between DequantizeLinear and
 * QuantizeLinear, and MatMulInteger with its Cast and scales. It has to come before constant
 * folding, which would make floats of the weights. */
#include <float.h>

#include "ir/ops/quantized/integer_product.h"
#include "ir/ops/shared/elements.h"
#include "ir/passes/quantized.h"

static const Tensor *known_value(const Rewriter *r, const Expr *e)
{
    return is_constant(e) ? weight_hold(e->weight, r->scratch) : e->type.value;
}

/* Whether it makes float32 of bytes with one scale, or with one for each position of `axis`. */
static bool dequantizes_along(const Expr *e, int axis)
{
    if (is_plain_dequantize(e))
        return true;
    if (!is_call(e, OP(DequantizeLinear)) || e->type.dtype != DT_F32)
        return false;
    const Type *x = &e->args[0]->type, *scale = &e->args[1]->type;
    return dtype_in(x->dtype, BYTE_TYPES) && scale->dtype == DT_F32 && scale->shape.rank == 1 &&
           x->shape.rank > 1 && shape_is_static(&scale->shape) &&
           !attr_int(e->attrs, "block_size", 0) &&
           axis_in(attr_int(e->attrs, "axis", 1), x->shape.rank) == axis_in(axis, x->shape.rank);
}

/* How far from its zero point a byte can be. */
static double reach(const Rewriter *r, const Expr *bytes, const Expr *zero_point)
{
    double low = bytes->type.dtype == DT_I8 ? INT8_MIN : 0, high = low + UINT8_MAX, most = 0;
    if (!zero_point)
        return MAX(-low, high);
    const Tensor *points = known_value(r, zero_point);
    if (!points)
        return UINT8_MAX;
    for (int64_t i = 0, count = tensor_count(points); i < count; i++)
        most = MAX(most, MAX(tensor_double(points, i) - low, high - tensor_double(points, i)));
    return most;
}

/* What is left of 32 bits after the largest sum of a product. Floats have no such limit, so the
 * product cannot stand in for theirs if this is negative, as it is until the depth is known. */
static double headroom(const Rewriter *r, const Expr *product)
{
    const Expr *a = product_arg(product, PRODUCT_A), *b = product_arg(product, PRODUCT_B);
    const Shape *w = &b->type.shape;
    int64_t depth = w->rank < 1                      ? UNKNOWN_DIM
                    : product->op == OP(QLinearConv) ? shape_span(w, 1, w->rank)
                                                     : w->dims[MAX(w->rank - 2, 0)];
    if (depth < 0)
        return -1;
    return INT32_MAX - (double)depth * reach(r, a, product_arg(product, PRODUCT_A_ZERO)) *
                           reach(r, b, product_arg(product, PRODUCT_B_ZERO));
}

static Expr *integer_matmul(Rewriter *r, Expr *e)
{
    Builder *b = r->b;
    Expr *x = e->args[0], *w = e->args[1], *weights;
    bool turned = attr_int(e->attrs, "transB", 0);
    if (attr_int(e->attrs, "transA", 0) || !is_plain_dequantize(x) ||
        (turned && w->type.shape.rank != 2) || !dequantizes_along(w, turned ? 0 : -1))
        return e;
    weights = turned ? IR_TRANSPOSE(b, w->args[0], 1, 0) : w->args[0];
    Expr *product = CALL(b, MatMulIntegerToFloat, x->args[0], weights, x->args[1], w->args[1],
                         call_arg(x, 2), call_arg(w, 2));
    return headroom(r, product) >= 0 ? product : e;
}

static bool is_one_or_per_column(const Expr *e, const Expr *product)
{
    const Shape *shape = &e->type.shape, *weights = &product_arg(product, PRODUCT_B)->type.shape;
    return weights->rank >= 2 &&
           (shape->rank == 0 ||
            (shape->rank == 1 && shape->dims[0] > 0 &&
             (shape->dims[0] == 1 || shape->dims[0] == weights->dims[weights->rank - 1])));
}

/* Cast(MatMulInteger(a, w)) * (a_scale * w_scale), as dynamic quantization writes it. */
static Expr *scaled_matmul(Rewriter *r, Expr *e, Expr *cast, Expr *scale)
{
    if (!is_call(cast, OP(Cast)) || cast->type.dtype != DT_F32 || rewrite_uses(r, cast) > 1)
        return e;
    Expr *product = cast->args[0], *a_scale = NULL;
    if (!is_call(product, OP(MatMulInteger)) || rewrite_uses(r, product) > 1 ||
        !is_one_or_per_column(scale, product))
        return e;
    for (int side = 0; side < 2 && !a_scale && is_call(scale, OP(Mul)); side++)
        if (scale->args[side]->type.shape.rank == 0) {
            a_scale = scale->args[side];
            scale = scale->args[!side];
        }
    return CALL(r->b, MatMulIntegerToFloat, product->args[0], product->args[1],
                a_scale ? a_scale : ir_scalar(r->b, DT_F32, 1), scale, call_arg(product, 2),
                call_arg(product, 3));
}

static bool is_integer_bias(const Expr *e)
{
    return is_call(e, OP(DequantizeLinear)) && is_constant(e->args[0]) &&
           e->args[0]->type.dtype == DT_I32;
}

static double for_channel(const Tensor *one_or_each, int64_t channel)
{
    return tensor_double(one_or_each, channel % tensor_count(one_or_each));
}

/* PyTorch spells a bias's zero points as a Cast of a ConstantOfShape. */
static bool is_zero_or_absent(const Rewriter *r, const Expr *e)
{
    if (!e)
        return true;
    if (is_call(e, OP(Cast)))
        e = e->args[0];
    const Tensor *values =
        is_call(e, OP(ConstantOfShape)) ? attr_tensor(e->attrs, "value") : known_value(r, e);
    if (!values || !dtype_in(values->dtype, NUMBER_TYPES))
        return false;
    for (int64_t i = 0, count = tensor_count(values); i < count; i++)
        if (tensor_double(values, i) != 0)
            return false;
    return true;
}

/* Whether an integer bias is stored as quantizers do it, so that it can join the sum as it is: in
 * the sum's units, to within float32's rounding, and small enough to leave it in 32 bits. */
static bool joins_sum(const Rewriter *r, const Expr *bias, const Expr *product)
{
    const Tensor *stored = known_value(r, bias->args[0]), *units = known_value(r, bias->args[1]);
    const Tensor *a = known_value(r, product_arg(product, PRODUCT_A_SCALE));
    const Tensor *b = known_value(r, product_arg(product, PRODUCT_B_SCALE));
    if (!units || !a || !b || !tensor_count(stored) || !tensor_count(b) ||
        !is_zero_or_absent(r, call_arg(bias, 2)) || attr_int(bias->attrs, "block_size", 0))
        return false;
    double room = headroom(r, product);
    for (int64_t i = 0, count = MAX(tensor_count(stored), tensor_count(b)); i < count; i++) {
        double unit = for_channel(a, 0) * for_channel(b, i);
        bool same_unit = fabs(for_channel(units, i) - unit) <= 4 * FLT_EPSILON * fabs(unit);
        if (!same_unit || fabs(for_channel(stored, i)) > room)
            return false;
    }
    return true;
}

/* A product that ends in bytes, and has no bias yet, with this one. NULL if it cannot take it. */
static Expr *with_bias(Rewriter *r, Expr *product, const Expr *bias, int place)
{
    if (!bias)
        return headroom(r, product) >= 0 ? product : NULL;
    if (!joins_sum(r, bias, product))
        return NULL;
    Expr *args[PRODUCT_ROLES];
    for (int i = 0; i < PRODUCT_ROLES; i++)
        args[i] = i == place ? bias->args[0] : call_arg(product, i);
    return ir_call(r->b, product->op, product->attrs, args, PRODUCT_ROLES, 1);
}

static Expr *quantized_conv(Rewriter *r, const Expr *q, Expr *conv, const Expr *bias)
{
    enum { BIAS = 8 };
    Builder *b = r->b;
    Expr *x = conv->args[0], *w = conv->args[1];
    if (!is_plain_dequantize(x) || !dequantizes_along(w, 0))
        return NULL;
    Expr *product =
        CALL_WITH(b, QLinearConv, ATTRS_WITH(b, conv->attrs, INT_ATTR("rounds_first", 1)),
                  x->args[0], x->args[1], zero_point_of(b, x), w->args[0], w->args[1],
                  zero_point_of(b, w), q->args[1], zero_point_of(b, q));
    return with_bias(r, product, bias, BIAS);
}

static Expr *quantized_gemm(Rewriter *r, const Expr *q, Expr *floats, const Expr *bias)
{
    enum { BIAS = 6 };
    Expr *a_scale = floats->args[2], *b_scale = floats->args[3];
    if (shape_count(&a_scale->type.shape) != 1 || !is_one_or_per_column(b_scale, floats) ||
        (bias && !is_one_or_per_column(bias, floats)))
        return NULL;
    Expr *product =
        CALL(r->b, QGemm, floats->args[0], a_scale, call_arg(floats, 4), floats->args[1], b_scale,
             call_arg(floats, 5), NULL, q->args[1], zero_point_of(r->b, q));
    return with_bias(r, product, bias, BIAS);
}

/* The bytes that `q` would make of y, if y is a product and perhaps its bias. */
static Expr *quantized_product(Rewriter *r, const Expr *q, Expr *y)
{
    Expr *bias = NULL;
    bool adds = is_call(y, OP(Add)), adds_to_channels = is_call(y, OP(BiasAdd));
    if ((adds || adds_to_channels) && rewrite_uses(r, y) == 1) {
        int side = adds && is_integer_bias(y->args[0]);
        bias = y->args[!side];
        y = y->args[side];
        if (!is_integer_bias(bias))
            return NULL;
    }
    if (rewrite_uses(r, y) > 1)
        return NULL;
    if (is_call(y, OP(Conv)) && !adds)
        return quantized_conv(r, q, y, bias);
    if (is_call(y, OP(MatMulIntegerToFloat)) && !adds_to_channels)
        return quantized_gemm(r, q, y, bias);
    return NULL;
}

/* A clamp gives the same bytes whether it comes before the rounding or after it. */
static Expr *absorb_quantize(Rewriter *r, Expr *q)
{
    Builder *b = r->b;
    Expr *y = q->args[0];
    double scale;
    /* A product has one multiplier for all three scales, which this one would make meaningless. */
    if (is_known_scalar(q->args[1], &scale) && !isnormal((float)scale))
        return q;
    bool clamps = (is_call(y, OP(Relu)) || is_call(y, OP(Clip))) && rewrite_uses(r, y) == 1;
    Expr *bytes = quantized_product(r, q, clamps ? y->args[0] : y);
    if (!bytes || !clamps)
        return bytes ? bytes : q;
    Expr *rounded = CALL(b, DequantizeLinear, bytes, q->args[1], call_arg(q, 2));
    Expr *args[] = {rounded, call_arg(y, 1), call_arg(y, 2)};
    return coded_like(b, q, ir_call(b, y->op, y->attrs, args, y->arg_count, 1));
}

/* The pooling kernels take floats, which hold every byte. */
static Expr *pool_as_floats(Builder *b, Expr *e)
{
    Expr *one = ir_scalar(b, DT_F32, 1), *zero = ir_scalar_like(b, e, 0);
    Expr *floats = CALL(b, DequantizeLinear, e->args[0], one, zero);
    return CALL(b, QuantizeLinear, CALL_WITH(b, MaxPool, e->attrs, floats), one, zero);
}

/* Embeddings that are tied to a MatMulNBits read a Reshape of its codes, which folding would copy.
 */
static Expr *gather_before_reshape(Builder *b, Expr *e)
{
    const Expr *table = e->args[0];
    if (!is_call(table, OP(Reshape)) || !is_constant(table->args[0]))
        return e;
    const Shape *flat = &table->type.shape, *split = &table->args[0]->type.shape;
    if (flat->rank != 2 || split->rank != 3 || flat->dims[0] != split->dims[0])
        return e;
    Expr *args[] = {table->args[0], e->args[1], e->args[2], call_arg(e, 3)};
    return ir_call(b, e->op, ATTRS_WITH(b, e->attrs, INT_ATTR("has_block_axis", 1)), args,
                   e->arg_count, 1);
}

static Expr *find_products(Rewriter *r, Expr *e)
{
    if (is_call(e, OP(GatherBlockQuantized)))
        return gather_before_reshape(r->b, e);
    if (is_call(e, OP(MatMul)))
        return integer_matmul(r, e);
    if (is_call(e, OP(Mul))) {
        int side = !is_call(e->args[0], OP(Cast));
        return scaled_matmul(r, e, e->args[side], e->args[!side]);
    }
    if (is_call(e, OP(MaxPool)) && dtype_in(e->type.dtype, BYTE_TYPES))
        return pool_as_floats(r->b, e);
    return is_plain_quantize(e) ? absorb_quantize(r, e) : e;
}

const Pass pass_quantized_products = {"quantized-products", 2, .rewrite = find_products};
