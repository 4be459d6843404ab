#include "config/model/model_config.h"

#include <ctype.h>
#include <string.h>

#include "config/model/reader.h"
#include "ir/support/text_file.h"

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

static const Field model_fields[] = {
    {"name"},
    {"platform"},
    {"backend"},
    {"version_policy"},
    {"max_batch_size"},
    {"input"},
    {"output"},
    {"dynamic_batching"},
    {"sequence_batching"},
    {"ensemble_scheduling"},
    {"model_warmup"},
    {"default_model_filename"},
    {"model_transaction_policy"},
    {"model_operations"},
    {"model_repository_agents"},
    {"runtime", IGNORED},
    {"instance_group", IGNORED},
    {"optimization", IGNORED},
    {"parameters", IGNORED},
    {"response_cache", IGNORED},
    {"cc_model_filenames", IGNORED},
    {"metric_tags", IGNORED},
    {"model_metrics", IGNORED},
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

/* In the order of their numbers. */
static const Names formats = NAMES("FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW");
static const Names timeout_actions = NAMES("REJECT", "DELAY");

static TensorConfig read_tensor(Reader *reader, json_t *tensor, const char *role)
{
    json_t *reshape = message_at(reader, tensor, "reshape", reshape_fields);
    TensorConfig config = {
        .name = string_at(reader, tensor, "name"),
        .dtype = dtype_at(reader, tensor),
        .dims = shape_at(reader, tensor, "dims"),
        .reshape = reshape ? shape_at(reader, reshape, "shape") : UNKNOWN_SHAPE,
        .label_filename = filename_at(reader, tensor, "label_filename"),
        .format = enum_at(reader, tensor, "format", formats),
        .is_optional = flag_at(tensor, "optional"),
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
    Messages list = messages_at(reader, reader->file.root, role, tensor_fields);
    TensorConfigs tensors = {0};
    Dict seen = {0};
    for (int i = 0; i < list.count; i++) {
        json_t *tensor = list.items[i];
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
    config->latest_count = int_at(reader, latest, "num_versions", 0);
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
    config->max_queue_size = int_at(reader, queue, "max_queue_size", 0);
    config->default_timeout_us = microseconds_at(reader, queue, "default_timeout_microseconds");
    const char *action = enum_at(reader, queue, "timeout_action", timeout_actions);
    config->serves_late = action && strcmp(action, "DELAY") == 0;
    json_t *may_override = json_object_get(queue, "allow_timeout_override");
    config->allows_timeouts = flag_at(queue, "allow_timeout_override");
    config->forbids_timeouts =
        may_override && !json_is_null(may_override) && !config->allows_timeouts;
}

static void check_runtime(const Reader *reader, const char *key, const char *wanted)
{
    const char *given = string_at(reader, reader->file.root, key);
    if (!given || strcmp(given, wanted) == 0)
        return;
    fail_at(reader, reader->file.root, key, "%s is '%s', but inferd serves only ONNX models%s", key,
            given,
            strcmp(given, "python") == 0 || strcmp(given, "dali") == 0
                ? "; 'In place of a Python step' in docs/from-triton.md shows how to do without it"
                : "");
}

static void check_scheduler(const Reader *reader, bool is_ensemble)
{
    json_t *root = reader->file.root;
    bool has_steps = flag_at(root, "ensemble_scheduling");
    if (is_ensemble != has_steps)
        fail_at(reader, root, has_steps ? "ensemble_scheduling" : "platform",
                "platform: \"ensemble\" and ensemble_scheduling go together");
    if (has_steps + flag_at(root, "sequence_batching") + flag_at(root, "dynamic_batching") > 1)
        fail_at(
            reader, root, has_steps ? "ensemble_scheduling" : "sequence_batching",
            "a model has only one of dynamic_batching, sequence_batching and ensemble_scheduling");
}

static ModelConfig *read_config(Pbtxt file, const char *model_name)
{
    ModelConfig *config = ARENA_NEW(json_arena(), ModelConfig, 1);
    Reader reader = {file, config};
    json_t *root = file.root;
    const char *platform = string_at(&reader, root, "platform");
    bool is_ensemble = platform && strcmp(platform, ENSEMBLE_PLATFORM) == 0;
    check_runtime(&reader, "backend", is_ensemble ? ENSEMBLE_PLATFORM : "onnxruntime");
    check_runtime(&reader, "platform", is_ensemble ? ENSEMBLE_PLATFORM : ONNX_PLATFORM);
    check_fields(&reader, root, model_fields);
    message_at(&reader, root, "model_transaction_policy", transaction_fields);
    message_at(&reader, root, "model_operations", operations_fields);
    check_scheduler(&reader, is_ensemble);
    const char *name = string_at(&reader, root, "name");
    if (name && model_name && strcmp(name, model_name) != 0)
        fail_at(&reader, root, "name", "name is '%s', but the model's folder is '%s'", name,
                model_name);
    const char *filename = filename_at(&reader, root, "default_model_filename");
    config->filename = filename ? filename : "model.onnx";
    json_t *parameters = member_at(&reader, root, "parameters", JSON_OBJECT, "a map");
    config->parameters = parameters ? json_dumps(parameters, JSON_COMPACT) : "{}";
    config->max_batch_size = int_at(&reader, root, "max_batch_size", 0);
    config->inputs = read_tensors(&reader, "input");
    config->outputs = read_tensors(&reader, "output");
    read_version_policy(&reader);
    read_batching(&reader);
    read_sequence_batching(&reader);
    read_ensemble(&reader);
    read_warmup(&reader);
    read_agents(&reader);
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
