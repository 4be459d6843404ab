/* Gather and its gradient. */
#include "ir/ops/movement.h"

static int gather_axis(const Attrs *attrs, const Shape *data)
{
    return axis_in(attr_int(attrs, "axis", 0), data->rank);
}

static void gather_infer(const Infer *call)
{
    infer_require_min_rank(call, 0, 1);
    if (!infer_ranks_known(call))
        return;
    const Shape *data = &call->args[0]->shape, *indices = &call->args[1]->shape;
    int axis = gather_axis(call->attrs, data);
    Shape y = *data;
    y.rank = axis;
    for (int i = 0; i < indices->rank; i++)
        shape_append(&y, indices->dims[i]);
    for (int i = axis + 1; i < data->rank; i++)
        shape_append(&y, data->dims[i]);
    call->results[0].shape = y;
}

static void gather_eval(const Eval *call)
{
    const Tensor *data = call->args[0];
    const int64_t *indices = eval_indices(call, 1);
    int64_t count = tensor_count(call->args[1]);
    AxisSplit around = split_at_axis(&data->shape, gather_axis(call->attrs, &data->shape));
    size_t row = (size_t)around.inner * dtype_size(data->dtype);
    void *y = call->results[0].data;
    for (int64_t outer = 0; outer < around.outer; outer++)
        for (int64_t i = 0; i < count; i++)
            copy_item(y, outer * count + i, data->data,
                      outer * around.length + index_in(indices[i], around.length), row);
}

static void gather_vjp(const Backward *call)
{
    const Attrs *attrs = with_result_shape(call->b, call->attrs, &call->args[0]->type.shape);
    call->dx[0] = CALL_WITH(call->b, GatherGrad, attrs, call->dy[0], call->args[1]);
}

DEFINE_OP(Gather, .args = ARGS({"data", TENSOR_TYPES}, {"indices", INDEX_TYPES}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}), .precision = EVAL_NATIVE, .infer = gather_infer,
          .eval = gather_eval, .vjp = gather_vjp);

static void gather_grad_eval(const Eval *call)
{
    const Tensor *dy = call->args[0], *dx = &call->results[0];
    const int64_t *indices = eval_indices(call, 1);
    int64_t count = tensor_count(call->args[1]);
    AxisSplit around = split_at_axis(&dx->shape, gather_axis(call->attrs, &dx->shape));
    clear_tensor(dx);
    for (int64_t outer = 0; outer < around.outer; outer++)
        for (int64_t i = 0; i < count; i++) {
            int64_t row = outer * around.length + index_in(indices[i], around.length);
            add_elements(dx->dtype, element_at(dx, row * around.inner), 1,
                         element_at(dy, (outer * count + i) * around.inner), around.inner);
        }
}

DEFINE_OP(GatherGrad, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"dY", FLOAT_TYPES}, {"indices", INDEX_TYPES}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}, RESULT_SHAPE_ATTR), .infer = infer_told_shape,
          .eval = gather_grad_eval);
