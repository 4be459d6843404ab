#include "ir/overlay/products.h"

#include "ir/graph/walk.h"
#include "ir/ops/control/control.h"
#include "ir/ops/quantized/nbits.h"

Expr *captured_value(const Map *outer, Expr *e)
{
    Expr *value = e->kind == EXPR_VAR ? map_get(outer, e) : NULL;
    return value ? value : e;
}

void note_captures(Arena *arena, Map *outer, const Expr *call)
{
    int count = capture_count(call->attrs), first = call->arg_count - count;
    for (int i = 0; i < first; i++) {
        const Expr *function = call->args[i];
        for (int k = 0; function && function->kind == EXPR_FUNCTION && k < count; k++)
            map_put(arena, outer, function->args[function_param_count(function) - count + k],
                    captured_value(outer, call->args[first + k]));
    }
}

Map captures_among(Arena *arena, ExprList walked)
{
    Map outer = {0};
    for (int i = walked.count - 1; i >= 0; i--)
        if (walked.items[i]->kind == EXPR_CALL)
            note_captures(arena, &outer, walked.items[i]);
    return outer;
}

static bool keeps_the_matrix(const Expr *e)
{
    return e->kind == EXPR_CALL && IS_ONE_OF(e->op, OP(Identity), OP(Cast), OP(Transpose),
                                             OP(QuantizeLinear), OP(DequantizeLinear));
}

bool weight_product_of(const Expr *call, const Map *outer, WeightProduct *product)
{
    bool has_codes = is_call(call, OP(MatMulNBits));
    if ((!has_codes && !is_call(call, OP(MatMul))) || !dtype_in(call->type.dtype, FLOAT_TYPES))
        return false;
    Expr *operand = captured_value(outer, call->args[1]);
    *product = (WeightProduct){call, .is_turned = attr_int(call->attrs, "transB", 0)};
    for (; keeps_the_matrix(operand); operand = captured_value(outer, operand->args[0])) {
        Ints perm = attr_ints(operand->attrs, "perm");
        product->is_turned ^= operand->op == OP(Transpose) && (!perm.count || perm.items[0]);
    }
    product->shape = operand->type.shape;
    if (has_codes)
        product->shape = SHAPE(nbits_layout(call->attrs).k, nbits_layout(call->attrs).n);
    product->weight =
        is_call(operand, OP(DequantizeBnb4)) ? captured_value(outer, operand->args[0]) : operand;
    return is_constant(product->weight) && product->weight->name && product->shape.rank == 2 &&
           shape_count(&product->shape) > 0;
}

WeightProducts weight_products(Arena *arena, Expr *function)
{
    Arena *scratch = arena_child(arena);
    ExprList all = ir_walk(scratch, function, WALK_FUNCTIONS).order;
    Map outer = captures_among(scratch, all);
    WeightProducts products = {0};
    WeightProduct product;
    for (int i = 0; i < all.count; i++)
        if (weight_product_of(all.items[i], &outer, &product))
            vec_push(arena, &products, product);
    arena_free(scratch);
    return products;
}
