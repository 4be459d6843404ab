/* Reductions, products and normalisations: older opsets, and those that become other operators. */
#include "ir/onnx/rules/math.h"

#include "ir/ops/shared/algebra.h"

static void import_axes_attr(Node *node)
{
    require(node->inputs.count <= 1, "in this opset the axes are an attribute, not an input");
    node_attr_to_input(node, "axes", 1, DT_I64);
    node_call_namesake(node);
}

DEFINE_IMPORT(NULL, ReduceSum, 13, import_axes_attr);
DEFINE_IMPORT(NULL, ReduceMean, 18, import_axes_attr);
DEFINE_IMPORT(NULL, ReduceProd, 18, import_axes_attr);
DEFINE_IMPORT(NULL, ReduceMax, 18, import_axes_attr);
DEFINE_IMPORT(NULL, ReduceMin, 18, import_axes_attr);
DEFINE_IMPORT(NULL, ReduceL1, 18, import_axes_attr);
DEFINE_IMPORT(NULL, ReduceL2, 18, import_axes_attr);
DEFINE_IMPORT(NULL, ReduceSumSquare, 18, import_axes_attr);
DEFINE_IMPORT(NULL, ReduceLogSum, 18, import_axes_attr);
DEFINE_IMPORT(NULL, ReduceLogSumExp, 18, import_axes_attr);

Expr *squared_distances(Builder *b, Expr *x, Expr *y)
{
    Expr *products = ir_times(b, ir_matmul(b, x, false, y, true), -2);
    Expr *sum = ir_add(b, products, ir_reduce(b, OP(ReduceSumSquare), x, axis_range(1, 2), true));
    return ir_add(b, sum, ir_reduce(b, OP(ReduceSumSquare), y, axis_range(1, 2), false));
}

Expr *scaled_activation(Builder *b, const Op *op, Expr *x, double alpha, double beta)
{
    return ir_times(b, ir_call(b, op, NULL, EXPRS(ir_times(b, x, beta)), 1), alpha);
}

Expr *over_trailing_axes(Builder *b, const Op *op, Expr *x, int64_t axis)
{
    int rank = x->type.shape.rank;
    bool is_last = axis == -1 || (rank != UNKNOWN_RANK && axis_in(axis, rank) == rank - 1);
    Expr *rows = is_last ? x : CALL_WITH(b, Flatten, ATTRS(b, INT_ATTR("axis", axis)), x);
    Expr *y = ir_call(b, op, ATTRS(b, INT_ATTR("axis", -1)), &rows, 1, 1);
    return is_last
               ? y
               : CALL_WITH(b, Reshape, ATTRS(b, INT_ATTR("allowzero", 1)), y, CALL(b, Shape, x));
}

static void import_flattening(Node *node)
{
    node_check(node, 1, 1, ATTR_SPECS({"axis", ATTR_INT}));
    node->outputs[0] = over_trailing_axes(node->b, op_named(node->op_type), node_input(node, 0),
                                          attr_int(node->attrs, "axis", 1));
}

DEFINE_IMPORT(NULL, Softmax, 13, import_flattening);
DEFINE_IMPORT(NULL, LogSoftmax, 13, import_flattening);
DEFINE_IMPORT(NULL, Hardmax, 13, import_flattening);

/* A mask with one column applies to every key. Later opsets pad it, as they do any short mask. */
static void import_broadcast_mask(Node *node)
{
    if (node_optional_input(node, 3))
        node_set_attr(node, INT_ATTR("mask_broadcasts", 1));
    node_call_namesake(node);
}

DEFINE_IMPORT(NULL, Attention, 24, import_broadcast_mask);

static Expr *scaled(Builder *b, Expr *x, double factor)
{
    if (factor == 1 || dtype_in(x->type.dtype, FLOAT_TYPES))
        return ir_times(b, x, factor);
    return ir_cast(b, ir_times(b, ir_cast(b, x, DT_F64), factor), x->type.dtype);
}

Expr *node_product(const Node *node, Expr *x, Expr *y)
{
    Expr *product = ir_matmul(node->b, x, attr_int(node->attrs, "transA", 0), y,
                              attr_int(node->attrs, "transB", 0));
    return scaled(node->b, product, attr_float(node->attrs, "alpha", 1));
}

