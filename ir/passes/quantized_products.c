/* Finds the integer products in quantized models: float ones between DequantizeLinear and
 * QuantizeLinear, and MatMulInteger with its Cast and scales. It has to come before constant
 * folding, which would make floats of the weights. */
#include "ir/ops/integer_product.h"
#include "ir/passes/quantized.h"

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

static Expr *integer_matmul(Builder *b, Expr *e)
{
    Expr *x = e->args[0], *w = e->args[1], *weights;
    bool turned = attr_int(e->attrs, "transB", 0);
    if (attr_int(e->attrs, "transA", 0) || !is_plain_dequantize(x) ||
        (turned && w->type.shape.rank != 2) || !dequantizes_along(w, turned ? 0 : -1))
        return e;
    weights = turned ? IR_TRANSPOSE(b, w->args[0], 1, 0) : w->args[0];
    return CALL(b, MatMulIntegerToFloat, x->args[0], weights, x->args[1], w->args[1],
                call_arg(x, 2), call_arg(w, 2));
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

/* The bias in units of the sum. A bias that the quantizer stored comes back as it was. */
static Expr *integer_bias(Builder *b, Expr *bias, Expr *a_scale, Expr *b_scale)
{
    if (!bias)
        return NULL;
    Expr *unit = ir_mul(b, ir_reshape(b, a_scale, &SCALAR_SHAPE),
                        IR_RESHAPE(b, b_scale, shape_count(&b_scale->type.shape)));
    return ir_cast(b, CALL(b, Round, ir_div(b, ir_cast(b, bias, DT_F64), ir_cast(b, unit, DT_F64))),
                   DT_I32);
}

static Expr *quantized_conv(Builder *b, const Expr *q, Expr *conv, Expr *bias)
{
    Expr *x = conv->args[0], *w = conv->args[1];
    if (!is_plain_dequantize(x) || !dequantizes_along(w, 0))
        return NULL;
    return CALL_WITH(b, QLinearConv, conv->attrs, x->args[0], x->args[1], zero_point_of(b, x),
                     w->args[0], w->args[1], zero_point_of(b, w), q->args[1], zero_point_of(b, q),
                     integer_bias(b, bias, x->args[1], w->args[1]));
}

static Expr *quantized_gemm(Builder *b, const Expr *q, Expr *product, Expr *bias)
{
    Expr *a_scale = product->args[2], *b_scale = product->args[3];
    if (shape_count(&a_scale->type.shape) != 1 || !is_one_or_per_column(b_scale, product) ||
        (bias && !is_one_or_per_column(bias, product)))
        return NULL;
    return CALL(b, QGemm, product->args[0], a_scale, call_arg(product, 4), product->args[1],
                b_scale, call_arg(product, 5), integer_bias(b, bias, a_scale, b_scale), q->args[1],
                zero_point_of(b, q));
}

/* Only a bias that is stored in int32 is sure to fit the sum. */
static bool is_integer_bias(const Expr *e)
{
    return is_call(e, OP(DequantizeLinear)) && is_constant(e->args[0]) &&
           e->args[0]->type.dtype == DT_I32;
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
        return quantized_conv(r->b, q, y, bias);
    if (is_call(y, OP(MatMulIntegerToFloat)) && !adds_to_channels)
        return quantized_gemm(r->b, q, y, bias);
    return NULL;
}

/* A clamp gives the same bytes whether it comes before the rounding or after it. */
static Expr *absorb_quantize(Rewriter *r, Expr *q)
{
    Builder *b = r->b;
    Expr *y = q->args[0];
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

static Expr *find_products(Rewriter *r, Expr *e)
{
    if (is_call(e, OP(MatMul)))
        return integer_matmul(r->b, e);
    if (is_call(e, OP(Mul))) {
        int side = !is_call(e->args[0], OP(Cast));
        return scaled_matmul(r, e, e->args[side], e->args[!side]);
    }
    if (is_call(e, OP(MaxPool)) && dtype_in(e->type.dtype, BYTE_TYPES))
        return pool_as_floats(r->b, e);
    return is_plain_quantize(e) ? absorb_quantize(r, e) : e;
}

const Pass pass_quantized_products = {"quantized-products", 2, .rewrite = find_products};
