#include "ir/ops/shape/slice.h"

#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"
#include "ir/ops/shared/gradient_rules.h"
#include "ir/value/strided.h"

enum { STARTS = 1, ENDS, AXES, STEPS, SLICE_ARG_COUNT };

static int64_t clamp_bound(int64_t bound, int64_t size, int64_t low, int64_t high)
{
    if (bound < 0)
        bound += size;
    return MIN(MAX(bound, low), high);
}

static void slice_axis(SliceBox *box, int axis, int64_t start, int64_t end, int64_t step)
{
    require(step != 0, "'steps' holds 0");
    int64_t size = box->shape.dims[axis];
    if (size <= 0) {
        if (size < 0 && !(start == 0 && end == INT64_MAX && step == 1))
            box->shape.dims[axis] = UNKNOWN_DIM;
        return;
    }
    step = MAX(step, -size);
    int64_t last = step > 0 ? size : size - 1;
    start = clamp_bound(start, size, 0, last);
    end = clamp_bound(end, size, step > 0 ? 0 : -1, last);
    int64_t distance = step > 0 ? end - start : start - end;
    int64_t count = distance > 0 ? (distance - 1) / imaxabs(step) + 1 : 0;
    box->shape.dims[axis] = count;
    box->start[axis] = count > 0 ? start : 0;
    box->step[axis] = count > 1 ? step : 1;
}

/* `values` is indexed like the arguments. */
static SliceBox resolve_slice(const Shape *x, const Tensor *const *values)
{
    IntList starts = int_list(values[STARTS], "starts"), ends = int_list(values[ENDS], "ends");
    IntList axes = values[AXES] ? int_list(values[AXES], "axes") : first_axes(starts.count);
    IntList steps = int_list(values[STEPS], "steps");
    resolve_axes(&axes, x->rank);
    SliceBox box = {.shape = *x};
    for (int i = 0; i < x->rank; i++)
        box.step[i] = 1;
    for (int i = 0; i < axes.count; i++)
        slice_axis(&box, (int)axes.items[i], starts.items[i], ends.items[i],
                   values[STEPS] ? steps.items[i] : 1);
    return box;
}

bool slice_of_call(const Expr *call, SliceBox *box)
{
    const Tensor *values[SLICE_ARG_COUNT] = {0};
    for (int i = STARTS; i < call->arg_count; i++) {
        values[i] = call->args[i] ? call->args[i]->type.value : NULL;
        if (call->args[i] && !values[i])
            return false;
    }
    if (!shape_is_static(&call->args[0]->type.shape))
        return false;
    *box = resolve_slice(&call->args[0]->type.shape, values);
    return true;
}

/* Where the result's first element is in `x`, and its strides there. */
static int64_t slice_strides(const SliceBox *box, const Shape *x, int64_t strides[MAX_RANK])
{
    int64_t first = 0;
    shape_strides(x, strides);
    for (int i = 0; i < x->rank; i++) {
        first += box->start[i] * strides[i];
        strides[i] *= box->step[i];
    }
    return first;
}

static void slice_infer(const Infer *call)
{
    const Tensor *values[SLICE_ARG_COUNT] = {0};
    int64_t count = UNKNOWN_DIM;
    for (int i = STARTS; i < SLICE_ARG_COUNT; i++) {
        values[i] = value_of(call->args[i]);
        if (call->args[i])
            count = dim_unify(count, infer_list_length(call, i),
                              "the lengths of 'starts', 'ends', 'axes' and 'steps'");
    }
    const Shape *x = &call->args[0]->shape;
    Shape *y = &call->results[0].shape;
    if (x->rank == UNKNOWN_RANK)
        return;
    require(count <= x->rank, "slices %" PRId64 " axes of %s", count, SHAPE_TEXT(x));
    if (infer_shape_args_known(call)) {
        *y = resolve_slice(x, values).shape;
    } else if (values[AXES]) {
        IntList axes = int_list(values[AXES], "axes");
        resolve_axes(&axes, x->rank);
        *y = *x;
        for (int i = 0; i < axes.count; i++)
            y->dims[axes.items[i]] = UNKNOWN_DIM;
    } else {
        *y = shape_of_rank(x->rank);
    }
}

static void slice_eval(const Eval *call)
{
    const Tensor *x = call->args[0];
    SliceBox box = resolve_slice(&x->shape, call->args);
    int64_t strides[MAX_RANK];
    int64_t first = slice_strides(&box, &x->shape, strides);
    strided_copy(&box.shape, dtype_size(x->dtype), call->results[0].data, NULL,
                 element_at(x, first), strides);
}

static void slice_vjp(const Backward *call)
{
    const Shape *x = &call->args[0]->type.shape;
    SliceBox box;
    int64_t pads[2 * MAX_RANK];
    bool dense = is_call(call->results[0], call->op) && slice_of_call(call->results[0], &box);
    for (int i = 0; dense && i < x->rank; i++) {
        dense = box.step[i] == 1;
        pads[i] = box.start[i];
        pads[x->rank + i] = x->dims[i] - box.start[i] - box.shape.dims[i];
    }
    if (dense)
        call->dx[0] = CALL(call->b, Pad, call->dy[0], ir_ints(call->b, pads, 2 * (int64_t)x->rank));
    else
        vjp_by_position(call);
}

DEFINE_OP(Slice,
          .args = ARGS({"data", TENSOR_TYPES}, {"starts", INDEX_TYPES}, {"ends", INDEX_TYPES},
                       {"axes", INDEX_TYPES, ARG_OPTIONAL}, {"steps", INDEX_TYPES, ARG_OPTIONAL}),
          .shape_args = ARG_BIT(STARTS) | ARG_BIT(ENDS) | ARG_BIT(AXES) | ARG_BIT(STEPS),
          .precision = EVAL_NATIVE, .infer = slice_infer, .eval = slice_eval, .vjp = slice_vjp,
          .cost = COST_BY_SHAPES);
