/* sequence_batching. */
#include <math.h>
#include <string.h>

#include "config/model/reader.h"

enum { DEFAULT_IDLE_US = 1000000 };

static const Field sequence_fields[] = {
    {"max_sequence_idle_microseconds"},
    {"control_input"},
    {"state"},
    {"direct"},
    {"oldest"},
    {"iterative_sequence", REFUSED, "a backend that reschedules its own requests"},
    {NULL}};
static const Field direct_fields[] = {
    {"max_queue_delay_microseconds"}, {"minimum_slot_utilization"}, {NULL}};
static const Field oldest_fields[] = {{"max_candidate_sequences"},
                                      {"preferred_batch_size"},
                                      {"max_queue_delay_microseconds"},
                                      {"preserve_ordering", IGNORED},
                                      {NULL}};
static const Field input_fields[] = {{"name"}, {"control"}, {NULL}};
static const Field control_fields[] = {
    {"kind"}, {"int32_false_true"}, {"fp32_false_true"}, {"bool_false_true"}, {"data_type"},
    {NULL}};
static const Field state_fields[] = {{"input_name"},
                                     {"output_name"},
                                     {"data_type"},
                                     {"dims"},
                                     {"initial_state"},
                                     {"use_same_buffer_for_input_output", IGNORED},
                                     {"use_growable_memory", IGNORED},
                                     {NULL}};
static const Field initial_fields[] = {{"name"},      {"data_type"}, {"dims"},
                                       {"zero_data"}, {"data_file"}, {NULL}};

/* In the order of their numbers, and of ControlKind. */
static const Names control_kinds = NAMES("CONTROL_SEQUENCE_START", "CONTROL_SEQUENCE_READY",
                                         "CONTROL_SEQUENCE_END", "CONTROL_SEQUENCE_CORRID");
static const DType pair_types[] = {DT_I32, DT_F32, DT_BOOL};
#define ID_TYPES (INDEX_TYPES | DT_SET(DT_U32) | DT_SET(DT_U64) | DT_SET(DT_STRING))

const char *model_config_control_name(ControlKind kind)
{
    return control_kinds.items[kind];
}

const char *model_config_pair_name(DType dtype)
{
    return dtype == DT_I32   ? "int32_false_true"
           : dtype == DT_F32 ? "fp32_false_true"
                             : "bool_false_true";
}

static bool is_of_type(const json_t *value, DType dtype)
{
    double size = fabs(json_number_value(value));
    return dtype == DT_BOOL  ? !json_is_object(value) && !json_is_array(value)
           : dtype == DT_I32 ? json_is_integer(value) && size <= INT32_MAX
                             : json_is_number(value) && size < 0x1p127;
}

static void read_pair(const Reader *reader, json_t *message, ControlConfig *control)
{
    int given = 0;
    for (size_t i = 0; i < COUNT_OF(pair_types); i++) {
        const char *key = model_config_pair_name(pair_types[i]);
        json_t *pair = member_at(reader, message, key, JSON_ARRAY, "a list");
        if (json_array_size(pair) == 0)
            continue;
        given++;
        control->dtype = pair_types[i];
        for (size_t k = 0; k < 2; k++) {
            const json_t *value = json_array_get(pair, k);
            if (json_array_size(pair) != 2 || !is_of_type(value, control->dtype))
                fail_at(reader, message, key, "%s takes two values of its type, as in [0, 1]", key);
            control->when[k] =
                control->dtype == DT_BOOL ? !pbtxt_is_default(value) : json_number_value(value);
        }
    }
    if (given != 1)
        fail_at(reader, message, NULL,
                "control '%s' needs one of int32_false_true, fp32_false_true and bool_false_true",
                control->name);
}

static void read_control(Reader *reader, json_t *input, SequenceConfig *sequences)
{
    ControlConfig control = {needed_string_at(reader, input, "name", "a control_input")};
    Messages list = messages_at(reader, input, "control", control_fields);
    if (list.count != 1)
        fail_at(reader, input, NULL, "control_input '%s' needs exactly one control", control.name);
    json_t *message = list.items[0];
    const char *name = enum_at(reader, message, "kind", control_kinds);
    int kind = name ? names_find(control_kinds, name) : CONTROL_START;
    if (kind < 0)
        fail_at(reader, message, "kind", "unknown kind %s", name);
    if (sequences->controls[kind].name)
        fail_at(reader, message, "kind", "%s is given twice", control_kinds.items[kind]);
    if (kind != CONTROL_ID)
        read_pair(reader, message, &control);
    else if (!dtype_in(control.dtype = dtype_at(reader, message), ID_TYPES))
        fail_at(reader, message, "data_type",
                "control '%s' needs a data_type that is a string, or an integer of 32 or 64 bits",
                control.name);
    sequences->controls[kind] = control;
}

