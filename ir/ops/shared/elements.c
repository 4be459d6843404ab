#include "ir/ops/shared/elements.h"

#include "ir/value/convert.h"

AxisSplit split_at_axis(const Shape *shape, int axis)
{
    return (AxisSplit){shape_span(shape, 0, axis), shape->dims[axis],
                       shape_span(shape, axis + 1, shape->rank)};
}

void raise_bad_index(int64_t index, int64_t size)
{
    require(size > 0, "index %" PRId64 " is out of range: the axis is empty", index);
    raise_error(ERR_INVALID, "index %" PRId64 " is out of range [%" PRId64 ", %" PRId64 "]", index,
                -size, size - 1);
}

const int64_t *eval_indices(const Eval *call, int arg)
{
    return tensor_as(call->host->scratch, call->args[arg], DT_I64).data;
}

void fill_elements(void *to, const void *element, size_t size, int64_t count)
{
    enum { CACHED_BYTES = 16384 };
    size_t total = size * (size_t)count;
    if (!element || total == 0) {
        memset(to, 0, total);
        return;
    }
    memcpy(to, element, size);
    for (size_t done = size; done < total;) {
        size_t piece = MIN(MIN(done, total - done), CACHED_BYTES);
        memcpy((char *)to + done, to, piece);
        done += piece;
    }
}

void clear_tensor(const Tensor *tensor)
{
    memset(tensor->data, 0, tensor_bytes(tensor));
}

void add_elements(DType dtype, void *to, int64_t to_pitch, const void *from, int64_t count)
{
    if (dtype == DT_F32)
        for (int64_t i = 0; i < count; i++)
            ((float *)to)[i * to_pitch] += ((const float *)from)[i];
    else
        for (int64_t i = 0; i < count; i++)
            ((double *)to)[i * to_pitch] += ((const double *)from)[i];
}
