/* Operators that only move elements. Where they can, they become views and move nothing. */
#include "runtime/lower/move.h"

#include "ir/ops/shape/strided_view.h"

typedef struct {
    Move move;
    size_t from_offset, to_offset; /* bytes */
} MoveStep;

static void run_move(const void *params, void *const *operands)
{
    const MoveStep *s = params;
    move_elements(&s->move, (char *)operands[1] + s->to_offset,
                  (char *)operands[0] + s->from_offset);
}

void lower_move(Lowering *l, const Move *move, Buffer *from, size_t from_offset, Buffer *to,
                size_t to_offset)
{
    MoveStep *s = ARENA_NEW(lower_arena(l), MoveStep, 1);
    *s = (MoveStep){*move, from_offset * move->element, to_offset * move->element};
    move_prepare(&s->move);
    lower_step(l, "move", run_move, s, 0);
    step_reads(l, from);
    step_writes(l, to);
}

static void lower_view(Lowering *l, const StridedView *view, int index)
{
    Move move = {dtype_size(view->base->type.dtype), (size_t)view->shape.rank};
    Buffer *whole = lower_input(l, view->base);
    if (view_is_dense(view, view->shape.rank, 1)) {
        lower_result_is_view(l, index, whole, (size_t)view->offset * move.element);
        return;
    }
    int64_t dense[MAX_RANK];
    shape_strides(&view->shape, dense);
    for (size_t axis = 0; axis < move.rank; axis++)
        move.axes[axis] =
            (MoveAxis){(size_t)view->shape.dims[axis], view->strides[axis], dense[axis]};
    lower_move(l, &move, whole, (size_t)view->offset, lower_result(l, index), 0);
}

static bool lower_strided(Lowering *l, const Group *group)
{
    /* Finding a Split's part takes a step for each one before it. */
    enum { MAX_PARTS = 64 };
    const Expr *call = group->call;
    int count = result_count(call);
    if (count > MAX_PARTS)
        return false;
    StridedView views[MAX_PARTS];
    for (int i = 0; i < count; i++) {
        views[i] = view_whole(call->args[0]);
        if (!view_apply(&views[i], call, i))
            return false;
    }
    for (int i = 0; i < count; i++)
        lower_view(l, &views[i], i);
    return true;
}

DEFINE_LOWERING(Transpose, .lower = lower_strided);
DEFINE_LOWERING(Slice, .lower = lower_strided);
DEFINE_LOWERING(Split, .lower = lower_strided);
DEFINE_LOWERING(Expand, .lower = lower_strided);
DEFINE_LOWERING(Gather, .lower = lower_strided);

static bool lower_concat(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    const Shape *shape = &call->type.shape;
    int axis = axis_in(attr_int(call->attrs, "axis", 0), shape->rank);
    size_t element = dtype_size(call->type.dtype), outer = (size_t)shape_span(shape, 0, axis);
    int64_t width = shape_span(shape, axis, shape->rank);
    Buffer *result = lower_result(l, 0);
    size_t offset = 0;
    for (int i = 0; i < call->arg_count; i++) {
        int64_t length = shape_span(&call->args[i]->type.shape, axis, shape->rank);
        if (length == 0)
            continue;
        Buffer *part = lower_input(l, call->args[i]);
        if (outer > 1 || !lower_place_within(part, result, offset * element))
            lower_move(l, &(Move){element, 2, {{outer, length, width}, {(size_t)length, 1, 1}}},
                       part, 0, result, offset);
        offset += (size_t)length;
    }
    return true;
}

DEFINE_LOWERING(Concat, .lower = lower_concat);
