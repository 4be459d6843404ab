/* MatMulBnb4 becomes a MatMul by its dequantized weights. */
#include "ir/onnx/node.h"
#include "ir/ops/shared/algebra.h"

static void import_bnb4(Node *node)
{
    Builder *b = node->b;
    node_check(node, 3, 1,
               ATTR_SPECS({"K", ATTR_INT, true}, {"N", ATTR_INT, true},
                          {"block_size", ATTR_INT, true}, {"quant_type", ATTR_INT, true},
                          {"transB", ATTR_INT}, {"training_mode", ATTR_INT}));
    require(node_input(node, 1)->type.dtype == DT_U8, "B must be UINT8");
    const Attrs *layout =
        attrs_without(b->arena, attrs_without(b->arena, node->attrs, "transB"), "training_mode");
    Expr *weights =
        CALL_WITH(b, DequantizeBnb4, layout, node_input(node, 1), ir_widen(b, node_input(node, 2)));
    Expr *x = node_input(node, 0);
    Expr *y = ir_matmul(b, ir_widen(b, x), false, weights, attr_int(node->attrs, "transB", 1) != 0);
    node->outputs[0] = ir_cast(b, y, x->type.dtype);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, MatMulBnb4, EVERY_OPSET, import_bnb4);
