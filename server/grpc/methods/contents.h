/* Tensors that are sent as typed lists. */
#pragma once

#include "grpc_service.pb-c.h"
#include "ir/value/tensor.h"

/* `contents` may be NULL in both. */

size_t contents_count(const Inference__InferTensorContents *contents);

/* The result may point into `contents`. Raises unless that is exactly one tensor of the type. */
Tensor tensor_from_contents(Arena *arena, DType dtype, const Shape *shape,
                            const Inference__InferTensorContents *contents, const char *what);
