/* Selecting slices by index or by condition. */
#include "ir/ops/shape/gather.h"

#include "ir/graph/section.h"
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"
#include "ir/ops/shared/gradient_rules.h"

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

static void take_slices(void *to, const Tensor *data, int axis, const int64_t *indices,
                        int64_t count)
{
    AxisSplit around = split_at_axis(&data->shape, axis);
    size_t row = (size_t)around.inner * dtype_size(data->dtype);
    for (int64_t outer = 0; outer < around.outer; outer++)
        for (int64_t i = 0; i < count; i++) {
            stop_check(around.inner);
            copy_item(to, outer * count + i, data->data,
                      outer * around.length + index_in(indices[i], around.length), row);
        }
}

static void gather_eval(const Eval *call)
{
    const Tensor *data = call->args[0];
    take_slices(call->results[0].data, data, gather_axis(call->attrs, &data->shape),
                eval_indices(call, 1), tensor_count(call->args[1]));
}

static void gather_vjp(const Backward *call)
{
    const Shape *whole = &call->args[0]->type.shape;
    Section section = section_of_gather(call->attrs, call->args[0], call->args[1]);
    if (section.axis) {
        Shape shape = section_shape(whole, section);
        call->dx[0] =
            ir_among_zeros(call->b, ir_reshape(call->b, call->dy[0], &shape), section, whole);
        return;
    }
    const Attrs *attrs = with_result_shape(call->b, call->attrs, whole);
    call->dx[0] = CALL_WITH(call->b, GatherGrad, attrs, call->dy[0], call->args[1]);
}

DEFINE_OP(Gather, .args = ARGS({"data", TENSOR_TYPES}, {"indices", INDEX_TYPES}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}), .precision = EVAL_NATIVE, .infer = gather_infer,
          .eval = gather_eval, .vjp = gather_vjp, .cost = COST_BY_SHAPES);

static void gather_grad_eval(const Eval *call)
{
    const Tensor *dy = call->args[0], *dx = &call->results[0];
    const int64_t *indices = eval_indices(call, 1);
    int64_t count = tensor_count(call->args[1]);
    AxisSplit around = split_at_axis(&dx->shape, gather_axis(call->attrs, &dx->shape));
    clear_tensor(dx);
    for (int64_t outer = 0; outer < around.outer; outer++)
        for (int64_t i = 0; i < count; i++) {
            stop_check(around.inner);
            int64_t row = outer * around.length + index_in(indices[i], around.length);
            add_elements(dx->dtype, element_at(dx, row * around.inner), 1,
                         element_at(dy, (outer * count + i) * around.inner), around.inner);
        }
}

DEFINE_OP(GatherGrad, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"dY", FLOAT_TYPES}, {"indices", INDEX_TYPES}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}, RESULT_SHAPE_ATTR), .infer = infer_told_shape,
          .eval = gather_grad_eval, .cost = COST_BY_SHAPES);

int axis_or_flatten(const Attrs *attrs, Shape *shape)
{
    if (!attr_find(attrs, "axis"))
        *shape = SHAPE(shape->rank == UNKNOWN_RANK ? UNKNOWN_DIM : shape_count(shape));
    return shape->rank == UNKNOWN_RANK ? 0 : gather_axis(attrs, shape);
}

void eval_take_slices(const Eval *call, const Tensor *data, int axis, const int64_t *indices,
                      int64_t count)
{
    Shape shape = data->shape;
    shape.dims[axis] = count;
    void *to = eval_result(call, 0, &shape);
    if (shape_count(&shape) > 0)
        take_slices(to, data, axis, indices, count);
}

/* The positions of the elements that are not zero, false or the empty string. */
static Ints nonzero_positions(const Eval *call, const Tensor *tensor)
{
    bool strings = tensor->dtype == DT_STRING;
    const bool *flags = strings ? NULL : tensor_as(call->host->scratch, tensor, DT_BOOL).data;
    int64_t length = tensor_count(tensor), count = 0;
    int64_t *positions = arena_buffer(call->host->scratch, (size_t)length, sizeof(int64_t));
    for (int64_t i = 0; i < length; i++) {
        positions[count] = i;
        count += strings ? ((const String *)tensor->data)[i].length > 0 : flags[i];
    }
    return (Ints){positions, count};
}

static void compress_infer(const Infer *call)
{
    Shape shape = call->args[0]->shape;
    infer_list_length(call, 1);
    int axis = axis_or_flatten(call->attrs, &shape);
    if (shape.rank != UNKNOWN_RANK)
        shape.dims[axis] = UNKNOWN_DIM;
    call->results[0].shape = shape;
}

static void compress_eval(const Eval *call)
{
    Tensor data = *call->args[0];
    int axis = axis_or_flatten(call->attrs, &data.shape);
    Ints chosen = nonzero_positions(call, call->args[1]);
    if (chosen.count > 0)
        index_in(chosen.items[chosen.count - 1], data.shape.dims[axis]);
    eval_take_slices(call, &data, axis, chosen.items, chosen.count);
}

DEFINE_OP(Compress, .args = ARGS({"input", TENSOR_TYPES}, {"condition", DT_SET(DT_BOOL)}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}), .flags = OP_DYNAMIC, .precision = EVAL_NATIVE,
          .infer = compress_infer, .eval = compress_eval, .vjp = vjp_by_position);

static void nonzero_infer(const Infer *call)
{
    int rank = call->args[0]->shape.rank;
    call->results[0] =
        tensor_type(DT_I64, SHAPE(rank == UNKNOWN_RANK ? UNKNOWN_DIM : rank, UNKNOWN_DIM));
}

static void nonzero_eval(const Eval *call)
{
    const Shape *shape = &call->args[0]->shape;
    Ints found = nonzero_positions(call, call->args[0]);
    int64_t *coordinates = eval_result(call, 0, &SHAPE(shape->rank, found.count));
    for (int64_t i = 0; shape->rank > 0 && i < found.count; i++) {
        stop_check(shape->rank);
        int64_t rest = found.items[i];
        for (int axis = shape->rank - 1; axis > 0; axis--) {
            coordinates[axis * found.count + i] = rest % shape->dims[axis];
            rest /= shape->dims[axis];
        }
        coordinates[i] = rest;
    }
}

DEFINE_OP(NonZero, .args = ARGS({"X", TENSOR_TYPES}), .flags = OP_DYNAMIC, .precision = EVAL_NATIVE,
          .infer = nonzero_infer, .eval = nonzero_eval);
