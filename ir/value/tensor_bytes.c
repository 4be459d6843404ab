#include "ir/value/tensor_bytes.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are copied as they are");

static Tensor strings_from_bytes(Arena *arena, const Shape *shape, String bytes, const char *what)
{
    int64_t count = shape_count(shape);
    uint32_t length;
    require((size_t)count <= bytes.length / sizeof length,
            "%s: %zu bytes cannot hold the %" PRId64 " strings of shape %s", what, bytes.length,
            count, SHAPE_TEXT(shape));
    Tensor tensor = tensor_new(arena, DT_STRING, shape);
    size_t at = 0;
    for (int64_t i = 0; i < count; i++) {
        require(bytes.length - at >= sizeof length, "%s: the bytes end before string %" PRId64,
                what, i);
        memcpy(&length, bytes.bytes + at, sizeof length);
        at += sizeof length;
        require(length <= bytes.length - at,
                "%s: string %" PRId64 " claims %" PRIu32 " bytes, but only %zu are left", what, i,
                length, bytes.length - at);
        ((String *)tensor.data)[i] = (String){bytes.bytes + at, length};
        at += length;
    }
    require(at == bytes.length, "%s: %zu bytes are left over after the strings of shape %s", what,
            bytes.length - at, SHAPE_TEXT(shape));
    return tensor;
}

static bool is_narrow(DType dtype)
{
    return dtype_in(dtype, MINIINT_TYPES | DT_SET(DT_F4E2M1));
}

/* On the wire only the low bits of a narrow element count; in memory a signed one is extended. */
static void normalize_bytes(Tensor *tensor)
{
    uint8_t *bytes = tensor->data;
    unsigned range = 1U << dtype_bits(tensor->dtype);
    unsigned sign = tensor->dtype == DT_I4 || tensor->dtype == DT_I2 ? range / 2 : 0;
    for (int64_t i = 0, count = tensor_count(tensor); i < count; i++)
        bytes[i] = tensor->dtype == DT_BOOL ? bytes[i] != 0
                                            : (uint8_t)(((bytes[i] & (range - 1)) ^ sign) - sign);
}

Tensor tensor_from_bytes(Arena *arena, DType dtype, const Shape *shape, String bytes,
                         const char *what)
{
    if (dtype == DT_STRING)
        return strings_from_bytes(arena, shape, bytes, what);
    Tensor tensor = {dtype, *shape, (void *)bytes.bytes};
    require(tensor_bytes(&tensor) == bytes.length,
            "%s: got %zu bytes, but %s of shape %s takes %zu", what, bytes.length,
            dtype_name(dtype), SHAPE_TEXT(shape), tensor_bytes(&tensor));
    bool has_spare_bits = dtype == DT_BOOL || is_narrow(dtype);
    if (has_spare_bits || (uintptr_t)bytes.bytes % dtype_size(dtype) != 0) {
        tensor = tensor_new(arena, dtype, shape);
        memcpy(tensor.data, bytes.bytes, bytes.length);
    }
    if (has_spare_bits)
        normalize_bytes(&tensor);
    return tensor;
}

size_t tensor_wire_size(const Tensor *tensor)
{
    if (tensor->dtype != DT_STRING)
        return tensor_bytes(tensor);
    const String *strings = tensor->data;
    size_t size = 0;
    for (int64_t i = 0, count = tensor_count(tensor); i < count; i++) {
        if (strings[i].length > UINT32_MAX)
            raise_error(ERR_TOO_LARGE, "a string of 4 GiB has no binary form");
        size += sizeof(uint32_t) + strings[i].length;
    }
    return size;
}

char *tensor_write_bytes(char *out, const Tensor *tensor)
{
    int64_t count = tensor_count(tensor);
    if (tensor->dtype == DT_STRING) {
        for (const String *string = tensor->data; count-- > 0; string++) {
            uint32_t length = (uint32_t)string->length;
            out = mempcpy(out, &length, sizeof length);
            out = length ? mempcpy(out, string->bytes, length) : out;
        }
        return out;
    }
    char *end = mempcpy(out, tensor->data, tensor_bytes(tensor));
    if (is_narrow(tensor->dtype))
        for (char mask = (char)((1 << dtype_bits(tensor->dtype)) - 1); out < end; out++)
            *out = (char)(*out & mask);
    return end;
}
