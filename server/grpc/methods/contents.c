#include "server/grpc/methods/contents.h"

#include <inttypes.h>
#include <string.h>

#define BELOW_64(types) ((types) & ~(DT_SET(DT_I64) | DT_SET(DT_U64)))

typedef struct {
    const char *name;
    DType element; /* as the generated struct holds it */
    DTypeSet carries;
    size_t count_at, items_at;
} List;

#define LIST(name, element, carries)                                                 \
    {                                                                                \
#name, element, carries, offsetof(Inference__InferTensorContents, n_##name), \
            offsetof(Inference__InferTensorContents, name)                           \
    }

static const List lists[] = {
    LIST(bool_contents, DT_I32, DT_SET(DT_BOOL)),
    LIST(int_contents, DT_I32, BELOW_64(SIGNED_TYPES) | DT_SET(DT_I4) | DT_SET(DT_I2)),
    LIST(int64_contents, DT_I64, DT_SET(DT_I64)),
    LIST(uint_contents, DT_U32, BELOW_64(UNSIGNED_TYPES) | DT_SET(DT_U4) | DT_SET(DT_U2)),
    LIST(uint64_contents, DT_U64, DT_SET(DT_U64)),
    LIST(fp32_contents, DT_F32, DT_SET(DT_F32)),
    LIST(fp64_contents, DT_F64, DT_SET(DT_F64)),
    LIST(bytes_contents, DT_STRING, DT_SET(DT_STRING)),
};

static size_t count_in(const Inference__InferTensorContents *contents, const List *list)
{
    return contents ? *(const size_t *)((const char *)contents + list->count_at) : 0;
}

size_t contents_count(const Inference__InferTensorContents *contents)
{
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        count += count_in(contents, &lists[i]);
    return count;
}

static const List *list_for(DType dtype, const char *what)
{
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        if (dtype_in(dtype, lists[i].carries))
            return &lists[i];
    raise_error(ERR_INVALID, "%s: %s can be sent only in raw_input_contents", what,
                dtype_name(dtype));
}

static void require_range(const Tensor *wide, DType dtype, const char *what)
{
    bool is_signed = wide->dtype == DT_I32;
    int64_t limit = (int64_t)1 << (dtype_bits(dtype) - is_signed);
    for (int64_t i = 0, count = tensor_count(wide); i < count; i++) {
        int64_t value =
            is_signed ? (int64_t)((int32_t *)wide->data)[i] : (int64_t)((uint32_t *)wide->data)[i];
        require(value >= -limit && value < limit,
                "%s: element %" PRId64 " is %" PRId64 ", which does not fit %s", what, i, value,
                dtype_name(dtype));
    }
}

static Tensor strings_from(Arena *arena, const Shape *shape, const ProtobufCBinaryData *items)
{
    Tensor tensor = tensor_new(arena, DT_STRING, shape);
    for (int64_t i = 0, count = shape_count(shape); i < count; i++)
        ((String *)tensor.data)[i] =
            (String){items[i].len ? (const char *)items[i].data : "", items[i].len};
    return tensor;
}

Tensor tensor_from_contents(Arena *arena, DType dtype, const Shape *shape,
                            const Inference__InferTensorContents *contents, const char *what)
{
    if (shape_count(shape) == 0 && contents_count(contents) == 0)
        return tensor_new(arena, dtype, shape);
    const List *list = list_for(dtype, what);
    size_t count = count_in(contents, list);
    require(count == contents_count(contents), "%s: the elements of %s belong in %s", what,
            dtype_name(dtype), list->name);
    require(count == (size_t)shape_count(shape),
            "%s: got %zu elements in %s, but the shape %s takes %" PRId64, what, count, list->name,
            SHAPE_TEXT(shape), shape_count(shape));
    Tensor sent = {list->element, *shape};
    memcpy(&sent.data, (const char *)contents + list->items_at, sizeof sent.data);
    if (dtype == DT_STRING)
        return strings_from(arena, shape, sent.data);
    if (dtype != sent.dtype && dtype != DT_BOOL)
        require_range(&sent, dtype, what);
    return tensor_as(arena, &sent, dtype);
}
