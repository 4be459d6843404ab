/* What the operators of ai.onnx.ml and their import rules share. */
#pragma once

#include "ir/graph/op.h"

#define FEATURE_TYPES (FLOAT_TYPES | INDEX_TYPES)
#define MAP_KEY_TYPES (DT_SET(DT_STRING) | DT_SET(DT_I64))
#define MAP_VALUE_TYPES (NUMBER_TYPES | DT_SET(DT_STRING))

/* The two lists from which a node takes its labels, or its keys. */
#define LABEL_SPECS(ints_name, strings_name) \
    {ints_name, ATTR_INTS},                  \
    {                                        \
        strings_name, ATTR_STRINGS           \
    }

/* A list attribute as a vector over the same memory. Its dtype is undefined if it is absent or
 * empty. A tensor attribute is flattened. */
Tensor attr_vector(const Attrs *attrs, const char *name);

/* The one of the NULL-terminated attributes that is present. Raises on none, or on several. */
Tensor attr_one_vector(const Attrs *attrs, const char *const *names);
#define ATTR_ONE_VECTOR(attrs, ...) attr_one_vector(attrs, (const char *const[]){__VA_ARGS__, NULL})

/* How many rows the first argument has, which must be [rows, features]. */
int64_t infer_rows(const Infer *call);
/* Raises unless it has `count` features, or could have. */
void infer_require_features(const Infer *call, int64_t count);
