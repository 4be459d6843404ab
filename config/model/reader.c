#include "config/model/reader.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/support/suggest.h"

/* In the order of their numbers. */
static const Names data_types =
    NAMES("TYPE_INVALID", "TYPE_BOOL", "TYPE_UINT8", "TYPE_UINT16", "TYPE_UINT32", "TYPE_UINT64",
          "TYPE_INT8", "TYPE_INT16", "TYPE_INT32", "TYPE_INT64", "TYPE_FP16", "TYPE_FP32",
          "TYPE_FP64", "TYPE_STRING", "TYPE_BF16");

void fail_at(const Reader *reader, json_t *message, const char *key, const char *format, ...)
{
    char problem[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    int line = pbtxt_line(&reader->file, message, key);
    line = line ? line : pbtxt_line(&reader->file, message, NULL);
    require(line, "%s", problem);
    raise_error(ERR_INVALID, "line %d: %s", line, problem);
}

void note_ignored(Reader *reader, const char *name)
{
    const char **ignored = &reader->config->ignored;
    if (!*ignored || !strstr(*ignored, name))
        *ignored = *ignored ? arena_printf(json_arena(), "%s, %s", *ignored, name) : name;
}

void check_fields(Reader *reader, json_t *message, const Field *fields)
{
    const char *key;
    json_t *value;
    json_object_foreach(message, key, value)
    {
        const Field *field = fields;
        Suggestions suggestions = {key};
        for (; field->name && strcmp(field->name, key) != 0; field++)
            suggestions_offer(&suggestions, field->name);
        if (!field->name)
            fail_at(reader, message, key, "unknown field '%s'%s", key,
                    suggestions_phrase(&suggestions));
        if (field->use == REFUSED && !pbtxt_is_default(value))
            fail_at(reader, message, key, "%s needs %s, which inferd does not have", key,
                    field->needs);
        if (field->use == IGNORED && !pbtxt_is_default(value))
            note_ignored(reader, field->name);
    }
}

json_t *member_at(const Reader *reader, json_t *message, const char *key, json_type type,
                  const char *kind)
{
    json_t *value = json_object_get(message, key);
    if (value && json_typeof(value) != type && !json_is_null(value))
        fail_at(reader, message, key, "%s must be %s", key, kind);
    return json_is_null(value) ? NULL : value;
}

json_t *message_at(Reader *reader, json_t *parent, const char *key, const Field *fields)
{
    json_t *message = member_at(reader, parent, key, JSON_OBJECT, "a message in braces");
    check_fields(reader, message, fields);
    return message;
}

Messages messages_at(Reader *reader, json_t *parent, const char *key, const Field *fields)
{
    json_t *list = member_at(reader, parent, key, JSON_ARRAY, "a list");
    Messages messages = {0};
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *message = json_array_get(list, i);
        if (!json_is_object(message))
            fail_at(reader, parent, key, "each %s must be a message in braces", key);
        check_fields(reader, message, fields);
        vec_push(json_arena(), &messages, message);
    }
    return messages;
}

const char *string_at(const Reader *reader, json_t *message, const char *key)
{
    json_t *value = member_at(reader, message, key, JSON_STRING, "a string");
    return value && json_string_length(value) > 0 ? json_string_value(value) : NULL;
}

const char *enum_at(const Reader *reader, json_t *message, const char *key, Names names)
{
    json_t *value = json_object_get(message, key);
    if (!json_is_integer(value))
        return string_at(reader, message, key);
    json_int_t number = json_integer_value(value);
    if (number < 0 || number >= names.count)
        fail_at(reader, message, key, "%s has no value numbered %lld", key, number);
    return names.items[number];
}

bool flag_at(json_t *message, const char *key)
{
    json_t *value = json_object_get(message, key);
    return value && !pbtxt_is_default(value);
}

void require_inside(const Reader *reader, json_t *message, const char *key, const char *filename)
{
    if (filename[0] == '/' || strstr(arena_printf(json_arena(), "/%s/", filename), "/../"))
        fail_at(reader, message, key, "%s must stay inside the model's folder", key);
}

