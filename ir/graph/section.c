#include "ir/graph/section.h"

enum { MOST_TERMS = 8 };

static int64_t length_of(const Shape *shape, int axis)
{
    return axis < 0 && shape->rank + axis >= 0 ? shape->dims[shape->rank + axis] : 1;
}

/* The axis of a view's argument that has the same length and stride, or 0. */
static int axis_before_view(const Expr *view, int axis)
{
    const Shape *to = &view->type.shape, *from = &view->args[0]->type.shape;
    int64_t stride = shape_span(to, to->rank + axis + 1, to->rank);
    for (int own = -1; own >= -from->rank; own--)
        if (length_of(from, own) == length_of(to, axis) &&
            shape_span(from, from->rank + own + 1, from->rank) == stride)
            return own;
    return 0;
}

static int axis_before_transpose(const Expr *transpose, int axis)
{
    int rank = transpose->type.shape.rank;
    Ints perm = attr_ints(transpose->attrs, "perm");
    return (perm.count ? axis_in(perm.items[rank + axis], rank) : -1 - axis) - rank;
}

bool keeps_sections_apart(const Expr *call, Section section)
{
    int axis = section.axis;
    const Shape *shape = &call->type.shape;
    if (call->kind != EXPR_CALL || !dtype_in(call->type.dtype, TENSOR_TYPES) ||
        length_of(shape, axis) < 2 || shape_count(shape) <= 0)
        return false;
    const Op *op = call->op;
    if (op == OP(MatMul)) {
        int weight_rank = call->args[1]->type.shape.rank;
        return !attr_int(call->attrs, "transA", 0) && call->args[0]->type.shape.rank >= 2 &&
               (weight_rank == 2 ? axis < -1 : weight_rank > 2 && axis == -2);
    }
    if (op == OP(MatMulNBits))
        return axis < -1;
    if (IS_ONE_OF(op, OP(LayerNormalization), OP(RMSNormalization), OP(Softmax), OP(LogSoftmax)))
        return shape->rank + axis < axis_in(attr_int(call->attrs, "axis", -1), shape->rank);
    if (op->fusion == FUSE_VIEW)
        return call->type.dtype == call->args[0]->type.dtype && axis_before_view(call, axis);
    return op == OP(Transpose) || op->fusion == FUSE_ELEMENTWISE;
}

Section section_of_arg(const Expr *call, int arg, Section section)
{
    const Op *op = call->op;
    if (!call->args[arg] || (arg > 0 && (op->fusion == FUSE_VIEW || op->fusion == FUSE_ANCHOR)))
        return (Section){0};
    if (op->fusion == FUSE_VIEW)
        section.axis = axis_before_view(call, section.axis);
    else if (op == OP(Transpose))
        section.axis = axis_before_transpose(call, section.axis);
    return length_of(&call->args[arg]->type.shape, section.axis) == 1 ? (Section){0} : section;
}

Shape section_shape(const Shape *whole, Section section)
{
    Shape shape = *whole;
    shape.dims[shape.rank + section.axis] = 1;
    return shape;
}

Expr *ir_section(Builder *b, Expr *whole, Section section)
{
    if (!section.axis)
        return whole;
    return ir_slice(b, whole, whole->type.shape.rank + section.axis, section.index,
                    section.index + 1);
}

Expr *ir_among_zeros(Builder *b, Expr *part, Section section, const Shape *whole)
{
    if (!section.axis)
        return part;
    int64_t pads[2 * MAX_RANK] = {0}, rank = whole->rank;
    pads[rank + section.axis] = section.index;
    pads[2 * rank + section.axis] = length_of(whole, section.axis) - section.index - 1;
    return CALL(b, Pad, part, ir_ints(b, pads, 2 * rank));
}

static Section section_of_pad(const Expr *e)
{
    if (!is_call(e, OP(Pad)) || e->arg_count > 2 || attr_find(e->attrs, "mode") ||
        !e->args[1]->type.value)
        return (Section){0};
    const Tensor *pads = e->args[1]->type.value;
    const Shape *part = &e->args[0]->type.shape;
    Section section = {0};
    for (int i = 0; i < part->rank; i++) {
        int64_t before = tensor_int(pads, i), after = tensor_int(pads, part->rank + i);
        if (!before && !after)
            continue;
        if (section.axis || part->dims[i] != 1 || before < 0 || after < 0)
            return (Section){0};
        section = (Section){i - part->rank, before};
    }
    return section;
}

/* Autodiff adds each further term on the right of a sum. */
Expr *ir_without_zeros(Builder *b, Expr *e, Section *section)
{
    Expr *terms[MOST_TERMS];
    int count = 0;
    const Shape *shape = &e->type.shape;
    for (; count + 1 < MOST_TERMS && is_call(e, OP(Add)); e = e->args[0])
        terms[count++] = e->args[1];
    terms[count++] = e;
    *section = section_of_pad(e);
    for (int i = 0; i < count; i++)
        if (!section->axis || !section_equals(section_of_pad(terms[i]), *section) ||
            !shape_equal(&terms[i]->type.shape, shape))
            return NULL;
    Expr *sum = e->args[0];
    for (int i = count - 2; i >= 0; i--)
        sum = CALL(b, Add, sum, terms[i]->args[0]);
    return sum;
}

Section section_of_gather(const Attrs *attrs, const Expr *data, const Expr *indices)
{
    double index;
    if (!is_known_scalar(indices, &index))
        return (Section){0};
    const Shape *shape = &data->type.shape;
    int axis = axis_in(attr_int(attrs, "axis", 0), shape->rank) - shape->rank;
    double length = (double)length_of(shape, axis);
    index += index < 0 ? length : 0;
    return length > 1 && index >= 0 && index < length ? (Section){axis, (int64_t)index}
                                                      : (Section){0};
}
