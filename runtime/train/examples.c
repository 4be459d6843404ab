#include "runtime/train/examples.h"

#include <string.h>

Tensor tensor_take_rows(Arena *arena, const Tensor *tensor, const int *places, int count)
{
    Shape shape = tensor->shape;
    shape.dims[0] = count;
    Tensor rows = tensor_new(arena, tensor->dtype, &shape);
    size_t bytes = tensor_bytes(&rows) / (size_t)count;
    for (int i = 0; i < count; i++) {
        stop_check((int64_t)bytes / 16 + 1);
        memcpy((char *)rows.data + (size_t)i * bytes,
               (const char *)tensor->data + (size_t)places[i] * bytes, bytes);
    }
    return rows;
}

static Query fill_tensors(const Examples *examples, Arena *arena, const int *places, int count)
{
    Query query = *(const Query *)examples->context;
    NamedTensor *inputs =
        arena_copy(arena, query.inputs, (size_t)query.input_count, sizeof *inputs);
    for (int i = 0; !examples->is_one_run && i < query.input_count; i++)
        if (inputs[i].tensor.shape.rank > 0)
            inputs[i].tensor = tensor_take_rows(arena, &inputs[i].tensor, places, count);
    query.inputs = inputs;
    return query;
}

Examples examples_of_tensors(const Model *model, const Query *query, bool by_rows)
{
    Examples examples = {!by_rows, .is_one_run = !by_rows, .fill = fill_tensors, .context = query};
    for (int i = 0; by_rows && i < query->input_count; i++) {
        const NamedTensor *input = &query->inputs[i];
        const Shape *shape = &input->tensor.shape;
        if (shape->rank == 0)
            continue;
        require(dtype_in(input->tensor.dtype, TENSOR_TYPES) && shape->dims[0] > 0 &&
                    shape->dims[0] <= INT32_MAX &&
                    (!examples.count || shape->dims[0] == examples.count),
                "batch_size takes rows along the first axis, which must be alike for all inputs, "
                "and '%s' has shape %s",
                input->name, SHAPE_TEXT(shape));
        examples.count = (int)shape->dims[0];
        const Port *port = model_input(model, input->name);
        if (port && port->type.shape.rank > 0 && port->type.shape.dims[0] > 0)
            examples.fixed_rows = (int)MIN(port->type.shape.dims[0], INT32_MAX);
    }
    require(examples.count > 0, "batch_size takes rows of the inputs, and they have none");
    return examples;
}
