#include "config/model/model_config.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config/model/pbtxt.h"
#include "ir/support/suggest.h"
#include "ir/support/text_file.h"

#define NAMES(...)                                                                              \
    {                                                                                           \
        (const char *const[]){__VA_ARGS__}, (int)COUNT_OF(((const char *const[]){__VA_ARGS__})) \
    }

static const PbtxtSchema schema = {
    NAMES("input", "output", "dims", "shape", "versions", "preferred_batch_size", "instance_group",
          "gpus", "profile", "secondary_devices", "model_warmup", "batch_input", "batch_output",
          "source_input", "target_name", "step", "control_input", "control", "state",
          "initial_state", "int32_false_true", "fp32_false_true", "bool_false_true", "agents",
          "gpu_execution_accelerator", "cpu_execution_accelerator", "graph_spec", "dim",
          "op_library_filename", "metric_control", "buckets", "resources"),
    NAMES("parameters", "cc_model_filenames", "metric_tags", "inputs", "priority_queue_policy",
          "input_map", "output_map"),
};

typedef struct {
    const char *name;
    enum { USED, IGNORED, REFUSED } use;
    const char *needs; /* what a refused one asks for */
} Field;

static const Field model_fields[] = {
    {"name"},
    {"platform"},
    {"backend"},
    {"version_policy"},
    {"max_batch_size"},
    {"input"},
    {"output"},
    {"dynamic_batching"},
    {"default_model_filename"},
    {"model_transaction_policy"},
    {"model_operations"},
    {"model_repository_agents"},
    {"runtime", IGNORED},
    {"instance_group", IGNORED},
    {"optimization", IGNORED},
    {"parameters", IGNORED},
    {"model_warmup", IGNORED},
    {"response_cache", IGNORED},
    {"cc_model_filenames", IGNORED},
    {"metric_tags", IGNORED},
    {"model_metrics", IGNORED},
    {"ensemble_scheduling", REFUSED, "ensembles"},
    {"sequence_batching", REFUSED, "Triton's sequence batcher (sessions hold state here)"},
    {"batch_input", REFUSED, "ragged batching"},
    {"batch_output", REFUSED, "ragged batching"},
    {NULL},
};

static const Field tensor_fields[] = {
    {"name"},
    {"data_type"},
    {"dims"},
    {"reshape"},
    {"format"},
    {"optional"},
    {"label_filename"},
    {"is_non_linear_format_io", IGNORED},
    {"allow_ragged_batch", REFUSED, "ragged batching"},
    {"is_shape_tensor", REFUSED, "TensorRT's shape tensors"},
    {NULL},
};

static const Field batching_fields[] = {
    {"preferred_batch_size"},           {"max_queue_delay_microseconds"},
    {"default_queue_policy"},           {"preserve_ordering", IGNORED},
    {"priority_levels", IGNORED},       {"default_priority_level", IGNORED},
    {"priority_queue_policy", IGNORED}, {NULL},
};

static const Field queue_fields[] = {{"max_queue_size"},
                                     {"default_timeout_microseconds"},
                                     {"allow_timeout_override"},
                                     {"timeout_action"},
                                     {NULL}};
static const Field policy_fields[] = {{"latest"}, {"all"}, {"specific"}, {NULL}};
static const Field latest_fields[] = {{"num_versions"}, {NULL}};
static const Field specific_fields[] = {{"versions"}, {NULL}};
static const Field reshape_fields[] = {{"shape"}, {NULL}};
static const Field transaction_fields[] = {{"decoupled", REFUSED, "decoupled replies"}, {NULL}};
static const Field operations_fields[] = {
    {"op_library_filename", REFUSED, "custom operator libraries (model_operations)"}, {NULL}};
static const Field agents_fields[] = {
    {"agents", REFUSED, "repository agents (model_repository_agents)"}, {NULL}};

/* In the order of their numbers. */
static const Names data_types =
    NAMES("TYPE_INVALID", "TYPE_BOOL", "TYPE_UINT8", "TYPE_UINT16", "TYPE_UINT32", "TYPE_UINT64",
          "TYPE_INT8", "TYPE_INT16", "TYPE_INT32", "TYPE_INT64", "TYPE_FP16", "TYPE_FP32",
          "TYPE_FP64", "TYPE_STRING", "TYPE_BF16");
static const Names formats = NAMES("FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW");
static const Names timeout_actions = NAMES("REJECT", "DELAY");

typedef struct {
    Pbtxt file;
    ModelConfig *config;
} Reader;

static _Noreturn PRINTF_LIKE(4) void fail_at(const Reader *reader, json_t *message, const char *key,
                                             const char *format, ...)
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

static void note_ignored(Reader *reader, const char *name)
{
    const char **ignored = &reader->config->ignored;
    if (!*ignored || !strstr(*ignored, name))
        *ignored = *ignored ? arena_printf(json_arena(), "%s, %s", *ignored, name) : name;
}

static void check_fields(Reader *reader, json_t *message, const Field *fields)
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

