/* Reaching, copying and adding the elements of a tensor, for operators' evaluations. */
#pragma once

#include <inttypes.h>
#include <string.h>

#include "ir/graph/emit.h"

/* A dense tensor seen as [outer, length, inner] around one axis. */
typedef struct {
    int64_t outer, length, inner;
} AxisSplit;

AxisSplit split_at_axis(const Shape *shape, int axis);

/* Moves `index` to the next position in row-major order. False once it has wrapped around. */
static inline bool next_index(int64_t *index, const int64_t *dims, int rank)
{
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (++index[axis] < dims[axis])
            return true;
        index[axis] = 0;
    }
    return false;
}

_Noreturn void raise_bad_index(int64_t index, int64_t size);

/* An index in [-size, size), counted from the front. */
static inline int64_t index_in(int64_t index, int64_t size)
{
    if (index < -size || index >= size)
        raise_bad_index(index, size);
    return index < 0 ? index + size : index;
}

/* The elements of an integer tensor as int64, in scratch memory if they must be converted. */
const int64_t *eval_indices(const Eval *call, int arg);

/* to[to_index] = from[from_index], for items of `size` bytes. */
static inline void copy_item(void *to, int64_t to_index, const void *from, int64_t from_index,
                             size_t size)
{
    char *target = (char *)to + (size_t)to_index * size;
    const char *item = (const char *)from + (size_t)from_index * size;
    if (size == 4)
        memcpy(target, item, 4);
    else if (size == 8)
        memcpy(target, item, 8);
    else if (size == 1)
        *target = *item;
    else
        memcpy(target, item, size);
}

/* Elements of a float32 or float64 tensor, for code that serves both with one body. */
static inline double real_at(const Tensor *tensor, int64_t index)
{
    return tensor->dtype == DT_F32 ? ((float *)tensor->data)[index]
                                   : ((double *)tensor->data)[index];
}

static inline void set_real(const Tensor *tensor, int64_t index, double value)
{
    if (tensor->dtype == DT_F32)
        ((float *)tensor->data)[index] = (float)value;
    else
        ((double *)tensor->data)[index] = value;
}

static inline void add_real(const Tensor *tensor, int64_t index, double value)
{
    set_real(tensor, index, real_at(tensor, index) + value);
}

/* The one of float32, float64, int64 and uint64 that holds every value of a numeric type. */
static inline DType wide_type(DType dtype)
{
    if (dtype == DT_F64 || dtype == DT_U64)
        return dtype;
    return dtype_in(dtype, FLOAT_TYPES | MINIFLOAT_TYPES) ? DT_F32 : DT_I64;
}

/* A NULL element stands for zero bytes. */
void fill_elements(void *to, const void *element, size_t size, int64_t count);
void clear_tensor(const Tensor *tensor);

/* to[i * to_pitch] += from[i], in float32 or float64. */
void add_elements(DType dtype, void *to, int64_t to_pitch, const void *from, int64_t count);
