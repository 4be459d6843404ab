/* A Constant node is a Constant, like an initializer. */
#include "ir/onnx/importer.h"

static void import_constant_node(Node *node)
{
    node_check(node, 0, 1,
               ATTR_SPECS({"value_float", ATTR_FLOAT}, {"value_floats", ATTR_FLOATS},
                          {"value_int", ATTR_INT}, {"value_ints", ATTR_INTS},
                          {"value_string", ATTR_STRING}, {"value_strings", ATTR_STRINGS}));
    Importer *importer = node->scope->importer;
    const Onnx__Attribute *dense = node_raw_attr(node, "value");
    const Onnx__Attribute *sparse = node_raw_attr(node, "sparse_value");
    const Onnx__Attribute *string = node_raw_attr(node, "value_string");
    int given = (node->attrs ? node->attrs->count : 0) + (dense && dense->tensor) +
                (sparse && sparse->sparse_tensor);
    require(given == 1, "Constant: has %d values, expected one", given);

    if (dense && dense->tensor) {
        node->outputs[0] = import_constant(importer, dense->tensor);
    } else if (sparse && sparse->sparse_tensor) {
        node->outputs[0] = import_sparse_constant(importer, sparse->sparse_tensor);
    } else if (string) {
        String text = {(const char *)string->text.data, string->text.len};
        node->outputs[0] = ir_constant(node->b, &(Tensor){DT_STRING, SCALAR_SHAPE, &text});
    } else {
        Tensor value = attr_as_tensor(&node->attrs->items[0]);
        node->outputs[0] = ir_constant(node->b, &value);
    }
    if (!node->scope->inlining)
        vec_push(node->b->arena, &importer->module->stored,
                 (StoredTensor){node->outputs[0], true, node->scope->outer});
}

DEFINE_IMPORT(NULL, Constant, EVERY_OPSET, import_constant_node);
