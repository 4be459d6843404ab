/* Tensors as bytes: little-endian elements, or each string after its 32-bit length. */
#pragma once

#include "ir/value/tensor.h"

/* The result may point into `bytes`. Raises unless they are exactly one tensor of that type. */
Tensor tensor_from_bytes(Arena *arena, DType dtype, const Shape *shape, String bytes,
                         const char *what);

size_t tensor_wire_size(const Tensor *tensor);
char *tensor_write_bytes(char *out, const Tensor *tensor); /* returns the end */
