/* The safetensors format: a length, a JSON header, and the tensors' bytes. What these make is in
 * the ambient arena, and they raise. */
#pragma once

#include "ir/support/containers.h"
#include "ir/value/tensor.h"

enum { MOST_SAFETENSORS_HEADER = 8 << 20 };

typedef struct {
    /* The datatype is undefined unless it is a float. The data is in the file, and not aligned. */
    VEC(NamedTensor) tensors;
    Dict metadata; /* of strings */
} Safetensors;

Safetensors safetensors_parse(String file);

/* As float32. The first has NULL data if the file has none of that name. */
Tensor safetensors_floats(Arena *arena, const Safetensors *file, const char *name);
Tensor safetensors_as_floats(Arena *arena, const NamedTensor *stored);

/* Of float32 tensors. `metadata` has keys and values in turn. */
String safetensors_write(const NamedTensor *tensors, int count, Names metadata);
