/* Convolution, pooling and resampling. */
#include <math.h>
#include <string.h>

#include "ir/onnx/node.h"

static void import_convolution(Node *node)
{
    Expr *bias = node_optional_input(node, 2);
    require(node->inputs.count <= 3, "takes at most 3 inputs, but has %d", node->inputs.count);
    node->inputs.count = MIN(node->inputs.count, 2);
    node_call_namesake(node);
    if (bias)
        node->outputs[0] = CALL(node->b, BiasAdd, node->outputs[0], bias);
}
DEFINE_IMPORT(NULL, Conv, EVERY_OPSET, import_convolution);
DEFINE_IMPORT(NULL, ConvTranspose, EVERY_OPSET, import_convolution);

static void import_float_power(Node *node)
{
    float p = attr_float(node->attrs, "p", 2);
    if (!(p >= 1 && p <= INT16_MAX && p == floorf(p)))
        raise_error(ERR_UNSUPPORTED, "'p' is %g, but only whole powers are supported", (double)p);
    node_set_attr(node, INT_ATTR("p", (int64_t)p));
    node_call_namesake(node);
}
DEFINE_IMPORT(NULL, LpPool, 2, import_float_power);
DEFINE_IMPORT(NULL, GlobalLpPool, 2, import_float_power);

/* The modes were named for two dimensions. */
static void rename_planar_mode(Node *node)
{
    const char *mode = attr_string(node->attrs, "mode", "");
    if (strcmp(mode, "bilinear") == 0 || strcmp(mode, "bicubic") == 0)
        node_set_attr(node, STRING_ATTR("mode", mode + strlen("bi")));
}

static void import_grid_sample(Node *node)
{
    rename_planar_mode(node);
    node_call_namesake(node);
}
DEFINE_IMPORT(NULL, GridSample, 20, import_grid_sample);

/* Upsample, and the first Resize: only scales, and coordinates that count from the corner. */
static void import_scaling(Node *node)
{
    if (node->opset < 7) {
        float *scales = ARENA_NEW(node->b->arena, float, 4);
        scales[0] = scales[1] = 1;
        scales[2] = attr_float(node->attrs, "height_scale", 0);
        scales[3] = attr_float(node->attrs, "width_scale", 0);
        node_drop_attr(node, "height_scale");
        node_drop_attr(node, "width_scale");
        if (!attr_find(node->attrs, "scales"))
            node_set_attr(node, FLOATS_ATTR("scales", scales, 4));
    }
    node_attr_to_input(node, "scales", 1, DT_F32);
    node_check(node, 2, 1, ATTR_SPECS({"mode", ATTR_STRING}));
    rename_planar_mode(node);
    node_set_attr(node, STRING_ATTR("coordinate_transformation_mode", "asymmetric"));
    node_set_attr(node, STRING_ATTR("nearest_mode", "simple"));
    node_set_input(node, 2, node_input(node, 1));
    node_set_input(node, 1, NULL);
    node_call(node, OP(Resize));
}
DEFINE_IMPORT(NULL, Upsample, EVERY_OPSET, import_scaling);
DEFINE_IMPORT(NULL, Resize, 11, import_scaling);

static void import_roi_align(Node *node)
{
    if (!attr_find(node->attrs, "coordinate_transformation_mode"))
        node_set_attr(node, STRING_ATTR("coordinate_transformation_mode", "output_half_pixel"));
    node_call_namesake(node);
}
DEFINE_IMPORT(NULL, RoiAlign, 16, import_roi_align);
