/* Operators that are a few others in a row: those that ONNX Runtime's optimiser leaves in a file,
 * and FlexAttention. Our own passes fuse the parts again. */
#include <string.h>

#include "ir/graph/rewrite.h"
#include "ir/onnx/rules/math.h"
#include "ir/ops/shared/algebra.h"

static void import_gelu(Node *node)
{
    node_check(node, 1, 1, NULL);
    node_call(node, OP(Gelu));
}

static void import_bias_gelu(Node *node)
{
    node_check(node, 2, 1, NULL);
    node->outputs[0] =
        CALL(node->b, Gelu, ir_add(node->b, node_input(node, 0), node_input(node, 1)));
}

static void import_fast_gelu(Node *node)
{
    Builder *b = node->b;
    node_check(node, 2, 1, NULL);
    Expr *x = ir_add_optional(b, node_input(node, 0), node_optional_input(node, 1));
    node->outputs[0] = CALL_WITH(b, Gelu, ATTRS(b, STRING_ATTR("approximate", "tanh")), x);
}

static void import_quick_gelu(Node *node)
{
    node_set_attr(node, FLOAT_ATTR("alpha", attr_float(node->attrs, "alpha", 1.702F)));
    node_call(node, OP(Swish));
}

DEFINE_IMPORT(DOMAIN_MICROSOFT, Gelu, EVERY_OPSET, import_gelu);
DEFINE_IMPORT(DOMAIN_MICROSOFT, BiasGelu, EVERY_OPSET, import_bias_gelu);
DEFINE_IMPORT(DOMAIN_MICROSOFT, FastGelu, EVERY_OPSET, import_fast_gelu);
DEFINE_IMPORT(DOMAIN_MICROSOFT, QuickGelu, EVERY_OPSET, import_quick_gelu);

/* If the flag is set, the operand's first axis is that of its rows: Einsum moves it at any rank. */
static Expr *batch_first(const Node *node, int index, const char *flag)
{
    Builder *b = node->b;
    Expr *x = node_input(node, index);
    if (!attr_int(node->attrs, flag, 0))
        return x;
    return CALL_WITH(b, Einsum, ATTRS(b, STRING_ATTR("equation", "i...j->...ij")), x);
}

static void import_fused_matmul(Node *node)
{
    node_check(node, 2, 1,
               ATTR_SPECS({"alpha", ATTR_FLOAT}, {"transA", ATTR_INT}, {"transB", ATTR_INT},
                          {"transBatchA", ATTR_INT}, {"transBatchB", ATTR_INT}));
    Expr *left = batch_first(node, 0, "transBatchA");
    node->outputs[0] = node_product(node, left, batch_first(node, 1, "transBatchB"));
}

DEFINE_IMPORT(DOMAIN_MICROSOFT, FusedMatMul, EVERY_OPSET, import_fused_matmul);

/* The distances from each row of one matrix to each row of another, as skl2onnx asks for them. */
static void import_distances(Node *node)
{
    Builder *b = node->b;
    node_check(node, 2, 1, ATTR_SPECS({"metric", ATTR_STRING}));
    const char *metric = attr_string(node->attrs, "metric", "sqeuclidean");
    bool squared = !strcmp(metric, "sqeuclidean");
    if (!squared && strcmp(metric, "euclidean") != 0)
        raise_error(ERR_UNSUPPORTED, "metric '%s' is not supported", metric);
    Expr *squares = CALL(b, Relu, squared_distances(b, node_input(node, 0), node_input(node, 1)));
    node->outputs[0] = squared ? squares : CALL(b, Sqrt, squares);
}

DEFINE_IMPORT(DOMAIN_MICROSOFT, CDist, EVERY_OPSET, import_distances);

/* Takes the activation's name off the node. NULL if it has none. */
static const char *take_activation(Node *node)
{
    const char *name = attr_string(node->attrs, "activation", NULL);
    node_drop_attr(node, "activation");
    return name;
}

static const Op *activation_named(const char *name)
{
    const Op *op = op_find(NULL, name);
    if (!op || op->fusion != FUSE_ELEMENTWISE)
        raise_error(ERR_UNSUPPORTED, "activation '%s' is not supported", name);
    return op;
}

