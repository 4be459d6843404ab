/* Tensors as bytes: little-endian elements, or each string after its 32-bit length. */
#pragma once

#include "ir/value/tensor.h"

/* The result may point into `bytes`. Raises unless they are exactly one tensor of that type. */
Tensor tensor_from_bytes(Arena *arena, DType dtype, const Shape *shape, String bytes,
                         const char *what);

size_t tensor_wire_size(const Tensor *tensor);
char *tensor_write_bytes(char *out, const Tensor *tensor); /* returns the end */

/* Takes both alphabets, with or without padding and line breaks. Raises. */
String base64_decode(Arena *arena, String text, const char *what);
char *base64_write(char *out, String bytes); /* returns the end */

static inline size_t base64_size(size_t length)
{
    return (length + 2) / 3 * 4;
}
