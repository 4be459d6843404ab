/* Tensors in a file, dense or sparse, inline or external. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ir/onnx/files.h"
#include "ir/onnx/importer.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are little-endian");

enum { EXTERNAL_LOCATION = 1 };

/* A few bytes of file must not be able to claim any amount of memory. */
static const size_t largest_dense_form = (size_t)1 << 30;

static Shape shape_from(const int64_t *dims, size_t rank)
{
    Shape shape = SCALAR_SHAPE;
    for (size_t i = 0; i < rank; i++) {
        require(dims[i] >= 0, "has a negative dimension, %" PRId64, dims[i]);
        shape_append(&shape, dims[i]);
    }
    require(shape_fits(&shape), "has shape %s, which is too large", SHAPE_TEXT(&shape));
    return shape;
}

static Weight *allocate(Importer *importer, Tensor *tensor)
{
    void *data;
    Weight *weight = weight_new(importer->b.weights, tensor->dtype, &tensor->shape, &data);
    tensor->data = data;
    return weight;
}

static size_t stored_bytes(const Tensor *tensor)
{
    return ((size_t)tensor_count(tensor) * (size_t)dtype_bits(tensor->dtype) + 7) / 8;
}

static void require_size(const Tensor *tensor, size_t given, size_t expected, const char *unit)
{
    require(given == expected, "has %zu %s, expected %zu for %s %s", given, unit, expected,
            dtype_name(tensor->dtype), SHAPE_TEXT(&tensor->shape));
}

