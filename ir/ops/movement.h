/* What the operators that move elements without computing on them have in common. */
#pragma once

#include <inttypes.h>
#include <string.h>

#include "ir/emit.h"

#define INT64_ONLY DT_SET(DT_I64)

/* A short list of axes, sizes or bounds. */
typedef struct {
    int count;
    int64_t items[2 * MAX_RANK];
} IntList;

/* Both raise if the list is too long to be about one tensor. NULL gives an empty list. */
IntList int_list(const Tensor *tensor, const char *name);
IntList int_list_attr(const Attrs *attrs, const char *name);

/* Counts the axes from the front, refuses repeats, and returns a bit for each. */
unsigned resolve_axes(IntList *axes, int rank);
IntList first_axes(int count); /* 0, 1, ... */

/* The length of an argument that must be a vector (or a scalar), which may be unknown. */
int64_t infer_list_length(const Infer *call, int arg);
/* The shape that an argument spells out, as far as it is known. */
Shape infer_listed_shape(const Infer *call, int arg);
void infer_require_single(const Infer *call, int arg); /* one element, unless it is omitted */
void infer_require_min_rank(const Infer *call, int arg, int rank);
/* An argument's shape, which must be of that rank, with unknown sizes if its rank is unknown. */
Shape infer_shape_of_rank(const Infer *call, int arg, int rank);
/* Raises unless the argument, if given, could have that shape. */
void infer_require_shape(const Infer *call, int arg, Shape expected);
/* Sets the first result's value, in the type and shape that it already has. */
void infer_set_ints(const Infer *call, const int64_t *numbers);
/* Whether each given argument in the operator's shape_args has a known value. */
bool infer_shape_args_known(const Infer *call);

static inline const Tensor *value_of(const Type *type)
{
    return type ? type->value : NULL;
}

/* Nothing but the rank, if that is known. */
static inline Shape shape_like_rank(const Shape *shape)
{
    return shape->rank == UNKNOWN_RANK ? UNKNOWN_SHAPE : shape_of_rank(shape->rank);
}

/* A dense tensor seen as [outer, length, inner] around one axis. */
typedef struct {
    int64_t outer, length, inner;
} AxisSplit;

AxisSplit split_at_axis(const Shape *shape, int axis);

/* Steps `index` to the next position in row-major order. False once it has wrapped around. */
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
    const char *source = (const char *)from + (size_t)from_index * size;
    if (size == 4)
        memcpy(target, source, 4);
    else if (size == 8)
        memcpy(target, source, 8);
    else if (size == 1)
        *target = *source;
    else
        memcpy(target, source, size);
}

static inline void *element_at(const Tensor *tensor, int64_t index)
{
    return (char *)tensor->data + (size_t)index * dtype_size(tensor->dtype);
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

/* to[i * to_step] += from[i], in float32 or float64. */
void add_elements(DType dtype, void *to, int64_t to_step, const void *from, int64_t count);

/* Attributes for an internal operator that is told its result's shape, and its type rule. */
const Attrs *with_result_shape(Builder *b, const Attrs *base, const Shape *shape);
#define RESULT_SHAPE_ATTR               \
    {                                   \
        "result_shape", ATTR_INTS, true \
    }
void infer_told_shape(const Infer *call);
/* For an internal operator whose results are the gradients of its first arguments. */
void infer_like_leading_args(const Infer *call);

/* The operator of a gradient rule again, on `first` and then the other arguments below `count`. */
Expr *reapply(const Backward *call, Expr *first, int count);

/* The positions 1, 2, ... of a tensor's elements, in its shape. */
Expr *ir_positions(Builder *b, const Shape *shape);
/* Sums each element of dy into the place that `positions` gives for it; 0 means nowhere. */
Expr *ir_sum_by_position(Builder *b, Expr *dy, Expr *positions, const Shape *shape);

/* The gradient of any operator whose result is copies of its first argument's elements, and zeros:
 * running it on their positions tells where each came from. */
void vjp_by_position(const Backward *call);
