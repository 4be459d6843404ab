/* For operators that pick slices along an axis by their own rule. */
#pragma once

#include "ir/graph/op.h"

/* The `axis` attribute. Without one, `shape` is flattened and the axis is 0. */
int axis_or_flatten(const Attrs *attrs, Shape *shape);

/* Makes the first result of an OP_DYNAMIC operator. */
void eval_take_slices(const Eval *call, const Tensor *data, int axis, const int64_t *indices,
                      int64_t count);
