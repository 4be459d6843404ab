/* Joining and cutting along an axis, for tensors and for sequences of them. */
#pragma once

#include "ir/value/tensor.h"

/* The shape of `a` followed by `b`. Both ranks are known. Raises if they do not fit. */
Shape concat_shape(const Shape *a, const Shape *b, int axis);

/* Only the shape of `whole` is read, and the parts' sizes. */
void concat_parts(const Tensor *whole, const Tensor *const *parts, int64_t count, int axis);
void split_into_parts(const Tensor *whole, const Tensor *parts, int64_t count, int axis);

/* Raises unless the sizes are not negative and add up to `length`, which may be unknown. */
void check_split_sizes(const Tensor *sizes, int64_t length);