/* The member if it is given. */
static json_t *member(const Reader *reader, json_t *message, const char *key, json_type type,
                      const char *kind)
{
    json_t *value = json_object_get(message, key);
    if (value && json_typeof(value) != type && !json_is_null(value))
        fail_at(reader, message, key, "%s must be %s", key, kind);
    return json_is_null(value) ? NULL : value;
}

static json_t *message_at(Reader *reader, json_t *parent, const char *key, const Field *fields)
{
    json_t *message = member(reader, parent, key, JSON_OBJECT, "a message in braces");
    check_fields(reader, message, fields);
    return message;
}

static const char *string_at(const Reader *reader, json_t *message, const char *key)
{
    json_t *value = member(reader, message, key, JSON_STRING, "a string");
    return value && json_string_length(value) > 0 ? json_string_value(value) : NULL;
}

/* The name of an enum's value, which may be given by its number. */
static const char *enum_at(const Reader *reader, json_t *message, const char *key, Names names)
{
    json_t *value = json_object_get(message, key);
    if (!json_is_integer(value))
        return string_at(reader, message, key);
    json_int_t number = json_integer_value(value);
    if (number < 0 || number >= names.count)
        fail_at(reader, message, key, "%s has no value numbered %lld", key, number);
    return names.items[number];
}

static const char *filename_at(const Reader *reader, json_t *message, const char *key)
{
    const char *name = string_at(reader, message, key);
    if (name && (name[0] == '/' || strstr(arena_printf(json_arena(), "/%s/", name), "/../")))
        fail_at(reader, message, key, "%s must stay inside the model's folder", key);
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

static int64_t count_at(const Reader *reader, json_t *message, const char *key)
{
    json_t *value = json_object_get(message, key);
    return value && !json_is_null(value) ? as_int(reader, message, key, value, 0) : 0;
}

/* Files say "for ever" with the largest number that they can. */
static int64_t microseconds_at(const Reader *reader, json_t *message, const char *key)
{
    json_t *value = json_object_get(message, key);
    double number =
        json_is_string(value) ? strtod(json_string_value(value), NULL) : json_number_value(value);
    return number > (double)MAX_ELEMENTS ? MAX_ELEMENTS : count_at(reader, message, key);
}

static Int64s ints_at(const Reader *reader, json_t *message, const char *key, int64_t least)
{
    json_t *list = member(reader, message, key, JSON_ARRAY, "a list");
    Int64s ints = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        vec_push(json_arena(), &ints, as_int(reader, message, key, json_array_get(list, i), least));
    return ints;
}

static Shape shape_at(const Reader *reader, json_t *message, const char *key)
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

static DType dtype_at(const Reader *reader, json_t *tensor)
{
    const char *name = enum_at(reader, tensor, "data_type", data_types);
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
    fail_at(reader, tensor, "data_type", "unknown data_type %s%s", name,
            suggestions_phrase(&suggestions));
}

static TensorConfig read_tensor(Reader *reader, json_t *tensor, const char *role)
{
    check_fields(reader, tensor, tensor_fields);
    json_t *reshape = message_at(reader, tensor, "reshape", reshape_fields);
    TensorConfig config = {
        .name = string_at(reader, tensor, "name"),
        .dtype = dtype_at(reader, tensor),
        .dims = shape_at(reader, tensor, "dims"),
        .reshape = reshape ? shape_at(reader, reshape, "shape") : UNKNOWN_SHAPE,
        .label_filename = filename_at(reader, tensor, "label_filename"),
        .format = enum_at(reader, tensor, "format", formats),
        .line = pbtxt_line(&reader->file, tensor, NULL),
    };
    if (!config.name)
        fail_at(reader, tensor, NULL, "an %s has no name", role);
    if (config.dims.rank == 0 && !reshape)
        config.dims = UNKNOWN_SHAPE;
    return config;
}

static TensorConfigs read_tensors(Reader *reader, const char *role)
{
    json_t *list = member(reader, reader->file.root, role, JSON_ARRAY, "a list");
    TensorConfigs tensors = {0};
    Dict seen = {0};
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *tensor = json_array_get(list, i);
        if (!json_is_object(tensor))
            fail_at(reader, reader->file.root, role, "each %s must be a message in braces", role);
        TensorConfig config = read_tensor(reader, tensor, role);
        if (dict_get(&seen, config.name))
            fail_at(reader, tensor, "name", "%s '%s' is listed twice", role, config.name);
        dict_put(json_arena(), &seen, config.name, tensor);
        vec_push(json_arena(), &tensors, config);
    }
    return tensors;
}

static void read_version_policy(Reader *reader)
{
    ModelConfig *config = reader->config;
    json_t *policy = message_at(reader, reader->file.root, "version_policy", policy_fields);
    if (json_object_size(policy) > 1)
        fail_at(reader, policy, NULL, "version_policy takes one of latest, all and specific");
    json_t *latest = message_at(reader, policy, "latest", latest_fields);
    json_t *specific = message_at(reader, policy, "specific", specific_fields);
    config->latest_count = count_at(reader, latest, "num_versions");
    config->latest_count = MAX(config->latest_count, 1);
    config->specific_versions = ints_at(reader, specific, "versions", 0);
    config->version_policy = specific                         ? VERSIONS_SPECIFIC
                             : json_object_get(policy, "all") ? VERSIONS_ALL
                                                              : VERSIONS_LATEST;
}

