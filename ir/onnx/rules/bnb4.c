/* MatMulBnb4, whose weights are 4-bit codes in bitsandbytes' two formats, with a scale for each
 * block. It becomes a MatMul whose weights constant folding works out at load. */
#include "ir/onnx/node.h"
#include "ir/ops/shared/algebra.h"

enum { CODES = 16, FORMATS = 2 };

/* FP4, then NF4. */
static const float levels[FORMATS][CODES] = {
    {0, 1.F / 192, 2.F / 3, 1, 1.F / 3, 1.F / 2, 1.F / 6, 1.F / 4, 0, -1.F / 192, -2.F / 3, -1,
     -1.F / 3, -1.F / 2, -1.F / 6, -1.F / 4},
    {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
     0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
};

/* A table from a byte to its two numbers, of which the high half's comes first. */
static Expr *pairs_by_byte(Builder *b, const float *level)
{
    float pairs[CODES * CODES][2];
    for (int byte = 0; byte < CODES * CODES; byte++) {
        pairs[byte][0] = level[byte / CODES];
        pairs[byte][1] = level[byte % CODES];
    }
    return ir_constant(b, &(Tensor){DT_F32, SHAPE(COUNT_OF(pairs), 2), pairs});
}

static Expr *flat_input(const Node *node, int index, const char *name, int64_t count)
{
    Expr *x = node_input(node, index);
    require(shape_count(&x->type.shape) == count, "%s has shape %s, expected %lld elements", name,
            SHAPE_TEXT(&x->type.shape), (long long)count);
    return IR_RESHAPE(node->b, x, count);
}

static void import_bnb4(Node *node)
{
    Builder *b = node->b;
    node_check(node, 3, 1,
               ATTR_SPECS({"K", ATTR_INT, true}, {"N", ATTR_INT, true},
                          {"block_size", ATTR_INT, true}, {"quant_type", ATTR_INT, true},
                          {"transB", ATTR_INT}, {"training_mode", ATTR_INT}));
    int64_t k = attr_int(node->attrs, "K", 0), n = attr_int(node->attrs, "N", 0);
    int64_t block = attr_int(node->attrs, "block_size", 0);
    int64_t format = attr_int(node->attrs, "quant_type", 0);
    require(k > 0 && n > 0 && shape_fits(&SHAPE(n, k)), "attributes 'K' and 'N' must be sizes");
    require(block > 0 && block % 2 == 0, "attribute 'block_size' must be positive and even");
    require(format >= 0 && format < FORMATS, "attribute 'quant_type' must be 0 or 1");
    require(node_input(node, 1)->type.dtype == DT_U8, "B must be UINT8");

    int64_t count = n * k, bytes = (count + 1) / 2, blocks = (count - 1) / block + 1;
    block = MIN(block, 2 * bytes);
    Expr *codes =
        CALL(b, Pad, flat_input(node, 1, "B", bytes), IR_INTS(b, 0, blocks * block / 2 - bytes));
    Expr *numbers = CALL(b, Gather, pairs_by_byte(b, levels[format]), ir_cast(b, codes, DT_I32));
    Expr *scales = ir_widen(b, flat_input(node, 2, "absmax", blocks));
    Expr *weights =
        ir_mul(b, IR_RESHAPE(b, numbers, blocks, block), IR_RESHAPE(b, scales, blocks, 1));
    weights = ir_slice(b, IR_RESHAPE(b, weights, blocks * block), 0, 0, count);

    Expr *x = node_input(node, 0);
    Expr *y = ir_matmul(b, ir_widen(b, x), false, IR_RESHAPE(b, weights, n, k),
                        attr_int(node->attrs, "transB", 1) != 0);
    node->outputs[0] = ir_cast(b, y, x->type.dtype);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, MatMulBnb4, EVERY_OPSET, import_bnb4);
