/* The operators that ONNX Runtime's quantizer writes. Most become a float operator between
 * DequantizeLinear and QuantizeLinear, so the passes that speed up QDQ models serve them too. */
#include <string.h>

#include "ir/onnx/rules/math.h"
#include "ir/ops/nn/channels_last.h"
#include "ir/ops/nn/window.h"
#include "ir/ops/quantized/quantize.h"
#include "ir/ops/shared/algebra.h"

/* A tensor input that its scale and zero point follow. */
static Expr *dequantized(const Node *node, int index)
{
    return CALL(node->b, DequantizeLinear, node_input(node, index), node_input(node, index + 1),
                node_optional_input(node, index + 2));
}

/* The result, by the scale and zero point at `index`, in the type of input `like`. */
static void give_quantized(Node *node, Expr *y, int index, int like)
{
    Expr *zero_point = node_optional_input(node, index + 1);
    if (!zero_point)
        zero_point = ir_scalar_like(node->b, node_input(node, like), 0);
    node->outputs[0] = CALL(node->b, QuantizeLinear, y, node_input(node, index), zero_point);
}

static void require_arity(const Node *node, int max_inputs)
{
    require(node->inputs.count <= max_inputs && node->output_count == 1,
            "takes at most %d inputs and gives one output", max_inputs);
}

static void import_standard_twin(Node *node)
{
    node_call(node, op_find(NULL, node->op_type));
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, QuantizeLinear, EVERY_OPSET, import_standard_twin);
DEFINE_IMPORT(DOMAIN_MICROSOFT, DequantizeLinear, EVERY_OPSET, import_standard_twin);

static void import_conv(Node *node)
{
    node_set_attr(node, INT_ATTR("rounds_first", 1));
    import_standard_twin(node);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, QLinearConv, EVERY_OPSET, import_conv);

/* Add for QLinearAdd, and so on. */
static const Op *float_op(const Node *node)
{
    return op_find(NULL, node->op_type + sizeof "QLinear" - 1);
}

static void import_binary(Node *node)
{
    require_arity(node, 8);
    Expr *left = dequantized(node, 0), *right = dequantized(node, 3);
    give_quantized(node, ir_call(node->b, float_op(node), node->attrs, EXPRS(left, right), 1), 6,
                   0);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, QLinearAdd, EVERY_OPSET, import_binary);
DEFINE_IMPORT(DOMAIN_MICROSOFT, QLinearMul, EVERY_OPSET, import_binary);

static void import_qlinear_matmul(Node *node)
{
    if (dtype_in(node_input(node, 0)->type.dtype, FLOAT8_TYPES))
        import_binary(node);
    else
        node_call_namesake(node);
}
DEFINE_IMPORT(NULL, QLinearMatMul, EVERY_OPSET, import_qlinear_matmul);

static void import_unary(Node *node)
{
    require_arity(node, 5);
    give_quantized(
        node, ir_call(node->b, float_op(node), node->attrs, EXPRS(dequantized(node, 0)), 1), 3, 0);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, QLinearSigmoid, EVERY_OPSET, import_unary);
DEFINE_IMPORT(DOMAIN_MICROSOFT, QLinearLeakyRelu, EVERY_OPSET, import_unary);

static Expr *move_channels(Builder *b, Expr *x, bool to_last)
{
    int64_t perm[MAX_RANK];
    int rank = x->type.shape.rank;
    require(rank >= 3, "with channels_last, the input needs a known rank of 3 or more");
    (to_last ? perm_to_channels_last : perm_to_channels_first)(rank, perm);
    return ir_transpose(b, x, perm, rank);
}

static void import_pool(Node *node)
{
    bool channels_last = attr_int(node->attrs, "channels_last", 0);
    node_drop_attr(node, "channels_last");
    if (channels_last)
        node_set_input(node, 0, move_channels(node->b, node_input(node, 0), false));
    import_unary(node);
    if (channels_last)
        node->outputs[0] = move_channels(node->b, node->outputs[0], true);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, QLinearGlobalAveragePool, EVERY_OPSET, import_pool);

/* Replaces ceil_mode with the padding that gives the same windows: enough for one more stride, but
 * not for a window that would start past the input. */
