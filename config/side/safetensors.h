/* Reads a safetensors file: a length, a JSON header, and the tensors' bytes. These raise. */
#pragma once

#include "config/json/json.h"
#include "ir/value/tensor.h"

typedef struct {
    const char *path;
    const json_t *header;
    String data;
} Safetensors;

Safetensors safetensors_open(const char *path); /* in the ambient arena */

/* As float32, or with NULL data if the file has none of that name. */
Tensor safetensors_floats(Arena *arena, const Safetensors *file, const char *name);