static StateConfig read_state(Reader *reader, json_t *message)
{
    TensorConfig tensor = {needed_string_at(reader, message, "input_name", "a state"),
                           dtype_at(reader, message), shape_at(reader, message, "dims"),
                           UNKNOWN_SHAPE, .line = pbtxt_line(&reader->file, message, NULL)};
    if (!tensor.dtype)
        fail_at(reader, message, NULL, "state '%s' has no data_type", tensor.name);
    StateConfig state = {tensor, tensor, {tensor.name, tensor.dtype, tensor.dims}};
    state.output.name = needed_string_at(reader, message, "output_name", "a state");
    for (int i = 0; i < tensor.dims.rank; i++)
        state.initial.dims.dims[i] = tensor.dims.dims[i] < 0 ? 1 : tensor.dims.dims[i];

    Messages initial = messages_at(reader, message, "initial_state", initial_fields);
    if (initial.count > 1)
        fail_at(reader, message, "initial_state", "a state has at most one initial_state");
    if (initial.count == 0)
        return state;
    const char *name = string_at(reader, initial.items[0], "name");
    state.initial_name = name ? name : tensor.name;
    state.initial = read_sample_tensor(reader, initial.items[0], tensor.name, "data_file");
    state.initial.dtype = state.initial.dtype ? state.initial.dtype : tensor.dtype;
    if (state.initial.dtype != tensor.dtype || !shape_compatible(&state.initial.dims, &tensor.dims))
        fail_at(reader, initial.items[0], NULL, "initial_state is %s %s, but state '%s' is %s %s",
                dtype_name(state.initial.dtype), SHAPE_TEXT(&state.initial.dims), tensor.name,
                dtype_name(tensor.dtype), SHAPE_TEXT(&tensor.dims));
    return state;
}

/* An ONNX model keeps nothing between runs, so a sequence needs no row of its own in the batch, and
 * both of Triton's strategies come to dynamic batching. */
static void read_strategy(Reader *reader, json_t *batching, SequenceConfig *sequences)
{
    ModelConfig *config = reader->config;
    json_t *direct = message_at(reader, batching, "direct", direct_fields);
    json_t *oldest = message_at(reader, batching, "oldest", oldest_fields);
    if (direct && oldest)
        fail_at(reader, batching, "oldest", "sequence_batching takes one of direct and oldest");
    bool direct_waits = json_number_value(json_object_get(direct, "minimum_slot_utilization")) > 0;
    json_t *waiting = direct_waits ? direct : oldest;
    sequences->is_oldest = oldest;
    sequences->candidates = int_at(reader, oldest, "max_candidate_sequences", 0);
    config->dynamic_batching = config->max_batch_size > 1;
    config->preferred_batch_sizes = ints_at(reader, oldest, "preferred_batch_size", 1);
    config->max_queue_delay_us = microseconds_at(reader, waiting, "max_queue_delay_microseconds");
}

void read_sequence_batching(Reader *reader)
{
    json_t *batching = message_at(reader, reader->file.root, "sequence_batching", sequence_fields);
    if (!batching)
        return;
    SequenceConfig *sequences = ARENA_NEW(json_arena(), SequenceConfig, 1);
    reader->config->sequences = sequences;
    int64_t idle_us = microseconds_at(reader, batching, "max_sequence_idle_microseconds");
    sequences->idle_us = idle_us ? idle_us : DEFAULT_IDLE_US;
    read_strategy(reader, batching, sequences);
    Messages controls = messages_at(reader, batching, "control_input", input_fields);
    for (int i = 0; i < controls.count; i++)
        read_control(reader, controls.items[i], sequences);
    Messages states = messages_at(reader, batching, "state", state_fields);
    for (int i = 0; i < states.count; i++)
        vec_push(json_arena(), &sequences->states, read_state(reader, states.items[i]));
}
