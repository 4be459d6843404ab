/* Older opsets of the operators that move data. Most had as attributes what are now inputs. */
#include "ir/onnx/node.h"

/* Refuses the inputs that only later opsets have. */
static void require_one_input(const Node *node)
{
    node_input(node, 0);
    require(node->inputs.count == 1, "takes 1 input in this opset, but has %d", node->inputs.count);
}

static void import_attributes_as_inputs(Node *node, const char *const *names)
{
    require_one_input(node);
    for (int i = 0; names[i]; i++)
        node_attr_to_input(node, names[i], i + 1, DT_I64);
    node_call_namesake(node);
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static void import_reshape(Node *node)
{
    import_attributes_as_inputs(node, NAMES("shape"));
}
DEFINE_IMPORT(NULL, Reshape, 5, import_reshape);

static void import_axes(Node *node)
{
    import_attributes_as_inputs(node, NAMES("axes"));
}
DEFINE_IMPORT(NULL, Squeeze, 13, import_axes);
DEFINE_IMPORT(NULL, Unsqueeze, 13, import_axes);

static void import_slice(Node *node)
{
    import_attributes_as_inputs(node, NAMES("starts", "ends", "axes"));
}
DEFINE_IMPORT(NULL, Slice, 10, import_slice);

static void import_top_k(Node *node)
{
    import_attributes_as_inputs(node, NAMES("k"));
}
DEFINE_IMPORT(NULL, TopK, 10, import_top_k);

static void import_split(Node *node)
{
    import_attributes_as_inputs(node, NAMES("split"));
}
DEFINE_IMPORT(NULL, Split, 13, import_split);

/* The sizes could be an input then too, of the data's own type. */
static void import_first_split(Node *node)
{
    Expr *sizes = node_optional_input(node, 1);
    if (sizes)
        node_set_input(node, 1, ir_cast(node->b, sizes, DT_I64));
    node_attr_to_input(node, "split", 1, DT_I64);
    node_call_namesake(node);
}
DEFINE_IMPORT(NULL, Split, 2, import_first_split);

static void import_concat(Node *node)
{
    node_set_attr(node, INT_ATTR("axis", attr_int(node->attrs, "axis", 1)));
    node_call_namesake(node);
}
DEFINE_IMPORT(NULL, Concat, 4, import_concat);

static void import_pad(Node *node)
{
    require_one_input(node);
    node_attr_to_input(node, node->opset < 2 ? "paddings" : "pads", 1, DT_I64);
    node_attr_to_input(node, "value", 2, node_input(node, 0)->type.dtype);
    node_call_namesake(node);
}
DEFINE_IMPORT(NULL, Pad, 11, import_pad);

/* A negative index did not yet count from the end: it selected nothing. */
static void import_one_hot(Node *node)
{
    Builder *b = node->b;
    Expr *indices = ir_cast(b, node_input(node, 0), DT_I64);
    Expr *negative = CALL(b, Less, indices, ir_scalar(b, DT_I64, 0));
    Expr *beyond = ir_scalar(b, DT_I64, (double)MAX_ELEMENTS);
    node_set_input(node, 0, CALL(b, Where, negative, beyond, indices));
    node_call_namesake(node);
}
DEFINE_IMPORT(NULL, OneHot, 11, import_one_hot);

static void import_scatter(Node *node)
{
    node_call(node, OP(ScatterElements));
}
DEFINE_IMPORT(NULL, Scatter, EVERY_OPSET, import_scatter);