static void pad_for_last_windows(Node *node)
{
    Window window = window_of_pool(node->attrs, &UNKNOWN_SHAPE);
    int64_t pads[2 * MAX_SPATIAL_RANK];
    for (int i = 0; i < window.rank; i++) {
        const WindowAxis *axis = &window.axes[i];
        pads[i] = axis->pad_begin;
        pads[window.rank + i] =
            MAX(axis->pad_end, MIN(axis->pad_end + axis->stride, window_extent(axis)) - 1);
    }
    node_set_attr(node, INTS_ATTR("pads", pads, 2 * (int64_t)window.rank));
    node_drop_attr(node, "auto_pad");
    node_drop_attr(node, "ceil_mode");
}

/* Unlike AveragePool, it counts as padding what ceil_mode lets a window hang over. */
static void import_average_pool(Node *node)
{
    bool pads_to_fit = strstr(attr_string(node->attrs, "auto_pad", ""), "SAME");
    if (attr_int(node->attrs, "ceil_mode", 0) && attr_int(node->attrs, "count_include_pad", 0) &&
        !pads_to_fit)
        pad_for_last_windows(node);
    import_pool(node);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, QLinearAveragePool, EVERY_OPSET, import_average_pool);

static void import_softmax(Node *node)
{
    Builder *b = node->b;
    node_check(node, 5, 1, ATTR_SPECS({"axis", ATTR_INT}, {"opset", ATTR_INT}));
    bool flattens = attr_int(node->attrs, "opset", 13) < 13;
    int64_t axis = attr_int(node->attrs, "axis", -1); /* whatever the opset */
    Expr *x = dequantized(node, 0);
    Expr *y = flattens ? over_trailing_axes(b, OP(Softmax), x, axis)
                       : CALL_WITH(b, Softmax, ATTRS(b, INT_ATTR("axis", axis)), x);
    give_quantized(node, y, 3, 0);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, QLinearSoftmax, EVERY_OPSET, import_softmax);

static void import_concat(Node *node)
{
    int count = (node->inputs.count - 2) / 3;
    require(count > 0 && node->inputs.count == 2 + 3 * count && node->output_count == 1,
            "takes a scale and a zero point, then each tensor with its own, and gives one output");
    Expr **parts = ARENA_NEW(node->b->arena, Expr *, count);
    for (int i = 0; i < count; i++)
        parts[i] = dequantized(node, 2 + 3 * i);
    give_quantized(node, ir_call(node->b, OP(Concat), node->attrs, parts, count, 1), 0, 2);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, QLinearConcat, EVERY_OPSET, import_concat);

static void import_where(Node *node)
{
    node_check(node, 9, 1, NULL);
    Expr *yes = dequantized(node, 1), *no = dequantized(node, 4);
    give_quantized(node, CALL(node->b, Where, node_input(node, 0), yes, no), 7, 1);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, QLinearWhere, EVERY_OPSET, import_where);

static void transpose_input_if(Node *node, const char *flag, int index)
{
    Expr *x = node_input(node, index);
    require(shape_compatible(&x->type.shape, &SHAPE(UNKNOWN_DIM, UNKNOWN_DIM)),
            "input %d must be a matrix", index);
    if (attr_int(node->attrs, flag, 0))
        node_set_input(node, index, IR_TRANSPOSE(node->b, x, 1, 0));
    node_drop_attr(node, flag);
}

static void import_quantized_gemm(Node *node)
{
    transpose_input_if(node, "transA", 0);
    transpose_input_if(node, "transB", 3);
    node_set_input(node, 1,
                   ir_times(node->b, node_input(node, 1), attr_float(node->attrs, "alpha", 1)));
    node_drop_attr(node, "alpha");
    node_call_namesake(node);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, QGemm, EVERY_OPSET, import_quantized_gemm);

/* The node's own operator on the inputs before its bias, and then the bias. */
static void call_then_add(Node *node, int bias)
{
    require_arity(node, bias + 1);
    Expr *y = ir_call(node->b, op_find(node->domain, node->op_type), node->attrs,
                      node->inputs.items, MIN(node->inputs.count, bias), 1);
    node->outputs[0] = ir_add_optional(node->b, y, node_optional_input(node, bias));
}

/* ONNX Runtime's optimiser may leave B's scales in A's place, where the kernels want just one. */
static void import_integer_to_float(Node *node)
{
    Expr *a_scale = node_input(node, 2);
    if (shape_count(&a_scale->type.shape) > 1) {
        node_set_input(node, 2, node_input(node, 3));
        node_set_input(node, 3, a_scale);
    }
    call_then_add(node, 6);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, MatMulIntegerToFloat, EVERY_OPSET, import_integer_to_float);

