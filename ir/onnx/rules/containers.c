/* Exporters write split, unbind and stack through sequences. Where the sequence is made in plain
 * sight, its readers become tensor operators, which keep static shapes and have gradients. */
#include "ir/onnx/node.h"
#include "ir/ops/shared/elements.h"

/* An item of a SplitToSequence, or NULL if its place is not known yet. */
static Expr *piece_of_split(Builder *b, const Expr *sequence, Expr *position)
{
    Expr *x = sequence->args[0];
    const Expr *split = call_arg(sequence, 1);
    int64_t axis = attr_int(sequence->attrs, "axis", 0), count = sequence->type.shape.dims[0];
    if (!split) {
        Shape shape = attr_int(sequence->attrs, "keepdims", 1) ? SHAPE(1) : SCALAR_SHAPE;
        return CALL_WITH(b, Gather, ATTRS(b, INT_ATTR("axis", axis)), x,
                         ir_reshape(b, position, &shape));
    }
    const Tensor *sizes = split->type.value;
    if (!sizes || !position->type.value || count < 0 || x->type.shape.rank == UNKNOWN_RANK)
        return NULL;
    int along = axis_in(axis, x->type.shape.rank);
    if (x->type.shape.dims[along] < 0)
        return NULL;
    int64_t index = index_in(tensor_int(position->type.value, 0), count);
    bool listed = sizes->shape.rank == 1;
    int64_t size = tensor_int(sizes, listed ? index : 0), begin = listed ? 0 : index * size;
    for (int64_t i = 0; listed && i < index; i++)
        begin += tensor_int(sizes, i);
    return ir_slice(b, x, along, begin, begin + size);
}

static void import_sequence_at(Node *node)
{
    node_call_namesake(node);
    Expr *sequence = node_input(node, 0), *position = node_input(node, 1), *item = NULL;
    const Tensor *known = position->type.value;
    if (is_call(sequence, OP(SplitToSequence)))
        item = piece_of_split(node->b, sequence, position);
    else if (is_call(sequence, OP(SequenceConstruct)) && known)
        item = sequence->args[index_in(tensor_int(known, 0), sequence->arg_count)];
    if (item)
        node->outputs[0] = CALL(node->b, Identity, item);
}
DEFINE_IMPORT(NULL, SequenceAt, EVERY_OPSET, import_sequence_at);

static void import_concat_from_sequence(Node *node)
{
    node_call_namesake(node);
    Builder *b = node->b;
    const Expr *sequence = node_input(node, 0);
    int64_t axis = attr_int(node->attrs, "axis", 0);
    if (attr_int(node->attrs, "new_axis", 0) && is_call(sequence, OP(SplitToSequence)) &&
        sequence->arg_count == 1 && !attr_int(sequence->attrs, "keepdims", 1)) {
        const Attrs *way =
            ATTRS(b, INT_ATTR("from", attr_int(sequence->attrs, "axis", 0)), INT_ATTR("to", axis));
        node->outputs[0] = CALL_WITH(b, MoveAxis, way, sequence->args[0]);
    }
    if (!is_call(sequence, OP(SequenceConstruct)))
        return;
    Expr *new_axis = attr_int(node->attrs, "new_axis", 0) ? IR_INTS(b, axis) : NULL;
    Expr **parts = ARENA_NEW(b->arena, Expr *, sequence->arg_count);
    for (int i = 0; i < sequence->arg_count; i++)
        parts[i] = new_axis ? CALL(b, Unsqueeze, sequence->args[i], new_axis) : sequence->args[i];
    node->outputs[0] =
        ir_call(b, OP(Concat), ATTRS(b, INT_ATTR("axis", axis)), parts, sequence->arg_count, 1);
}
DEFINE_IMPORT(NULL, ConcatFromSequence, EVERY_OPSET, import_concat_from_sequence);

/* A value that is no optional always is there, and is its own element. */
static void import_has_element(Node *node)
{
    const Expr *input = node_optional_input(node, 0);
    node_check(node, 1, 1, NULL);
    if (input && input->type.dtype == DT_OPTIONAL)
        node_call_namesake(node);
    else
        node->outputs[0] = ir_scalar(node->b, DT_BOOL, input != NULL);
}
DEFINE_IMPORT(NULL, OptionalHasElement, EVERY_OPSET, import_has_element);

static void import_get_element(Node *node)
{
    bool optional = node_input(node, 0)->type.dtype == DT_OPTIONAL;
    node_call(node, optional ? OP(OptionalGetElement) : OP(Identity));
}
DEFINE_IMPORT(NULL, OptionalGetElement, EVERY_OPSET, import_get_element);
