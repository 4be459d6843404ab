/* What passes make of float operators between DequantizeLinear and QuantizeLinear, with the same
 * results to the last bit. */
#include "ir/graph/emit.h"
#include "ir/ops/quantized/quantize.h"
#include "ir/ops/shared/elementwise.h"

static bool is_plain(const Expr *e, const Expr *floats, const Expr *bytes)
{
    const Type *scale = &e->args[1]->type;
    int64_t precision = attr_int(e->attrs, "precision", 0);
    return floats->type.dtype == DT_F32 && dtype_in(bytes->type.dtype, BYTE_TYPES) &&
           scale->dtype == DT_F32 && shape_count(&scale->shape) == 1 &&
           !dtype_in(precision, HALF_TYPES);
}

bool is_plain_quantize(const Expr *e)
{
    return is_call(e, OP(QuantizeLinear)) && is_plain(e, e->args[0], e);
}

bool is_plain_dequantize(const Expr *e)
{
    return is_call(e, OP(DequantizeLinear)) && is_plain(e, e, e->args[0]);
}

bool byte_broadcast(const Shape *result, const Shape *operand, ByteBroadcast *broadcast)
{
    int axis = result->rank, missing = result->rank - operand->rank;
    *broadcast = (ByteBroadcast){1, 1};
    for (; axis > 0 &&
           (axis > missing ? operand->dims[axis - 1 - missing] : 1) == result->dims[axis - 1];
         axis--)
        broadcast->run *= result->dims[axis - 1];
    for (; axis > 0 && (axis <= missing || operand->dims[axis - 1 - missing] == 1); axis--)
        broadcast->repeats *= result->dims[axis - 1];
    return shape_span(result, 0, axis) * broadcast->run == shape_count(operand);
}

static void table_infer(const Infer *call)
{
    require(shape_count(&call->args[1]->shape) == 256, "a table has an entry for each byte");
    call->results[0] = tensor_type(call->args[1]->dtype, call->args[0]->shape);
}

static void table_eval(const Eval *call)
{
    const uint8_t *x = call->args[0]->data, *table = call->args[1]->data;
    uint8_t *y = call->results[0].data;
    for (int64_t i = 0, count = tensor_count(call->args[0]); i < count; i++)
        y[i] = table[x[i]];
}

/* The table is indexed by a byte's bits. */
DEFINE_OP(ByteTable, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"x", BYTE_TYPES}, {"table", BYTE_TYPES}), .infer = table_infer,
          .eval = table_eval, .cost = COST_BY_SHAPES);

static void binary_infer(const Infer *call)
{
    require_broadcasts_to(&call->args[3]->shape, &call->args[0]->shape, "b");
    call->results[0] = tensor_type(call->args[7]->dtype, call->args[0]->shape);
}

static void apply(const Eval *call, const Op *op, const Tensor *const *args, Tensor *result)
{
    op->eval(&(Eval){op, NULL, 3, args, 1, result, call->into, call->host});
}

static void binary_eval(const Eval *call)
{
    Tensor a = tensor_new(call->host->scratch, DT_F32, &call->args[0]->shape);
    Tensor b = tensor_new(call->host->scratch, DT_F32, &call->args[3]->shape);
    apply(call, OP(DequantizeLinear), call->args, &a);
    apply(call, OP(DequantizeLinear), call->args + 3, &b);
    elementwise_apply(attr_int(call->attrs, "multiplies", 0) ? OP(Mul) : OP(Add), NULL,
                      (const Tensor *[]){&a, &b}, 2, &a);
    apply(call, OP(QuantizeLinear), (const Tensor *[]){&a, call->args[6], call->args[7]},
          call->results);
}

/* A sum or a product, in which `a` has the result's shape. */
DEFINE_OP(ByteBinary, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"a", BYTE_TYPES}, {"a_scale", DT_SET(DT_F32)},
                       {"a_zero_point", LIKE_ARG(0)}, {"b", BYTE_TYPES}, {"b_scale", LIKE_ARG(1)},
                       {"b_zero_point", LIKE_ARG(3)}, {"y_scale", LIKE_ARG(1)},
                       {"y_zero_point", BYTE_TYPES}),
          .attrs = ATTR_SPECS({"multiplies", ATTR_INT}), .infer = binary_infer, .eval = binary_eval,
          .cost = COST_BY_SHAPES);