void import_gemm(Node *node)
{
    node_check(node, 3, 1,
               ATTR_SPECS({"alpha", ATTR_FLOAT}, {"beta", ATTR_FLOAT}, {"transA", ATTR_INT},
                          {"transB", ATTR_INT}, {"broadcast", ATTR_INT}));
    for (int i = 0; i < 2; i++) {
        const Shape *shape = &node_input(node, i)->type.shape;
        require(shape->rank == 2 || shape->rank == UNKNOWN_RANK,
                "%s has shape %s, but must be a matrix", i ? "B" : "A", SHAPE_TEXT(shape));
    }
    Expr *y = node_product(node, node_input(node, 0), node_input(node, 1));
    Expr *c = node_optional_input(node, 2);
    double beta = attr_float(node->attrs, "beta", 1);
    if (c && beta != 0) {
        require_broadcasts_to(&c->type.shape, &y->type.shape, "C");
        y = ir_add(node->b, y, scaled(node->b, c, beta));
    }
    node->outputs[0] = y;
}

DEFINE_IMPORT(NULL, Gemm, EVERY_OPSET, import_gemm);

/* Our MatMul has attributes that a file's may not have. */
static void import_matmul(Node *node)
{
    node_check(node, 2, 1, NULL);
    node_call_namesake(node);
}

DEFINE_IMPORT(NULL, MatMul, EVERY_OPSET, import_matmul);

/* With spatial=0 each element of a sample has statistics of its own: it is a channel. */
static void flatten_samples(Node *node)
{
    Builder *b = node->b;
    node_set_input(node, 0, CALL(b, Flatten, node_input(node, 0)));
    for (int i = 1; i < node->inputs.count; i++)
        node_set_input(node, i, CALL(b, Reshape, node_input(node, i), IR_INTS(b, -1)));
}

static void import_batch_normalization(Node *node)
{
    node_check(node, 5, node->opset < 14 ? 5 : 3,
               ATTR_SPECS({"epsilon", ATTR_FLOAT}, {"momentum", ATTR_FLOAT},
                          {"training_mode", ATTR_INT}, {"spatial", ATTR_INT},
                          {"is_test", ATTR_INT}));
    Builder *b = node->b;
    Expr *x = node_input(node, 0);
    bool training =
        attr_int(node->attrs, "training_mode", node->opset < 14 && node->output_count > 1);
    bool per_element =
        !attr_int(node->attrs, "spatial", 1) && node_input(node, 1)->type.shape.rank != 1;
    require(training || node->output_count == 1, "only training mode has more than one output");
    if (per_element)
        flatten_samples(node);

    Attr momentum = FLOAT_ATTR("momentum", attr_float(node->attrs, "momentum", 0.9F));
    node->attrs = ATTRS(b, FLOAT_ATTR("epsilon", attr_float(node->attrs, "epsilon", 1e-5F)));
    if (training)
        node_set_attr(node, momentum);
    node_call(node, training ? OP(TrainingBatchNormalization) : OP(BatchNormalization));
    if (per_element)
        node->outputs[0] = CALL(b, Reshape, node->outputs[0], CALL(b, Shape, x));
}

DEFINE_IMPORT(NULL, BatchNormalization, EVERY_OPSET, import_batch_normalization);

/* Opset 18 had one scale and one bias for each group, not for each channel. */
static void import_parameters_per_group(Node *node)
{
    Builder *b = node->b;
    int64_t groups = attr_int(node->attrs, "num_groups", 0);
    require(groups > 0, "attribute 'num_groups' must be given, and be positive");
    Expr *channels = ir_slice(b, CALL(b, Shape, node_input(node, 0)), 0, 1, 2);
    Expr *group_size = ir_div(b, channels, IR_INTS(b, groups));
    for (int i = 1; i <= 2; i++) {
        Expr *column = CALL(b, Reshape, node_input(node, i), IR_INTS(b, groups, 1));
        node_set_input(node, i, CALL(b, Reshape, CALL(b, Expand, column, group_size), channels));
    }
    node_call_namesake(node);
}

DEFINE_IMPORT(NULL, GroupNormalization, 21, import_parameters_per_group);