/* Turns the bytes of a file, at the start of the tensor's data, into our form in place. */
static void expand_stored(const Tensor *tensor)
{
    uint8_t *bytes = tensor->data;
    int bits = dtype_bits(tensor->dtype);
    int64_t count = tensor_count(tensor);
    for (int64_t i = 0; tensor->dtype == DT_BOOL && i < count; i++)
        bytes[i] = bytes[i] != 0;
    int sign = tensor->dtype == DT_I4 || tensor->dtype == DT_I2 ? 1 << (bits - 1) : 0;
    for (int64_t i = count - 1; bits < 8 && i >= 0; i--) {
        int code = bytes[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
        bytes[i] = (uint8_t)((code ^ sign) - sign);
    }
}

static size_t parse_size(const char *key, const char *text)
{
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    require(end != text && !*end && !errno && value >= 0,
            "its external %s, '%.100s', is not a size", key, text);
    return (size_t)value;
}

static Weight *read_external(Importer *importer, const Onnx__Tensor *proto, Tensor *tensor)
{
    const char *location = NULL;
    size_t offset = 0, length = stored_bytes(tensor);
    for (size_t i = 0; i < proto->n_external_data; i++) {
        const char *key = or_empty(proto->external_data[i]->key);
        const char *value = or_empty(proto->external_data[i]->value);
        if (strcmp(key, "location") == 0)
            location = value;
        else if (strcmp(key, "offset") == 0)
            offset = parse_size(key, value);
        else if (strcmp(key, "length") == 0 && parse_size(key, value) != 0) /* 0 is "not given" */
            require_size(tensor, parse_size(key, value), length, "bytes of external data");
    }
    require(location, "is external but has no location");
    Arena *while_open = arena_child(importer->temp);
    const File *file = file_open_beside(while_open, importer->path, location);
    require(offset <= file->size && length <= file->size - offset,
            "external data '%s' is truncated: it has %zu bytes, but %zu are needed at offset %zu",
            location, file->size, length, offset);
    Weight *weight = allocate(importer, tensor);
    file_read(file, offset, tensor->data, length);
    arena_free(while_open);
    return weight;
}

static Weight *read_raw(Importer *importer, const ProtobufCBinaryData *raw, Tensor *tensor)
{
    require_size(tensor, raw->len, stored_bytes(tensor), "bytes");
    if (raw->len == tensor_bytes(tensor) && wire_take_block(importer->wire, raw)) {
        tensor->data = raw->data;
        return weight_adopt(importer->b.weights, tensor->dtype, &tensor->shape, raw->data);
    }
    Weight *weight = allocate(importer, tensor);
    if (raw->len)
        memcpy(tensor->data, raw->data, raw->len);
    return weight;
}

static Weight *read_strings(Importer *importer, const Onnx__Tensor *proto, Tensor *tensor)
{
    require_size(tensor, proto->n_string_data, (size_t)tensor_count(tensor), "strings");
    Weight *weight = allocate(importer, tensor);
    for (size_t i = 0; i < proto->n_string_data; i++) {
        const ProtobufCBinaryData *text = &proto->string_data[i];
        ((String *)tensor->data)[i] = (String){
            arena_string(importer->b.arena, (const char *)text->data, text->len), text->len};
    }
    return weight;
}

/* Each type has its list, and narrower types keep their bits in the low end of each entry. */
static Weight *read_list(Importer *importer, const Onnx__Tensor *proto, Tensor *tensor)
{
    const void *entries = proto->int32_data;
    size_t count = proto->n_int32_data, entry_size = sizeof(int32_t);
#define TAKE_LIST(field) \
    (entries = proto->field, count = proto->n_##field, entry_size = sizeof *proto->field)
    if (tensor->dtype == DT_F32)
        TAKE_LIST(float_data);
    else if (tensor->dtype == DT_F64)
        TAKE_LIST(double_data);
    else if (tensor->dtype == DT_I64)
        TAKE_LIST(int64_data);
    else if (tensor->dtype == DT_U32 || tensor->dtype == DT_U64)
        TAKE_LIST(uint64_data);
#undef TAKE_LIST
    size_t size = dtype_size(tensor->dtype);
    require_size(tensor, count, stored_bytes(tensor) / size, "values");
    Weight *weight = allocate(importer, tensor);
    if (count && size == entry_size)
        memcpy(tensor->data, entries, count * size);
    for (size_t i = 0; size != entry_size && i < count; i++)
        memcpy((char *)tensor->data + i * size, (const char *)entries + i * entry_size, size);
    return weight;
}

Expr *import_constant(Importer *importer, const Onnx__Tensor *proto)
{
    /* A function's tensor is met once a call, and its bytes can be taken only once. */
    Expr *constant = map_get(&importer->constants, proto);
    if (constant)
        return constant;
    if (!dtype_in(proto->data_type, TENSOR_TYPES))
        raise_error(ERR_UNSUPPORTED, "has ONNX element type %d, which is not supported",
                    proto->data_type);
    Tensor tensor = {(DType)proto->data_type, shape_from(proto->dims, proto->n_dims)};
    Weight *weight;
    if (tensor.dtype == DT_STRING)
        weight = read_strings(importer, proto, &tensor);
    else if (proto->data_location == EXTERNAL_LOCATION)
        weight = read_external(importer, proto, &tensor);
    else if (proto->raw_data.len)
        weight = read_raw(importer, &proto->raw_data, &tensor);
    else
        weight = read_list(importer, proto, &tensor);
    expand_stored(&tensor);
    constant = ir_weight(&importer->b, weight, tensor.dtype, &tensor.shape);
    map_put(importer->temp, &importer->constants, proto, constant);
    return constant;
}

/* Indices are flat, or a row of coordinates for each value. */
static int64_t sparse_place(const Tensor *indices, int64_t entry, const Shape *shape)
{
    Shape space = indices->shape.rank == 1 ? SHAPE(shape_count(shape)) : *shape;
    int64_t place = 0;
    for (int axis = 0; axis < space.rank; axis++) {
        int64_t index = tensor_int(indices, entry * space.rank + axis);
        require(index >= 0 && index < space.dims[axis],
                "sparse index %" PRId64 " is outside shape %s", index, SHAPE_TEXT(shape));
        place = place * space.dims[axis] + index;
    }
    return place;
}

Expr *import_sparse_constant(Importer *importer, const Onnx__SparseTensor *proto)
{
    require(proto->values && proto->indices, "a sparse tensor needs values and indices");
    const Tensor *values =
        weight_hold(import_constant(importer, proto->values)->weight, importer->temp);
    const Tensor *indices =
        weight_hold(import_constant(importer, proto->indices)->weight, importer->temp);
    Tensor dense = {values->dtype, shape_from(proto->dims, proto->n_dims)};
    int64_t count = tensor_count(values);
    require(dtype_in(indices->dtype, INTEGER_TYPES) &&
                (shape_equal(&indices->shape, &SHAPE(count)) ||
                 shape_equal(&indices->shape, &SHAPE(count, dense.shape.rank))),
            "sparse indices are %s %s, expected integers for %" PRId64 " values",
            dtype_name(indices->dtype), SHAPE_TEXT(&indices->shape), count);
    importer->densified_bytes += tensor_bytes(&dense);
    if (importer->densified_bytes > largest_dense_form)
        raise_error(ERR_TOO_LARGE, "sparse tensors come to more than the limit of %zu bytes",
                    largest_dense_form);

    Weight *weight = allocate(importer, &dense);
    memset(dense.data, 0, tensor_bytes(&dense));
    size_t size = dtype_size(dense.dtype);
    for (int64_t i = 0; i < count; i++)
        memcpy((char *)dense.data + (size_t)sparse_place(indices, i, &dense.shape) * size,
               (const char *)values->data + (size_t)i * size, size);
    return ir_weight(&importer->b, weight, dense.dtype, &dense.shape);
}
