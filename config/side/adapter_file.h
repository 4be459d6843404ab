/* An overlay as a safetensors file. What these make is in the ambient arena, and they raise. */
#pragma once

#include "runtime/model/model.h"

/* The model that such files are for. Set the first two and zero the rest. */
typedef struct {
    Model *model;
    const char *name;
    _Atomic(uint64_t) digest[4]; /* of its weights, from its first use on */
    atomic_bool has_digest;
} AdapterBase;

/* A sealed set, with numbers. */
WeightSet adapter_file_read(AdapterBase *base, String file);
String adapter_file_write(AdapterBase *base, const Overlay *overlay);
