/* The forms that a tensor takes in JSON. */
#include "server/codec/tensor_json.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/support/suggest.h"
#include "ir/support/utf8.h"
#include "ir/value/convert.h"
#include "ir/value/tensor_bytes.h"
#include "server/codec/base64.h"
#include "server/codec/lexing.h"
#include "server/codec/number.h"

Encoding encoding_from_json(const Value *body)
{
    static const char *const names[] = {"data", "strict", "b64"};
    const char *name = field_string(body, "encoding", names[ENCODING_DATA]);
    int found = names_find((Names){names, COUNT_OF(names)}, name);
    require(found >= 0, "encoding: expected 'data', 'strict' or 'b64', got '%s'", name);
    return (Encoding)found;
}

DType dtype_from_text(const char *name, const char *what)
{
    DType dtype = dtype_from_name(name);
    if (dtype != DT_UNDEFINED)
        return dtype;
    Suggestions suggestions = {name};
    for (int other = 0; other < DT_COUNT; other++)
        if (dtype_in(other, TENSOR_TYPES))
            suggestions_offer(&suggestions, dtype_name((DType)other));
    const char *nearest = suggestions_phrase(&suggestions);
    raise_error(ERR_INVALID, "%s: unknown datatype '%s'%s", what, name,
                *nearest ? nearest : "; they have names like FP32, INT64, BOOL and BYTES");
}

DType dtype_from_json(const Value *value, const char *what)
{
    return dtype_from_text(value_string(value, what), what);
}

Ints ints_from_json(const Value *value, const char *what)
{
    Tensor list = tensor_from_data(value, DT_I64, NULL, what);
    require(list.shape.rank == 1, "%s: expected a flat list of whole numbers", what);
    return (Ints){list.data, list.shape.dims[0]};
}

Shape shape_from_ints(Ints dims, bool partial, const char *what)
{
    require(dims.count <= MAX_RANK, "%s: shape has %" PRId64 " dimensions, and the limit is %d",
            what, dims.count, MAX_RANK);
    Shape shape = {(int)dims.count};
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = dims.items[i];
        require(dims.items[i] >= (partial ? UNKNOWN_DIM : 0),
                "%s: shape has the negative dimension %" PRId64, what, dims.items[i]);
    }
    require(shape_fits(&shape), "%s: shape %s is too large", what, SHAPE_TEXT(&shape));
    return shape;
}

Shape shape_from_json(const Value *value, bool partial, const char *what)
{
    char label[256];
    memcpy(mempcpy(label, what, strnlen(what, sizeof label - 8)), ": shape", 8);
    return shape_from_ints(ints_from_json(value, label), partial, what);
}

static Tensor container_from_json(const Value *value, const Type *expected, const char *what)
{
    static const Type unknown = {DT_UNDEFINED, {UNKNOWN_RANK}};
    Arena *arena = json_arena();
    const Type *wanted = expected->field_count > 0 ? expected->fields : &unknown;
    Values items = {value, value->kind != VALUE_NULL};
    if (expected->dtype != DT_OPTIONAL) {
        require(value->kind == VALUE_OBJECT, "%s: expected {\"sequence\": [...]}, got %s", what,
                value_kind(value));
        fields_check(value, "sequence", what);
        items = value_list(field(value, "sequence"), what);
    }
    Tensor container = tensor_new(arena, expected->dtype, &SHAPE(items.count));
    for (int i = 0; i < items.count; i++) {
        const char *item_what =
            expected->dtype == DT_OPTIONAL ? what : arena_printf(arena, "%s, item %d", what, i);
        Tensor item = tensor_from_json(&items.items[i], wanted, item_what);
        tensor_items(&container)[i] = arena_copy(arena, &item, 1, sizeof item);
    }
    return container;
}

/* Only in its plain spelling, so that no two of an object's keys are one number. */
static int64_t integer_key(const char *key, const char *what)
{
    int64_t number = strtoll(key, NULL, 10);
    char plain[INTEGER_TEXT_MAX + 1];
    *write_signed(plain, number) = '\0';
    require(strcmp(plain, key) == 0, "%s: the map's keys are INT64, and '%.100s' is not one", what,
            key);
    return number;
}

