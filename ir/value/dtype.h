/* Element types. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ir/support/string.h"

/* Numbered as ONNX numbers them, so attributes such as Cast's `to` hold a DType. In memory, types
 * narrower than a byte take one byte an element (signed ones sign-extended), and a bool is 0 or 1.
 */
typedef enum {
    DT_UNDEFINED = 0,
    DT_F32 = 1,
    DT_U8 = 2,
    DT_I8 = 3,
    DT_U16 = 4,
    DT_I16 = 5,
    DT_I32 = 6,
    DT_I64 = 7,
    DT_STRING = 8, /* elements are String */
    DT_BOOL = 9,
    DT_F16 = 10,
    DT_F64 = 11,
    DT_U32 = 12,
    DT_U64 = 13,
    DT_BF16 = 16,
    DT_F8E4M3FN = 17,
    DT_F8E4M3FNUZ = 18,
    DT_F8E5M2 = 19,
    DT_F8E5M2FNUZ = 20,
    DT_U4 = 21,
    DT_I4 = 22,
    DT_F4E2M1 = 23,
    DT_F8E8M0 = 24,
    DT_U2 = 25,
    DT_I2 = 26,
    /* A sequence is a vector of `const Tensor *`; an optional is one of length 0 or 1. */
    DT_SEQUENCE = 27,
    DT_OPTIONAL = 28,
    DT_MAP = 29, /* a pair of them: a vector of distinct keys, and one of their values */
    /* Only expressions have these two. */
    DT_TUPLE = 30,
    DT_FUNCTION = 31,
    DT_COUNT
} DType;

bool string_equal(String a, String b);

typedef uint64_t DTypeSet;
#define DT_SET(dtype) ((DTypeSet)1 << (dtype))
#define HALF_TYPES (DT_SET(DT_F16) | DT_SET(DT_BF16))
#define FLOAT_TYPES (DT_SET(DT_F32) | DT_SET(DT_F64) | HALF_TYPES)
#define SIGNED_TYPES (DT_SET(DT_I8) | DT_SET(DT_I16) | DT_SET(DT_I32) | DT_SET(DT_I64))
#define UNSIGNED_TYPES (DT_SET(DT_U8) | DT_SET(DT_U16) | DT_SET(DT_U32) | DT_SET(DT_U64))
#define INTEGER_TYPES (SIGNED_TYPES | UNSIGNED_TYPES)
#define INDEX_TYPES (DT_SET(DT_I32) | DT_SET(DT_I64))
#define NUMBER_TYPES (FLOAT_TYPES | INTEGER_TYPES)
#define MINIFLOAT_TYPES                                                                        \
    (DT_SET(DT_F8E4M3FN) | DT_SET(DT_F8E4M3FNUZ) | DT_SET(DT_F8E5M2) | DT_SET(DT_F8E5M2FNUZ) | \
     DT_SET(DT_F8E8M0) | DT_SET(DT_F4E2M1))
#define MINIINT_TYPES (DT_SET(DT_U4) | DT_SET(DT_I4) | DT_SET(DT_U2) | DT_SET(DT_I2))
#define TENSOR_TYPES \
    (NUMBER_TYPES | MINIFLOAT_TYPES | MINIINT_TYPES | DT_SET(DT_BOOL) | DT_SET(DT_STRING))
#define CONTAINER_TYPES (DT_SET(DT_SEQUENCE) | DT_SET(DT_OPTIONAL) | DT_SET(DT_MAP))
#define VALUE_TYPES (TENSOR_TYPES | CONTAINER_TYPES)

/* Takes any number, so that it can check one that a file gave. */
static inline bool dtype_in(int64_t dtype, DTypeSet set)
{
    return dtype >= 0 && dtype < DT_COUNT && (DT_SET(dtype) & set) != 0;
}

size_t dtype_size(DType dtype);          /* bytes in memory */
int dtype_bits(DType dtype);             /* bits in an ONNX file */
const char *dtype_name(DType dtype);     /* as on the wire: "FP32", "BYTES" */
DType dtype_from_name(const char *name); /* DT_UNDEFINED if no tensor type has it */
