#include "ir/ops/shape/strided_view.h"

#include "ir/ops/shape/slice.h"
#include "ir/ops/shape/transpose.h"

enum { MAX_CHAIN = 8 };

StridedView view_whole(Expr *e)
{
    StridedView view = {e, e->type.shape};
    shape_strides(&view.shape, view.strides);
    return view;
}

void view_broadcast(StridedView *view, const Shape *shape)
{
    int added = shape->rank - view->shape.rank;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        bool repeats = axis < added || view->shape.dims[axis - added] == 1;
        view->strides[axis] = repeats ? 0 : view->strides[axis - added];
    }
    view->shape = *shape;
}

void view_swap_last_axes(StridedView *view)
{
    int last = view->shape.rank - 1;
    int64_t length = view->shape.dims[last], stride = view->strides[last];
    view->shape.dims[last] = view->shape.dims[last - 1];
    view->strides[last] = view->strides[last - 1];
    view->shape.dims[last - 1] = length;
    view->strides[last - 1] = stride;
}

bool view_is_dense(const StridedView *view, int rank, int64_t item)
{
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (view->shape.dims[axis] > 1 && view->strides[axis] != item)
            return false;
        item *= view->shape.dims[axis];
    }
    return true;
}

/* From the last axis on, new axes are cut from a run of old ones that has a single stride. */
static bool reshape(StridedView *view, const Shape *shape)
{
    const StridedView old = *view;
    int next = old.shape.rank - 1;
    int64_t run = 1, stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        for (; run % shape->dims[axis] != 0; next--) {
            if (run == 1)
                stride = old.strides[next];
            else if (old.shape.dims[next] > 1 && old.strides[next] != stride * run)
                return false;
            run *= old.shape.dims[next];
        }
        view->strides[axis] = stride;
        stride *= shape->dims[axis];
        run /= shape->dims[axis];
    }
    return true;
}

static void transpose(StridedView *view, const Expr *call)
{
    const StridedView old = *view;
    int64_t perm[MAX_RANK];
    transpose_perm(call->attrs, old.shape.rank, perm);
    for (int axis = 0; axis < old.shape.rank; axis++)
        view->strides[axis] = old.strides[perm[axis]];
}

static bool slice(StridedView *view, const Expr *call)
{
    SliceBox box;
    if (!slice_of_call(call, &box))
        return false;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        view->offset += box.start[axis] * view->strides[axis];
        view->strides[axis] *= box.step[axis];
    }
    return true;
}

static void split(StridedView *view, const Expr *call, int result)
{
    int axis = axis_in(attr_int(call->attrs, "axis", 0), view->shape.rank);
    for (int i = 0; i < result; i++)
        view->offset += result_type(call, i)->shape.dims[axis] * view->strides[axis];
}

static bool gather_one(StridedView *view, const Expr *call)
{
    const Tensor *indices = call->args[1]->type.value;
    if (!indices || tensor_count(indices) != 1)
        return false;
    int axis = axis_in(attr_int(call->attrs, "axis", 0), view->shape.rank);
    int64_t length = view->shape.dims[axis], index = tensor_int(indices, 0);
    if (index < -length || index >= length)
        return false;
    view->offset += (index < 0 ? index + length : index) * view->strides[axis];
    view->shape.dims[axis] = 1;
    return reshape(view, &call->type.shape);
}

static bool may_be_view(const Expr *e)
{
    return e->kind == EXPR_CALL && dtype_in(result_type(e, 0)->dtype, TENSOR_TYPES) &&
           (e->op->fusion == FUSE_VIEW || e->op == OP(Transpose) || e->op == OP(Slice) ||
            e->op == OP(Split) || e->op == OP(Expand) || e->op == OP(Gather));
}

bool view_apply(StridedView *view, const Expr *call, int result)
{
    const Shape *shape = &result_type(call, result)->shape;
    if (!may_be_view(call) || !shape_is_static(shape) || shape_count(shape) == 0 ||
        shape_count(&view->shape) == 0)
        return false;
    bool expressible = true;
    if (call->op == OP(Transpose))
        transpose(view, call);
    else if (call->op == OP(Slice))
        expressible = slice(view, call);
    else if (call->op == OP(Split))
        split(view, call, result);
    else if (call->op == OP(Expand))
        view_broadcast(view, shape);
    else if (call->op == OP(Gather))
        expressible = gather_one(view, call);
    else
        expressible = result == 0 && result_type(call, 0)->dtype == call->args[0]->type.dtype &&
                      reshape(view, shape);
    view->shape = *shape;
    return expressible;
}

bool view_undo(StridedView *view, const Expr *call)
{
    const StridedView old = *view;
    const Shape *shape = &call->args[0]->type.shape;
    bool expressible = call->op == OP(Transpose);
    if (expressible) {
        int64_t perm[MAX_RANK];
        transpose_perm(call->attrs, shape->rank, perm);
        for (int axis = 0; axis < shape->rank; axis++)
            view->strides[perm[axis]] = old.strides[axis];
    } else {
        expressible = reshape(view, shape);
    }
    view->shape = *shape;
    return expressible;
}

static const Expr *call_of(const Expr *e)
{
    return e->kind == EXPR_TUPLE_GET_ITEM ? e->args[0] : e;
}

StridedView view_of(Expr *e)
{
    Expr *chain[MAX_CHAIN + 1] = {e};
    int length = 0;
    for (; length < MAX_CHAIN && may_be_view(call_of(chain[length])); length++) {
        chain[length + 1] = call_of(chain[length])->args[0];
        if (!type_is_static(&chain[length + 1]->type))
            break;
    }
    for (;; length--) {
        StridedView view = view_whole(chain[length]);
        int left = length;
        while (
            left > 0 &&
            view_apply(&view, call_of(chain[left - 1]),
                       chain[left - 1]->kind == EXPR_TUPLE_GET_ITEM ? chain[left - 1]->index : 0))
            left--;
        if (left == 0)
            return view;
    }
}
