/* Reading and checking the arguments of an operator that hold axes, sizes or shapes. */
#pragma once

#include <inttypes.h>

#include "ir/graph/emit.h"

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
