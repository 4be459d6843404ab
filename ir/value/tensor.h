/* A value: dense, row-major, and not the owner of its data. */
#pragma once

#include "ir/support/arena.h"
#include "ir/value/convert.h"
#include "ir/value/dtype.h"
#include "ir/value/shape.h"

typedef struct Tensor {
    DType dtype;
    Shape shape; /* static, and within MAX_ELEMENTS */
    void *data;  /* aligned to its element; never NULL, even when empty */
    /* Not 0 for a sequence that can grow in place: `data` then lives as long as the items do, and
     * has this many places. Those that no sequence has taken yet are NULL. */
    int64_t capacity;
} Tensor;

typedef struct {
    const char *name;
    Tensor tensor;
} NamedTensor;

static inline int64_t tensor_count(const Tensor *tensor)
{
    return shape_count(&tensor->shape);
}

static inline size_t tensor_bytes(const Tensor *tensor)
{
    return (size_t)tensor_count(tensor) * dtype_size(tensor->dtype);
}

/* The elements of a sequence or an optional. */
static inline const Tensor **tensor_items(const Tensor *container)
{
    return container->data;
}

/* These raise if the shape is too large or memory runs out. */
Tensor tensor_new(Arena *arena, DType dtype, const Shape *shape); /* not cleared */
Tensor tensor_zeros(Arena *arena, DType dtype, const Shape *shape);
Tensor tensor_copy(Arena *arena, const Tensor *tensor);  /* shares strings' bytes and items */
Tensor tensor_clone(Arena *arena, const Tensor *tensor); /* shares nothing */
size_t tensor_clone_bytes(const Tensor *tensor);         /* about what that takes */
Tensor tensor_as(Arena *arena, const Tensor *tensor, DType dtype); /* itself if of that type */
void tensor_convert(ConvertMode mode, const Tensor *to, const Tensor *from);

/* One element of a numeric or bool tensor, converted. */
int64_t tensor_int(const Tensor *tensor, int64_t index);
double tensor_double(const Tensor *tensor, int64_t index);

bool tensor_equal(const Tensor *a, const Tensor *b); /* bit for bit */

static inline void *element_at(const Tensor *tensor, int64_t index)
{
    return (char *)tensor->data + (size_t)index * dtype_size(tensor->dtype);
}