/* `given` has the activation's attributes with a prefix, and perhaps some that it has no use for.
 */
static Expr *activate_gemm(Builder *b, const char *name, const Attrs *given, Expr *x)
{
    const Op *scaled = !strcmp(name, "ScaledTanh")           ? OP(Tanh)
                       : !strcmp(name, "ParametricSoftplus") ? OP(Softplus)
                                                             : NULL;
    if (scaled) {
        require(attr_find(given, "activation_alpha") && attr_find(given, "activation_beta"),
                "%s needs attributes 'activation_alpha' and 'activation_beta'", name);
        return scaled_activation(b, scaled, x, attr_float(given, "activation_alpha", 1),
                                 attr_float(given, "activation_beta", 1));
    }
    const Op *op = activation_named(name);
    const Attrs *attrs = NULL;
    for (const AttrSpec *spec = op->attrs; spec && spec->name; spec++) {
        const char *prefixed = arena_printf(b->arena, "activation_%s", spec->name);
        if (attr_find(given, prefixed))
            attrs = ATTRS_WITH(b, attrs, FLOAT_ATTR(spec->name, attr_float(given, prefixed, 0)));
    }
    return ir_call(b, op, attrs, &x, 1, 1);
}

static void import_fused_gemm(Node *node)
{
    const char *activation = take_activation(node);
    const Attrs *given = node->attrs;
    node_drop_attr(node, "activation_alpha");
    node_drop_attr(node, "activation_beta");
    node_drop_attr(node, "activation_gamma");
    import_gemm(node);
    if (activation)
        node->outputs[0] = activate_gemm(node->b, activation, given, node->outputs[0]);
}

DEFINE_IMPORT(DOMAIN_MICROSOFT, FusedGemm, EVERY_OPSET, import_fused_gemm);

static Expr *activate_conv(Builder *b, const char *name, Floats parameters, Expr *x)
{
    const Op *op = activation_named(name);
    if (op == OP(Clip)) {
        require(parameters.count == 2, "Clip needs two activation_params");
        return CALL(b, Clip, x, ir_scalar_like(b, x, parameters.items[0]),
                    ir_scalar_like(b, x, parameters.items[1]));
    }
    const Attrs *attrs = NULL;
    for (int i = 0; i < parameters.count && op->attrs && op->attrs[i].name; i++)
        attrs = ATTRS_WITH(b, attrs, FLOAT_ATTR(op->attrs[i].name, parameters.items[i]));
    return ir_call(b, op, attrs, &x, 1, 1);
}

static void import_fused_conv(Node *node)
{
    Builder *b = node->b;
    require(node->inputs.count <= 4 && node->output_count == 1,
            "takes at most 4 inputs, and has one output");
    const char *activation = take_activation(node);
    Floats parameters = attr_floats(node->attrs, "activation_params");
    node_drop_attr(node, "activation_params");
    Expr *y = CALL_WITH(b, Conv, node->attrs, node_input(node, 0), node_input(node, 1));
    if (node_optional_input(node, 2))
        y = CALL(b, BiasAdd, y, node_input(node, 2));
    y = ir_add_optional(b, y, node_optional_input(node, 3));
    node->outputs[0] = activation ? activate_conv(b, activation, parameters, y) : y;
}

DEFINE_IMPORT(DOMAIN_MICROSOFT, FusedConv, EVERY_OPSET, import_fused_conv);

/* The mean and the inverse deviation. They come from a Call of their own, which is dead unless the
 * file names them, so that the usual Call keeps its one result and its fast kernel. */
static void statistics(Builder *b, const Attrs *attrs, Expr *x, bool centred, Expr *results[2])
{
    Expr *call = ir_call(b, OP(LayerNormalization), attrs, EXPRS(x, ir_scalar_like(b, x, 1)), 3);
    Expr *mean = results[0] = ir_result(b, call, 1);
    results[1] = ir_result(b, call, 2);
    if (!centred) {
        Expr *variance = CALL(b, Reciprocal, ir_square(b, results[1]));
        results[0] = ir_times(b, mean, 0);
        results[1] = CALL(b, Reciprocal, CALL(b, Sqrt, ir_add(b, variance, ir_square(b, mean))));
    }
}

