#include "task/join.h"

#include <string.h>

void require_rows(const NamedTensor *output, int rows)
{
    const Tensor *tensor = &output->tensor;
    require(dtype_in(tensor->dtype, TENSOR_TYPES) && tensor->shape.rank > 0 &&
                tensor->shape.dims[0] == rows,
            "'%s' does not have a row for each item: for %d of them it has the shape %s",
            output->name, rows, SHAPE_TEXT(&tensor->shape));
}

Tensor tensor_row(const Tensor *tensor, int64_t row)
{
    Tensor view = {tensor->dtype, SCALAR_SHAPE};
    for (int axis = 1; axis < tensor->shape.rank; axis++)
        shape_append(&view.shape, tensor->shape.dims[axis]);
    view.data = element_at(tensor, row * tensor_count(&view));
    return view;
}

/* `to` is at least as long on every axis. */
static void copy_into_corner(const Tensor *to, const Tensor *from)
{
    if (from->shape.rank == 1 || shape_equal(&to->shape, &from->shape)) {
        memcpy(to->data, from->data, tensor_bytes(from));
        return;
    }
    for (int64_t i = 0; tensor_count(from) > 0 && i < from->shape.dims[0]; i++) {
        Tensor to_row = tensor_row(to, i), from_row = tensor_row(from, i);
        copy_into_corner(&to_row, &from_row);
    }
}

static Tensor join_output(Arena *arena, Shares shares, int index, int item_count)
{
    const NamedTensor *first = &shares.items[0].outputs[index];
    Shape shape = first->tensor.shape;
    for (const Share *share = shares.items; share < shares.items + shares.count; share++) {
        const Shape *own = &share->outputs[index].tensor.shape;
        require_rows(&share->outputs[index], share->rows);
        require(own->rank == shape.rank, "'%s' has the shape %s for one item and %s for another",
                first->name, SHAPE_TEXT(&first->tensor.shape), SHAPE_TEXT(own));
        for (int axis = 1; axis < shape.rank; axis++)
            shape.dims[axis] = MAX(shape.dims[axis], own->dims[axis]);
    }
    shape.dims[0] = item_count;
    Tensor joined = tensor_zeros(arena, first->tensor.dtype, &shape);
    for (const Share *share = shares.items; share < shares.items + shares.count; share++) {
        for (int row = 0; row < share->count; row++) {
            Tensor to = tensor_row(&joined, share->places[row]);
            Tensor from = tensor_row(&share->outputs[index].tensor, row);
            copy_into_corner(&to, &from);
        }
    }
    return joined;
}

Answer join_shares(Arena *arena, Shares shares, int output_count, int item_count)
{
    if (output_count == 0)
        return (Answer){0};
    NamedTensor *outputs = shares.items[0].outputs;
    if (shares.items[0].count == item_count && shares.items[0].rows == item_count)
        return (Answer){outputs, output_count};
    NamedTensor *joined = ARENA_NEW(arena, NamedTensor, output_count);
    for (int i = 0; i < output_count; i++)
        joined[i] = (NamedTensor){outputs[i].name, join_output(arena, shares, i, item_count)};
    return (Answer){joined, output_count};
}