/* A map's values are never objects, so {"map": {...}} cannot be one that has the key "map". */
static Tensor map_from_json(const Value *value, const Type *expected, const char *what)
{
    Arena *arena = json_arena();
    require(value->kind == VALUE_OBJECT, "%s: expected {\"map\": {KEY: VALUE, ...}}, got %s", what,
            value_kind(value));
    Values entries = value_members(value, what);
    const Value *inner = field(value, "map");
    if (inner && inner->kind == VALUE_OBJECT && entries.count == 1)
        entries = value_members(inner, what);
    Tensor map = tensor_new(arena, DT_MAP, &SHAPE(2)), *parts = ARENA_NEW(arena, Tensor, 2);
    for (int i = 0; i < 2; i++) {
        parts[i] = tensor_new(arena, expected->fields[i].dtype, &SHAPE(entries.count));
        tensor_items(&map)[i] = &parts[i];
    }
    char *keys = parts[0].data, *values = parts[1].data;
    for (int i = 0; i < entries.count; i++) {
        const char *key = entries.items[i].key;
        const void *read = parts[0].dtype == DT_STRING ? (const void *)&(String){key, strlen(key)}
                                                       : &(int64_t){integer_key(key, what)};
        keys = mempcpy(keys, read, dtype_size(parts[0].dtype));
        Tensor element = tensor_from_data(&entries.items[i], parts[1].dtype, &SCALAR_SHAPE,
                                          arena_printf(arena, "%s, key '%.100s'", what, key));
        values = mempcpy(values, element.data, tensor_bytes(&element));
    }
    return map;
}

Tensor tensor_from_json(const Value *value, const Type *expected, const char *what)
{
    if (expected->dtype == DT_MAP)
        return map_from_json(value, expected, what);
    if (dtype_in(expected->dtype, CONTAINER_TYPES))
        return container_from_json(value, expected, what);
    require(value->kind != VALUE_NULL || expected->shape.rank == 0,
            "%s: expected a tensor, got null", what);
    DType dtype = expected->dtype == DT_UNDEFINED ? DT_F32 : expected->dtype;
    if (value->kind != VALUE_OBJECT)
        return tensor_from_data(value, dtype, NULL, what);

    /* A reply's tensor can be sent back as it is, labels and all. */
    fields_check(value, "datatype? shape? data? b64? labels?", what);
    const Value *data = field(value, "data"), *b64 = field(value, "b64");
    require(!data != !b64, "%s: expected exactly one of 'data' and 'b64'", what);
    if (field(value, "datatype"))
        dtype = dtype_from_json(field(value, "datatype"), what);
    if (data && !field(value, "shape"))
        return tensor_from_data(data, dtype, NULL, what);
    Shape shape = shape_from_json(field_required(value, "shape", what), false, what);
    if (data)
        return tensor_from_data(data, dtype, &shape, what);
    String bytes = base64_decode(json_arena(), value_bytes(b64, what), what);
    return tensor_from_bytes(json_arena(), dtype, &shape, bytes, what);
}

typedef struct {
    Tensor tensor;
    bool strict;
} Elements;

static inline char *write_real(char *out, double value, bool as_double, bool strict)
{
    bool quoted = strict && !isfinite(value);
    *out = '"';
    out += quoted;
    out = as_double ? write_double(out, value) : write_float(out, (float)value);
    *out = '"';
    return out + quoted;
}

static char *write_element(char *out, const Elements *elements, int64_t i)
{
    const Tensor *tensor = &elements->tensor;
    switch (tensor->dtype) {
    case DT_F32:
        return write_real(out, ((const float *)tensor->data)[i], false, elements->strict);
    case DT_U64:
        return write_unsigned(out, ((const uint64_t *)tensor->data)[i]);
    case DT_BOOL:
        return stpcpy(out, ((const uint8_t *)tensor->data)[i] ? "true" : "false");
    case DT_STRING:
        return write_quoted(out, ((const String *)tensor->data)[i].bytes,
                            ((const String *)tensor->data)[i].length);
    default:
        if (dtype_in(tensor->dtype, INTEGER_TYPES | MINIINT_TYPES))
            return write_signed(out, tensor_int(tensor, i));
        return write_real(out, tensor_double(tensor, i), tensor->dtype == DT_F64, elements->strict);
    }
}

static char *write_elements(char *out, const void *context)
{
    const Elements *elements = context;
    int64_t count = tensor_count(&elements->tensor);
    *out++ = '[';
    for (int64_t i = 0; i < count; i++) {
        out = write_element(out, elements, i);
        *out++ = ',';
    }
    out -= count > 0;
    *out++ = ']';
    return out;
}

static size_t elements_limit(const Tensor *tensor, const char *what)
{
    size_t count = (size_t)tensor_count(tensor), total = count + 2;
    if (dtype_in(tensor->dtype, INTEGER_TYPES | MINIINT_TYPES | DT_SET(DT_BOOL)))
        return total + count * (3 * dtype_size(tensor->dtype) + 2);
    if (tensor->dtype != DT_STRING)
        return total + count * (tensor->dtype == DT_F64 ? DOUBLE_TEXT_MAX : FLOAT_TEXT_MAX);
    const String *strings = tensor->data;
    for (size_t i = 0; i < count; i++) {
        require(utf8_valid(strings[i].bytes, strings[i].length),
                "%s: string %zu is not UTF-8, so it needs b64 or the binary form", what, i);
        total += quoted_length(strings[i].bytes, strings[i].length);
    }
    return total;
}

