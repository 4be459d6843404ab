#include "ir/value/strided.h"

#include <assert.h>
#include <string.h>

#include "ir/support/stop.h"

Strided strided_over(const Shape *shape)
{
    return (Strided){.shape = *shape};
}

void strided_add(Strided *it, const int64_t *strides)
{
    assert(it->operand_count < STRIDED_MAX_OPERANDS);
    for (int axis = 0; axis < it->shape.rank; axis++)
        it->strides[it->operand_count][axis] = strides[axis];
    it->operand_count++;
}

void broadcast_strides(const Shape *shape, const Shape *operand, int64_t strides[MAX_RANK])
{
    int64_t stride = 1;
    for (int axis = shape->rank - 1, own = operand->rank - 1; axis >= 0; axis--, own--) {
        int64_t dim = own >= 0 ? operand->dims[own] : 1;
        strides[axis] = dim == 1 ? 0 : stride;
        stride *= dim;
    }
}

void strided_add_broadcast(Strided *it, const Shape *operand)
{
    int64_t strides[MAX_RANK];
    broadcast_strides(&it->shape, operand, strides);
    strided_add(it, strides);
}

static bool continues(const Strided *it, int outer, int inner)
{
    for (int k = 0; k < it->operand_count; k++)
        if (it->strides[k][outer] != it->strides[k][inner] * it->shape.dims[inner])
            return false;
    return true;
}

/* Merges axes and takes the innermost out as the run. */
static bool start(Strided *it)
{
    it->started = true;
    int64_t *dims = it->shape.dims;
    int rank = 0;
    for (int axis = 0; axis < it->shape.rank; axis++) {
        if (dims[axis] == 0) {
            it->shape.rank = 0;
            return false;
        }
        if (dims[axis] == 1)
            continue;
        if (rank > 0 && continues(it, rank - 1, axis))
            dims[rank - 1] *= dims[axis];
        else
            dims[rank++] = dims[axis];
        for (int k = 0; k < it->operand_count; k++)
            it->strides[k][rank - 1] = it->strides[k][axis];
    }
    it->length = rank ? dims[rank - 1] : 1;
    for (int k = 0; k < it->operand_count; k++)
        it->pitch[k] = rank ? it->strides[k][rank - 1] : 1;
    it->shape.rank = rank ? rank - 1 : 0;
    return true;
}

bool strided_next(Strided *it)
{
    if (!it->started)
        return start(it);
    for (int axis = it->shape.rank - 1; axis >= 0; axis--) {
        bool wraps = ++it->index[axis] == it->shape.dims[axis];
        int64_t moved = wraps ? 1 - it->shape.dims[axis] : 1;
        for (int k = 0; k < it->operand_count; k++)
            it->offset[k] += moved * it->strides[k][axis];
        if (!wraps)
            return true;
        it->index[axis] = 0;
    }
    return false;
}

static inline void copy_run(char *to, const char *from, const Strided *it, int64_t size)
{
    int64_t to_pitch = it->pitch[0] * size, from_pitch = it->pitch[1] * size;
    for (int64_t i = 0, length = it->length; i < length; i++)
        memcpy(to + i * to_pitch, from + i * from_pitch, (size_t)size);
}

void strided_copy(const Shape *shape, size_t element_size, void *to, const int64_t *to_strides,
                  const void *from, const int64_t *from_strides)
{
    int64_t dense[MAX_RANK], size = (int64_t)element_size;
    shape_strides(shape, dense);
    Strided it = strided_over(shape);
    strided_add(&it, to_strides ? to_strides : dense);
    strided_add(&it, from_strides ? from_strides : dense);
    while (strided_next(&it)) {
        stop_check(it.length);
        char *run_to = (char *)to + it.offset[0] * size;
        const char *run_from = (const char *)from + it.offset[1] * size;
        /* A constant size turns each element's memcpy into one move. */
        if (it.pitch[0] == 1 && it.pitch[1] == 1)
            memcpy(run_to, run_from, (size_t)(it.length * size));
        else if (size == 4)
            copy_run(run_to, run_from, &it, 4);
        else if (size == 8)
            copy_run(run_to, run_from, &it, 8);
        else if (size == 1)
            copy_run(run_to, run_from, &it, 1);
        else
            copy_run(run_to, run_from, &it, size);
    }
}