static void read_batching(Reader *reader)
{
    ModelConfig *config = reader->config;
    json_t *batching = message_at(reader, reader->file.root, "dynamic_batching", batching_fields);
    json_t *queue = message_at(reader, batching, "default_queue_policy", queue_fields);
    config->dynamic_batching = batching && config->max_batch_size > 0;
    if (batching && !config->dynamic_batching)
        note_ignored(reader, "dynamic_batching (max_batch_size is 0)");
    config->preferred_batch_sizes = ints_at(reader, batching, "preferred_batch_size", 1);
    config->max_queue_delay_us = microseconds_at(reader, batching, "max_queue_delay_microseconds");
    config->has_queue_policy = queue;
    config->max_queue_size = count_at(reader, queue, "max_queue_size");
    config->default_timeout_us = microseconds_at(reader, queue, "default_timeout_microseconds");
    const char *action = enum_at(reader, queue, "timeout_action", timeout_actions);
    config->serves_late = action && strcmp(action, "DELAY") == 0;
    json_t *may_override = json_object_get(queue, "allow_timeout_override");
    config->ignores_timeouts =
        may_override && !json_is_null(may_override) && pbtxt_is_default(may_override);
}

static void check_runtime(const Reader *reader, const char *key, const char *wanted)
{
    const char *given = string_at(reader, reader->file.root, key);
    if (!given || strcmp(given, wanted) == 0)
        return;
    fail_at(reader, reader->file.root, key, "%s is '%s', but inferd serves only ONNX models%s", key,
            given, strcmp(given, "ensemble") == 0 ? " and has no ensembles" : "");
}

static ModelConfig *read_config(Pbtxt file, const char *model_name)
{
    ModelConfig *config = ARENA_NEW(json_arena(), ModelConfig, 1);
    Reader reader = {file, config};
    json_t *root = file.root;
    check_runtime(&reader, "platform", "onnxruntime_onnx");
    check_runtime(&reader, "backend", "onnxruntime");
    check_fields(&reader, root, model_fields);
    message_at(&reader, root, "model_transaction_policy", transaction_fields);
    message_at(&reader, root, "model_operations", operations_fields);
    message_at(&reader, root, "model_repository_agents", agents_fields);
    const char *name = string_at(&reader, root, "name");
    if (name && model_name && strcmp(name, model_name) != 0)
        fail_at(&reader, root, "name", "name is '%s', but the model's folder is '%s'", name,
                model_name);
    const char *filename = filename_at(&reader, root, "default_model_filename");
    config->filename = filename ? filename : "model.onnx";
    json_t *parameters = member(&reader, root, "parameters", JSON_OBJECT, "a map");
    config->parameters = parameters ? json_dumps(parameters, JSON_COMPACT) : "{}";
    config->max_batch_size = count_at(&reader, root, "max_batch_size");
    config->inputs = read_tensors(&reader, "input");
    config->outputs = read_tensors(&reader, "output");
    read_version_policy(&reader);
    read_batching(&reader);
    return config;
}

ModelConfig *model_config_from_pbtxt(const char *text, size_t length, const char *model_name)
{
    return read_config(pbtxt_parse(text, length, &schema), model_name);
}

static const char *snake_case(const char *key)
{
    char *name = arena_zeroed(json_arena(), strlen(key) + 1, 2), *out = name;
    for (; *key; key++) {
        if (isupper((unsigned char)*key))
            *out++ = '_';
        *out++ = (char)tolower((unsigned char)*key);
    }
    return name;
}

/* Protobuf's JSON may name a field in either case. A map's keys are not fields. */
static json_t *with_snake_keys(json_t *value, bool is_map, int depth)
{
    require(depth < 32, "the config is nested too deeply");
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_set(value, i, with_snake_keys(json_array_get(value, i), false, depth + 1));
    if (!json_is_object(value))
        return value;
    json_t *renamed = json_object(), *entry;
    const char *key;
    json_object_foreach(value, key, entry)
    {
        const char *name = is_map ? key : snake_case(key);
        bool holds_map = !is_map && names_find(schema.maps, name) >= 0;
        json_put(renamed, name, with_snake_keys(entry, holds_map, depth + 1));
    }
    return renamed;
}

ModelConfig *model_config_from_json(const char *text, size_t length, const char *model_name)
{
    String body = text_without_mark(text, length);
    json_error_t error;
    json_t *root = json_loadb(body.bytes, body.length, 0, &error);
    require(root, "line %d: %s", error.line, error.text);
    require(json_is_object(root), "expected a JSON object");
    return read_config((Pbtxt){with_snake_keys(root, false, 0)}, model_name);
}