static char *write_b64(char *out, const void *context)
{
    *out++ = '"';
    out = base64_write(out, *(const String *)context);
    *out++ = '"';
    return out;
}

json_t *tensor_data_to_json(const Tensor *tensor, Encoding encoding, const char *what)
{
    Arena *arena = json_arena();
    if (encoding != ENCODING_B64) {
        Elements elements = {*tensor, encoding == ENCODING_STRICT};
        return json_splice(write_elements, arena_copy(arena, &elements, 1, sizeof elements),
                           elements_limit(tensor, what));
    }
    String bytes = {tensor->data, tensor_wire_size(tensor)};
    if (!dtype_in(tensor->dtype, NUMBER_TYPES)) {
        char *converted = arena_buffer(arena, bytes.length + 1, 1);
        tensor_write_bytes(converted, tensor);
        bytes.bytes = converted;
    }
    return json_splice(write_b64, arena_copy(arena, &bytes, 1, sizeof bytes),
                       base64_size(bytes.length) + 2);
}

static char *write_lone_element(char *out, const void *elements)
{
    return write_element(out, elements, 0);
}

static json_t *map_to_json(const Tensor *map, Encoding encoding, const char *what)
{
    Arena *arena = json_arena();
    const Tensor *keys = tensor_items(map)[0], *values = tensor_items(map)[1];
    json_t *entries = json_object();
    for (int64_t i = 0; i < tensor_count(keys); i++) {
        const String *text = keys->dtype == DT_STRING ? (const String *)keys->data + i : NULL;
        const char *key = text ? arena_string(arena, text->bytes, text->length)
                               : arena_printf(arena, "%" PRId64, tensor_int(keys, i));
        Elements value = {{values->dtype, SCALAR_SHAPE,
                           (char *)values->data + (size_t)i * dtype_size(values->dtype)},
                          encoding != ENCODING_DATA};
        json_put(entries, key,
                 json_splice(write_lone_element, arena_copy(arena, &value, 1, sizeof value),
                             elements_limit(&value.tensor, what)));
    }
    return json_pack("{so}", "map", entries);
}

json_t *tensor_to_json(const Tensor *tensor, Encoding encoding, const char *what)
{
    if (tensor->dtype == DT_MAP)
        return map_to_json(tensor, encoding, what);
    if (tensor->dtype == DT_OPTIONAL)
        return tensor_count(tensor) ? tensor_to_json(tensor_items(tensor)[0], encoding, what)
                                    : json_null();
    json_t *object = json_object();
    if (tensor->dtype == DT_SEQUENCE) {
        json_t *items = json_array();
        for (int64_t i = 0; i < tensor_count(tensor); i++)
            json_add(items, tensor_to_json(tensor_items(tensor)[i], encoding, what));
        json_put(object, "sequence", items);
        return object;
    }
    type_to_json(object, &(Type){tensor->dtype, tensor->shape}, NULL);
    json_put(object, encoding == ENCODING_B64 ? "b64" : "data",
             tensor_data_to_json(tensor, encoding, what));
    return object;
}

json_t *shape_to_json(const Shape *shape, const Module *module)
{
    if (shape->rank == UNKNOWN_RANK)
        return json_null();
    json_t *dims = json_array();
    for (int i = 0; i < shape->rank; i++) {
        int64_t dim = shape->dims[i];
        json_add(dims, dim >= 0 ? json_integer(dim)
                                : json_text(module ? module_dim_name(module, dim) : NULL));
    }
    return dims;
}

void type_to_json(json_t *object, const Type *type, const Module *module)
{
    if (type->dtype == DT_MAP) {
        json_put(object, "map",
                 json_pack("{ss ss}", "key", dtype_name(type->fields[0].dtype), "value",
                           dtype_name(type->fields[1].dtype)));
        return;
    }
    if (dtype_in(type->dtype, CONTAINER_TYPES)) {
        json_t *item = json_object();
        if (type->field_count > 0)
            type_to_json(item, type->fields, module);
        json_put(object, type->dtype == DT_SEQUENCE ? "sequence" : "optional", item);
        return;
    }
    json_put(object, "datatype",
             type->dtype == DT_UNDEFINED ? json_null() : json_text(dtype_name(type->dtype)));
    json_put(object, "shape", shape_to_json(&type->shape, module));
}

json_t *ints_to_json(const int64_t *items, int64_t count)
{
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++)
        json_add(list, json_integer(items[i]));
    return list;
}

json_t *names_to_json(Names names)
{
    json_t *list = json_array();
    for (int i = 0; i < names.count; i++)
        json_add(list, json_text(names.items[i]));
    return list;
}
