/* Experimental operators that ONNX dropped in opset 10. Models converted from Core ML and Caffe
 * still hold them, under any opset, and ONNX Runtime still runs them. */
#include "ir/onnx/rules/math.h"
#include "ir/ops/shared/algebra.h"

static void check_alpha_and_beta(const Node *node, bool required)
{
    node_check(node, 1, 1,
               ATTR_SPECS({"alpha", ATTR_FLOAT, required}, {"beta", ATTR_FLOAT, required}));
}

static void import_affine(Node *node)
{
    check_alpha_and_beta(node, false);
    Expr *scaled = ir_times(node->b, node_input(node, 0), attr_float(node->attrs, "alpha", 1));
    node->outputs[0] = ir_plus(node->b, scaled, attr_float(node->attrs, "beta", 0));
}
DEFINE_IMPORT(NULL, Affine, EVERY_OPSET, import_affine);

static void import_scaled(Node *node, const Op *op)
{
    check_alpha_and_beta(node, true);
    node->outputs[0] =
        scaled_activation(node->b, op, node_input(node, 0), attr_float(node->attrs, "alpha", 1),
                          attr_float(node->attrs, "beta", 1));
}

static void import_scaled_tanh(Node *node)
{
    import_scaled(node, OP(Tanh));
}
DEFINE_IMPORT(NULL, ScaledTanh, EVERY_OPSET, import_scaled_tanh);

static void import_parametric_softplus(Node *node)
{
    import_scaled(node, OP(Softplus));
}
DEFINE_IMPORT(NULL, ParametricSoftplus, EVERY_OPSET, import_parametric_softplus);

static void import_scale(Node *node)
{
    node_check(node, 1, 1, ATTR_SPECS({"scale", ATTR_FLOAT}));
    node->outputs[0] = ir_times(node->b, node_input(node, 0), attr_float(node->attrs, "scale", 1));
}
DEFINE_IMPORT(NULL, Scale, EVERY_OPSET, import_scale);

static void import_image_scaler(Node *node)
{
    node_check(node, 1, 1, ATTR_SPECS({"scale", ATTR_FLOAT}, {"bias", ATTR_FLOATS}));
    Expr *y = ir_times(node->b, node_input(node, 0), attr_float(node->attrs, "scale", 1));
    node_attr_to_input(node, "bias", 1, y->type.dtype);
    Expr *bias = node_optional_input(node, 1);
    node->outputs[0] = bias ? CALL(node->b, BiasAdd, y, bias) : y;
}
DEFINE_IMPORT(NULL, ImageScaler, EVERY_OPSET, import_image_scaler);

static Ints crop_sizes(const Node *node, const char *name)
{
    Ints sizes = attr_ints(node->attrs, name);
    for (int i = 0; i < sizes.count; i++)
        require(sizes.items[i] >= 0 && sizes.items[i] <= MAX_ELEMENTS,
                "attribute '%s' must hold sizes", name);
    return sizes;
}

/* `scale` is the height and width that are kept, in place of the bottom and right borders. */
static void import_crop(Node *node)
{
    enum { LEFT, TOP, RIGHT, BOTTOM, SIDES };
    Builder *b = node->b;
    node_check(node, 1, 1, ATTR_SPECS({"border", ATTR_INTS, true}, {"scale", ATTR_INTS}));
    Ints border = crop_sizes(node, "border"), kept = crop_sizes(node, "scale");
    require(border.count == SIDES && (kept.count == 0 || kept.count == 2),
            "'border' needs 4 entries, and 'scale' 2");
    int64_t starts[] = {border.items[TOP], border.items[LEFT]};
    int64_t margins[] = {border.items[BOTTOM], border.items[RIGHT]}, ends[2];
    for (int i = 0; i < 2; i++)
        ends[i] = kept.count ? starts[i] + kept.items[i] : margins[i] ? -margins[i] : INT64_MAX;
    node->outputs[0] = CALL(b, Slice, node_input(node, 0), ir_ints(b, starts, 2),
                            ir_ints(b, ends, 2), IR_INTS(b, 2, 3));
}
DEFINE_IMPORT(NULL, Crop, EVERY_OPSET, import_crop);

static void import_dynamic_slice(Node *node)
{
    node_check(node, 4, 1, NULL);
    node_call(node, OP(Slice));
}
DEFINE_IMPORT(NULL, DynamicSlice, EVERY_OPSET, import_dynamic_slice);