static void import_skip_normalization(Node *node)
{
    Builder *b = node->b;
    bool centred = !strcmp(node->op_type, "SkipLayerNormalization");
    int bias = centred ? 4 : 3;
    node_check(node, bias + 1, 4, ATTR_SPECS({"epsilon", ATTR_FLOAT}));
    const Attrs *attrs =
        ATTRS(b, FLOAT_ATTR("epsilon", attr_float(node->attrs, "epsilon", 1e-12F)));
    Expr *sum = ir_add_optional(b, node_input(node, 0), node_optional_input(node, bias));
    sum = ir_add(b, sum, node_input(node, 1));

    Expr *args[] = {sum, node_input(node, 2), centred ? node_optional_input(node, 3) : NULL};
    Expr *outputs[4] = {[3] = sum};
    outputs[0] =
        ir_call(b, centred ? OP(LayerNormalization) : OP(RMSNormalization), attrs, args, 3, 1);
    if (node->output_count > 1)
        statistics(b, attrs, sum, centred, outputs + 1);
    memcpy(node->outputs, outputs, (size_t)node->output_count * sizeof(Expr *));
}

DEFINE_IMPORT(DOMAIN_MICROSOFT, SkipLayerNormalization, EVERY_OPSET, import_skip_normalization);
DEFINE_IMPORT(DOMAIN_MICROSOFT, SkipSimplifiedLayerNormalization, EVERY_OPSET,
              import_skip_normalization);

static void import_simplified_normalization(Node *node)
{
    node_check(node, 2, 2, OP(RMSNormalization)->attrs);
    node->outputs[0] =
        CALL_WITH(node->b, RMSNormalization, node->attrs, node_input(node, 0), node_input(node, 1));
    if (node->output_count > 1) {
        Expr *both[2];
        statistics(node->b, node->attrs, node_input(node, 0), false, both);
        node->outputs[1] = both[1];
    }
}

/* ONNX Runtime writes this one into the default domain. */
DEFINE_IMPORT(NULL, SimplifiedLayerNormalization, EVERY_OPSET, import_simplified_normalization);

static void import_embedding(Node *node)
{
    node_set_input(node, 2, CALL(node->b, Gather, node_input(node, 2), node_input(node, 0)));
    node_call_namesake(node);
}
DEFINE_IMPORT(DOMAIN_MICROSOFT, EmbedLayerNormalization, EVERY_OPSET, import_embedding);

static Expr *modified(Node *node, const char *name, Expr *x)
{
    if (!node_has_subgraph(node, name))
        return x;
    Expr *function;
    ExprList captures = {0}, args = {0};
    Type type = tensor_type(x->type.dtype, shape_of_rank(4));
    node_subgraphs(node, &name, &function, 1, &type, 1, &captures);
    require(function_result_count(function) == 1, "'%s' must have one output", name);
    vec_push(node->b->arena, &args, x);
    for (int i = 0; i < captures.count; i++)
        vec_push(node->b->arena, &args, captures.items[i]);
    return ir_inline(node->b, function, args.items);
}

static void import_flex_attention(Node *node)
{
    Builder *b = node->b;
    node_check(node, 3, 1, ATTR_SPECS({"scale", ATTR_FLOAT}, {"softmax_precision", ATTR_INT}));
    Expr *query = ir_widen(b, node_input(node, 0)), *value = ir_widen(b, node_input(node, 2));
    int64_t precision = attr_int(node->attrs, "softmax_precision", query->type.dtype);
    require(dtype_in(precision, FLOAT_TYPES), "the softmax must be of a float type");
    Expr *x =
        CALL_WITH(b, AttentionScores, attrs_without(b->arena, node->attrs, "softmax_precision"),
                  query, ir_widen(b, node_input(node, 1)));
    x = modified(node, "score_mod", ir_cast(b, x, (DType)precision));
    x = modified(node, "prob_mod", CALL(b, Softmax, x));
    x = CALL(b, AttentionMix, ir_cast(b, x, value->type.dtype), value);
    node->outputs[0] = ir_cast(b, x, node_input(node, 0)->type.dtype);
}

DEFINE_IMPORT("ai.onnx.preview", FlexAttention, EVERY_OPSET, import_flex_attention);
