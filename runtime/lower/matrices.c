#include "runtime/lower/matrices.h"

Matrices matrices_broadcast(const Shape *shape, const Shape *operand, size_t element)
{
    Matrices matrices = {.element = element};
    broadcast_strides(shape, operand, matrices.strides);
    return matrices;
}

static bool one_stride(const Shape *shape, const int64_t *strides, int begin, int end,
                       size_t *stride)
{
    int64_t span = 1;
    *stride = 0;
    for (int axis = end - 1; axis >= begin; axis--) {
        if (shape->dims[axis] == 1)
            continue;
        if (span == 1)
            *stride = (size_t)strides[axis];
        else if ((size_t)strides[axis] != *stride * (size_t)span)
            return false;
        span *= shape->dims[axis];
    }
    return true;
}

bool matrices_fit(Matrices *m, const Tiling *t)
{
    return one_stride(&t->shape, m->strides, t->row_axis, t->column_axis, &m->row_stride) &&
           one_stride(&t->shape, m->strides, t->column_axis, t->shape.rank, &m->column_stride);
}

size_t matrix_offset(const Matrices *m, const Tiling *tiling, size_t index)
{
    size_t offset = m->offset;
    for (int axis = tiling->row_axis - 1; index > 0; axis--) {
        size_t length = (size_t)tiling->shape.dims[axis];
        offset += index % length * (size_t)m->strides[axis];
        index /= length;
    }
    return offset;
}

Operand matrix_at(const Matrices *m, const Tiling *tiling, void *const *operands, size_t index)
{
    size_t offset = matrix_offset(m, tiling, index);
    return (Operand){(const char *)operands[m->slot] + offset * m->element, m->row_stride,
                     m->column_stride};
}