const char *filename_at(const Reader *reader, json_t *message, const char *key)
{
    const char *name = string_at(reader, message, key);
    if (name)
        require_inside(reader, message, key, name);
    return name;
}

/* Protobuf's JSON has 64-bit numbers as strings. */
static int64_t as_int(const Reader *reader, json_t *message, const char *key, const json_t *value,
                      int64_t least)
{
    char *end = NULL;
    int64_t number = json_is_string(value) ? strtoll(json_string_value(value), &end, 10)
                                           : json_integer_value(value);
    bool is_number = json_is_integer(value) || (end && !*end && json_string_length(value) > 0);
    if (!is_number || number < least || number > MAX_ELEMENTS)
        fail_at(reader, message, key, "%s takes whole numbers from %d, not %.40s", key, (int)least,
                json_dumps(value, JSON_ENCODE_ANY));
    return number;
}

int64_t int_at(const Reader *reader, json_t *message, const char *key, int64_t least)
{
    json_t *value = json_object_get(message, key);
    return value && !json_is_null(value) ? as_int(reader, message, key, value, least) : 0;
}

/* Files say "for ever" with the largest number that they can. */
int64_t microseconds_at(const Reader *reader, json_t *message, const char *key)
{
    json_t *value = json_object_get(message, key);
    double number =
        json_is_string(value) ? strtod(json_string_value(value), NULL) : json_number_value(value);
    return number > (double)MAX_ELEMENTS ? MAX_ELEMENTS : int_at(reader, message, key, 0);
}

Int64s ints_at(const Reader *reader, json_t *message, const char *key, int64_t least)
{
    json_t *list = member_at(reader, message, key, JSON_ARRAY, "a list");
    Int64s ints = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        vec_push(json_arena(), &ints, as_int(reader, message, key, json_array_get(list, i), least));
    return ints;
}

Shape shape_at(const Reader *reader, json_t *message, const char *key)
{
    Int64s dims = ints_at(reader, message, key, UNKNOWN_DIM);
    Shape shape = {MIN(dims.count, MAX_RANK - 1)};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = dims.items[i];
    if (shape.rank < dims.count || !shape_fits(&shape))
        fail_at(reader, message, key, "%s is too large", key);
    return shape;
}

const char *model_config_type_name(DType dtype)
{
    return dtype == DT_STRING ? "STRING" : dtype_name(dtype);
}

DType dtype_at(const Reader *reader, json_t *message)
{
    const char *name = enum_at(reader, message, "data_type", data_types);
    if (!name || strcmp(name, "TYPE_INVALID") == 0)
        return DT_UNDEFINED;
    Suggestions suggestions = {name};
    for (int dtype = 0; dtype < DT_COUNT; dtype++) {
        if (!dtype_in(dtype, TENSOR_TYPES))
            continue;
        const char *known = arena_printf(json_arena(), "TYPE_%s", model_config_type_name(dtype));
        if (strcmp(name, known) == 0)
            return dtype;
        suggestions_offer(&suggestions, known);
    }
    fail_at(reader, message, "data_type", "unknown data_type %s%s", name,
            suggestions_phrase(&suggestions));
}

const char *needed_string_at(const Reader *reader, json_t *message, const char *key,
                             const char *what)
{
    const char *text = string_at(reader, message, key);
    if (!text)
        fail_at(reader, message, NULL, "%s has no %s", what, key);
    return text;
}

SampleTensor read_sample_tensor(const Reader *reader, json_t *message, const char *name,
                                const char *file_key)
{
    const char *what = arena_printf(json_arena(), "the data for '%s'", name);
    SampleTensor sample = {name, dtype_at(reader, message), shape_at(reader, message, "dims"),
                           flag_at(message, "random_data"), filename_at(reader, message, file_key)};
    if (!shape_is_static(&sample.dims))
        fail_at(reader, message, "dims", "%s needs dims without -1", what);
    if (flag_at(message, "zero_data") + sample.is_random + !!sample.filename != 1)
        fail_at(reader, message, NULL, "%s needs one source, such as zero_data: true or %s", what,
                file_key);
    return sample;
}
