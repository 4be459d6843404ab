#include "ir/value/tensor.h"

#include <string.h>

#include "ir/support/stop.h"
#include "ir/value/convert.h"

Tensor tensor_new(Arena *arena, DType dtype, const Shape *shape)
{
    require(shape_is_static(shape), "shape %s has a negative dimension", SHAPE_TEXT(shape));
    if (!shape_fits(shape))
        raise_error(ERR_TOO_LARGE, "shape %s is too large", SHAPE_TEXT(shape));
    return (Tensor){dtype, *shape,
                    arena_buffer(arena, (size_t)shape_count(shape), dtype_size(dtype))};
}

Tensor tensor_zeros(Arena *arena, DType dtype, const Shape *shape)
{
    Tensor tensor = tensor_new(arena, dtype, shape);
    bulk_clear(tensor.data, tensor_bytes(&tensor));
    return tensor;
}

static Tensor copy_elements(Arena *arena, const Tensor *tensor)
{
    Tensor copy = tensor_new(arena, tensor->dtype, &tensor->shape);
    bulk_copy(copy.data, tensor->data, tensor_bytes(tensor));
    return copy;
}

Tensor tensor_copy(Arena *arena, const Tensor *tensor)
{
    return tensor->capacity ? *tensor : copy_elements(arena, tensor);
}

Tensor tensor_clone(Arena *arena, const Tensor *tensor)
{
    Tensor clone = copy_elements(arena, tensor);
    int64_t count = tensor_count(tensor);
    if (tensor->dtype == DT_STRING) {
        String *strings = clone.data;
        for (int64_t i = 0; i < count; i++) {
            stop_check(1 + (int64_t)strings[i].length);
            strings[i].bytes = arena_string(arena, strings[i].bytes, strings[i].length);
        }
    } else if (dtype_in(tensor->dtype, CONTAINER_TYPES)) {
        for (int64_t i = 0; i < count; i++) {
            stop_check((int64_t)(sizeof(Tensor) + tensor_bytes(tensor_items(tensor)[i])));
            Tensor item = tensor_clone(arena, tensor_items(tensor)[i]);
            tensor_items(&clone)[i] = arena_copy(arena, &item, 1, sizeof item);
        }
    }
    return clone;
}

size_t tensor_clone_bytes(const Tensor *tensor)
{
    size_t bytes = tensor_bytes(tensor);
    if (!dtype_in(tensor->dtype, CONTAINER_TYPES | DT_SET(DT_STRING)))
        return bytes;
    for (int64_t i = 0, count = tensor_count(tensor); i < count; i++) {
        stop_check(1);
        bytes += tensor->dtype == DT_STRING ? ((const String *)tensor->data)[i].length + 1
                                            : sizeof(Tensor) + TENSOR_ALIGNMENT +
                                                  tensor_clone_bytes(tensor_items(tensor)[i]);
    }
    return bytes;
}

static void require_numeric(DType dtype)
{
    require(dtype_in(dtype, TENSOR_TYPES & ~DT_SET(DT_STRING)), "expected numbers, got %s",
            dtype_name(dtype));
}

void tensor_convert(ConvertMode mode, const Tensor *to, const Tensor *from)
{
    EACH_STRETCH(begin, end, (size_t)tensor_count(from))
        convert_elements_in(mode, to->dtype, (char *)to->data + begin * dtype_size(to->dtype),
                            from->dtype, (const char *)from->data + begin * dtype_size(from->dtype),
                            (int64_t)(end - begin));
    stop_check_found();
}

Tensor tensor_as(Arena *arena, const Tensor *tensor, DType dtype)
{
    if (tensor->dtype == dtype)
        return *tensor;
    require_numeric(tensor->dtype);
    require_numeric(dtype);
    Tensor converted = tensor_new(arena, dtype, &tensor->shape);
    tensor_convert(CONVERT_DEFAULT, &converted, tensor);
    return converted;
}

static void read_element(const Tensor *tensor, int64_t index, DType dtype, void *element)
{
    require_numeric(tensor->dtype);
    convert_elements(dtype, element, tensor->dtype,
                     (const char *)tensor->data + (size_t)index * dtype_size(tensor->dtype), 1);
}

int64_t tensor_int(const Tensor *tensor, int64_t index)
{
    if (tensor->dtype == DT_I64)
        return ((const int64_t *)tensor->data)[index];
    if (tensor->dtype == DT_I32)
        return ((const int32_t *)tensor->data)[index];
    int64_t element;
    read_element(tensor, index, DT_I64, &element);
    return element;
}

double tensor_double(const Tensor *tensor, int64_t index)
{
    if (tensor->dtype == DT_F32)
        return ((const float *)tensor->data)[index];
    double element;
    read_element(tensor, index, DT_F64, &element);
    return element;
}

bool tensor_equal(const Tensor *a, const Tensor *b)
{
    if (a->dtype != b->dtype || !shape_equal(&a->shape, &b->shape))
        return false;
    if (!dtype_in(a->dtype, CONTAINER_TYPES | DT_SET(DT_STRING)))
        return memcmp(a->data, b->data, tensor_bytes(a)) == 0;
    for (int64_t i = 0, count = tensor_count(a); i < count; i++) {
        bool equal = a->dtype == DT_STRING
                         ? string_equal(((const String *)a->data)[i], ((const String *)b->data)[i])
                         : tensor_equal(tensor_items(a)[i], tensor_items(b)[i]);
        if (!equal)
            return false;
    }
    return true;
}