static void import_nbits(Node *node)
{
    call_then_add(node, 5);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, MatMulNBits, EVERY_OPSET, import_nbits);

static void import_dynamic_matmul(Node *node)
{
    Builder *b = node->b;
    node_check(node, 5, 1, NULL);
    Expr *a = ir_call(b, OP(DynamicQuantizeLinear), NULL, EXPRS(node_input(node, 0)), 3);
    Expr *y =
        CALL(b, MatMulIntegerToFloat, ir_result(b, a, 0), node_input(node, 1), ir_result(b, a, 1),
             node_input(node, 2), ir_result(b, a, 2), node_optional_input(node, 3));
    node->outputs[0] = ir_add_optional(b, y, node_optional_input(node, 4));
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, DynamicQuantizeMatMul, EVERY_OPSET, import_dynamic_matmul);

/* Replaces the inputs, and calls another operator on them. */
static void call_on(Node *node, const Op *op, Expr *const *inputs, int count)
{
    node->inputs.count = 0;
    for (int i = 0; i < count; i++)
        node_set_input(node, i, inputs[i]);
    node_call(node, op);
}

static void import_attention(Node *node)
{
    require(node->inputs.count <= 9, "takes at most 9 inputs");
    Expr *projection = CALL(node->b, MatMulIntegerToFloat, node_input(node, 0), node_input(node, 1),
                            node_input(node, 3), node_input(node, 4), node_optional_input(node, 6),
                            node_optional_input(node, 7));
    call_on(node, OP(ProjectedAttention),
            EXPRS(projection, NULL, node_input(node, 2), node_optional_input(node, 5),
                  node_optional_input(node, 8)));
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, QAttention, EVERY_OPSET, import_attention);

/* Its five quantized weights come first, then the mask, their scales and their zero points. */
static void import_embedding(Node *node)
{
    enum { FIRST_WEIGHT = 2, MASK = 7, TO_SCALE = 6, TO_ZERO_POINT = 11 };
    require(node->inputs.count <= MASK + TO_ZERO_POINT, "takes at most 18 inputs");
    Expr *inputs[MASK + 1];
    for (int i = 0; i <= MASK; i++) {
        inputs[i] = node_optional_input(node, i);
        if (inputs[i] && i >= FIRST_WEIGHT && i < MASK)
            inputs[i] = CALL(node->b, DequantizeLinear, inputs[i], node_input(node, i + TO_SCALE),
                             node_optional_input(node, i + TO_ZERO_POINT));
    }
    require(inputs[FIRST_WEIGHT], "has no word_embedding");
    inputs[FIRST_WEIGHT] = CALL(node->b, Gather, inputs[FIRST_WEIGHT], node_input(node, 0));
    call_on(node, OP(EmbedLayerNormalization), inputs, MASK + 1);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, QEmbedLayerNormalization, EVERY_OPSET, import_embedding);

/* [directions, inputs, gates] bytes, with a scale for each direction or for each gate too. */
static Expr *lstm_weights(const Node *node, int index, int scale_index)
{
    Builder *b = node->b;
    Expr *codes = ir_cast(b, node_input(node, index), DT_F32), *code[2];
    for (int i = 0; i < 2; i++) {
        code[i] = ir_cast(b, node_input(node, scale_index + i), DT_F32);
        code[i] = CALL(b, Unsqueeze, code[i],
                       code[i]->type.shape.rank == 1 ? IR_INTS(b, 1, 2) : IR_INTS(b, 1));
    }
    return IR_TRANSPOSE(b, ir_mul(b, ir_sub(b, codes, code[1]), code[0]), 0, 2, 1);
}

/* Runs in float32 on the quantized weights, so it is closer to the original than rounding each
 * step's inputs would leave it. */
static void import_lstm(Node *node)
{
    require(node->inputs.count == 12, "takes 12 inputs");
    Expr *inputs[8];
    for (int i = 0; i < 8; i++)
        inputs[i] =
            i == 1 || i == 2 ? lstm_weights(node, i, 6 + 2 * i) : node_optional_input(node, i);
    call_on(node, OP(LSTM), inputs, 8);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, DynamicQuantizeLSTM, EVERY_OPSET, import_lstm);
