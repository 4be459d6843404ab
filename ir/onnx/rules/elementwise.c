/* Element-wise operators: older opsets, and those that become other operators. */
#include <inttypes.h>
#include <limits.h>

#include "ir/onnx/node.h"
#include "ir/ops/shared/algebra.h"

/* Appends axes to the second input so that it starts at that axis of the first. */
static void align_second_input(Node *node, int64_t given_axis)
{
    Expr *second = node_input(node, 1);
    int rank = node_input(node, 0)->type.shape.rank, own = second->type.shape.rank;
    if (rank == UNKNOWN_RANK || own == UNKNOWN_RANK)
        raise_error(ERR_UNSUPPORTED,
                    "broadcasting as in opset %" PRId64 " needs inputs of known rank", node->opset);
    if (own == 0)
        return;
    int missing = rank - axis_in(given_axis, rank) - own;
    require(missing >= 0, "%d axes from axis %" PRId64 " on do not fit rank %d", own, given_axis,
            rank);
    int64_t axes[MAX_RANK];
    for (int i = 0; i < missing; i++)
        axes[i] = own + i;
    if (missing > 0)
        node_set_input(node, 1, CALL(node->b, Unsqueeze, second, ir_ints(node->b, axes, missing)));
}

static void import_broadcast_at_axis(Node *node)
{
    if (attr_int(node->attrs, "broadcast", 0) && attr_find(node->attrs, "axis"))
        align_second_input(node, attr_int(node->attrs, "axis", 0));
    node_drop_attr(node, "broadcast");
    node_drop_attr(node, "axis");
    node_call_namesake(node);
}

DEFINE_IMPORT(NULL, Add, 7, import_broadcast_at_axis);
DEFINE_IMPORT(NULL, Sub, 7, import_broadcast_at_axis);
DEFINE_IMPORT(NULL, Mul, 7, import_broadcast_at_axis);
DEFINE_IMPORT(NULL, Div, 7, import_broadcast_at_axis);
DEFINE_IMPORT(NULL, Pow, 7, import_broadcast_at_axis);
DEFINE_IMPORT(NULL, And, 7, import_broadcast_at_axis);
DEFINE_IMPORT(NULL, Or, 7, import_broadcast_at_axis);
DEFINE_IMPORT(NULL, Xor, 7, import_broadcast_at_axis);
DEFINE_IMPORT(NULL, Equal, 7, import_broadcast_at_axis);
DEFINE_IMPORT(NULL, Less, 7, import_broadcast_at_axis);
DEFINE_IMPORT(NULL, Greater, 7, import_broadcast_at_axis);

static void import_slope_per_channel(Node *node)
{
    if (node_input(node, 1)->type.shape.rank == 1 && node_input(node, 0)->type.shape.rank != 1)
        align_second_input(node, 1);
    node_call_namesake(node);
}

DEFINE_IMPORT(NULL, PRelu, 7, import_slope_per_channel);

static void import_clip_by_attrs(Node *node)
{
    DType dtype = node_input(node, 0)->type.dtype;
    require(node->inputs.count == 1, "before opset 11 the bounds are attributes, not inputs");
    require(dtype_in(dtype, NUMBER_TYPES), "the input is %s, not a number", dtype_name(dtype));
    node_attr_to_input(node, "min", 1, dtype);
    node_attr_to_input(node, "max", 2, dtype);
    node_call_namesake(node);
}

DEFINE_IMPORT(NULL, Clip, 11, import_clip_by_attrs);

static Expr *chain(Node *node, const Op *op, DTypeSet types)
{
    node_check(node, INT_MAX, 1, NULL);
    Expr *total = node_input(node, 0);
    require(dtype_in(total->type.dtype, types), "the inputs cannot be %s",
            dtype_name(total->type.dtype));
    for (int i = 1; i < node->inputs.count; i++)
        total = ir_call(node->b, op, NULL, EXPRS(total, node_input(node, i)), 1);
    return total;
}

static void import_sum(Node *node)
{
    node->outputs[0] = chain(node, OP(Add), NUMBER_TYPES);
}

static void import_mean(Node *node)
{
    Expr *total = chain(node, OP(Add), FLOAT_TYPES);
    node->outputs[0] = ir_div(node->b, total, ir_scalar_like(node->b, total, node->inputs.count));
}

static void import_max(Node *node)
{
    node->outputs[0] = chain(node, OP(Max), NUMBER_TYPES);
}

static void import_min(Node *node)
{
    node->outputs[0] = chain(node, OP(Min), NUMBER_TYPES);
}

DEFINE_IMPORT(NULL, Sum, EVERY_OPSET, import_sum);
DEFINE_IMPORT(NULL, Mean, EVERY_OPSET, import_mean);
DEFINE_IMPORT(NULL, Max, EVERY_OPSET, import_max);
DEFINE_IMPORT(NULL, Min, EVERY_OPSET, import_min);

static void import_cast_like(Node *node)
{
    node_check(node, 2, 1, ATTR_SPECS({"saturate", ATTR_INT}, {"round_mode", ATTR_STRING}));
    node_set_attr(node, INT_ATTR("to", node_input(node, 1)->type.dtype));
    node->outputs[0] = CALL_WITH(node->b, Cast, node->attrs, node_input(node, 0));
}

DEFINE_IMPORT(NULL, CastLike, EVERY_OPSET, import_cast_like);

/* Before opset 12 a model could not ask for training, and before 10 the mask was of floats. */
static void import_dropout_for_inference(Node *node)
{
    node_check(node, 1, 2, ATTR_SPECS({"ratio", ATTR_FLOAT}, {"is_test", ATTR_INT}));
    node->attrs = NULL;
    node_call_namesake(node);
    if (node->opset < 10 && node->output_count > 1)
        node->outputs[1] = ir_cast(node->b, node->outputs[1], node->outputs[0]->type.dtype);
}

DEFINE_IMPORT(NULL, Dropout, 12, import_dropout_for_inference);
