/* Convolution, pooling and resampling. */
#include <math.h>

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
