/* DFT of older opsets. */
#include "ir/onnx/node.h"

static void import_dft_with_axis_attr(Node *node)
{
    require(node->inputs.count <= 2, "takes at most 2 inputs");
    int64_t axis = attr_int(node->attrs, "axis", 1);
    node_drop_attr(node, "axis");
    node_set_input(node, 2, IR_INTS(node->b, axis));
    node_call_namesake(node);
}
DEFINE_IMPORT(NULL, DFT, 20, import_dft_with_axis_attr);
