#include "ir/value/dtype.h"

#include <string.h>

static const struct {
    const char *name;
    int bits;
} dtypes[DT_COUNT] = {
    [DT_F32] = {"FP32", 32},
    [DT_U8] = {"UINT8", 8},
    [DT_I8] = {"INT8", 8},
    [DT_U16] = {"UINT16", 16},
    [DT_I16] = {"INT16", 16},
    [DT_I32] = {"INT32", 32},
    [DT_I64] = {"INT64", 64},
    [DT_STRING] = {"BYTES", 8 * sizeof(String)},
    [DT_BOOL] = {"BOOL", 8},
    [DT_F16] = {"FP16", 16},
    [DT_F64] = {"FP64", 64},
    [DT_U32] = {"UINT32", 32},
    [DT_U64] = {"UINT64", 64},
    [DT_BF16] = {"BF16", 16},
    [DT_F8E4M3FN] = {"FP8E4M3FN", 8},
    [DT_F8E4M3FNUZ] = {"FP8E4M3FNUZ", 8},
    [DT_F8E5M2] = {"FP8E5M2", 8},
    [DT_F8E5M2FNUZ] = {"FP8E5M2FNUZ", 8},
    [DT_U4] = {"UINT4", 4},
    [DT_I4] = {"INT4", 4},
    [DT_F4E2M1] = {"FP4E2M1", 4},
    [DT_F8E8M0] = {"FP8E8M0", 8},
    [DT_U2] = {"UINT2", 2},
    [DT_I2] = {"INT2", 2},
    [DT_SEQUENCE] = {"SEQUENCE", 8 * sizeof(void *)},
    [DT_OPTIONAL] = {"OPTIONAL", 8 * sizeof(void *)},
    [DT_MAP] = {"MAP", 8 * sizeof(void *)},
    [DT_TUPLE] = {"TUPLE", 0},
    [DT_FUNCTION] = {"FUNCTION", 0},
};

int dtype_bits(DType dtype)
{
    return dtypes[dtype].bits;
}

size_t dtype_size(DType dtype)
{
    return (size_t)(dtypes[dtype].bits + 7) / 8;
}

const char *dtype_name(DType dtype)
{
    return (unsigned)dtype < DT_COUNT && dtypes[dtype].name ? dtypes[dtype].name : "UNDEFINED";
}

DType dtype_from_name(const char *name)
{
    for (int dtype = 0; dtype < DT_COUNT; dtype++)
        if (dtype_in(dtype, TENSOR_TYPES) && strcmp(dtypes[dtype].name, name) == 0)
            return (DType)dtype;
    return DT_UNDEFINED;
}

bool string_equal(String a, String b)
{
    return a.length == b.length && (a.length == 0 || memcmp(a.bytes, b.bytes, a.length) == 0);
}
