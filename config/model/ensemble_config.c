/* ensemble_scheduling. Whether its steps fit together is for server/models/ensemble.c to say. */
#include "config/model/reader.h"

static const Field ensemble_fields[] = {{"step"}, {"max_inflight_requests", IGNORED}, {NULL}};
static const Field step_fields[] = {{"model_name"},
                                    {"model_version"},
                                    {"input_map"},
                                    {"output_map"},
                                    {"model_namespace", REFUSED, "namespaces of models"},
                                    {NULL}};

static StepLinks read_links(const Reader *reader, json_t *step, const char *key, const char *what)
{
    json_t *map = member_at(reader, step, key, JSON_OBJECT, "a map"), *tensor;
    if (json_object_size(map) == 0)
        fail_at(reader, step, NULL, "%s has no %s", what, key);
    StepLinks links = {0};
    const char *port;
    json_object_foreach(map, port, tensor)
    {
        if (!*port || json_string_length(tensor) == 0)
            fail_at(reader, step, key, "%s: each entry of %s needs a name as its key and its value",
                    what, key);
        vec_push(json_arena(), &links, (StepLink){port, json_string_value(tensor)});
    }
    return links;
}

static StepConfig read_step(const Reader *reader, json_t *step, int number)
{
    const char *what = arena_printf(json_arena(), "step %d", number);
    return (StepConfig){
        .model = needed_string_at(reader, step, "model_name", what),
        .version = int_at(reader, step, "model_version", LATEST_VERSION),
        .names_version = json_object_get(step, "model_version"),
        .inputs = read_links(reader, step, "input_map", what),
        .outputs = read_links(reader, step, "output_map", what),
        .line = pbtxt_line(&reader->file, step, NULL),
    };
}

void read_ensemble(Reader *reader)
{
    json_t *root = reader->file.root;
    json_t *scheduling = message_at(reader, root, "ensemble_scheduling", ensemble_fields);
    if (!scheduling)
        return;
    ModelConfig *config = reader->config;
    Messages steps = messages_at(reader, scheduling, "step", step_fields);
    if (steps.count == 0)
        fail_at(reader, scheduling, NULL, "ensemble_scheduling has no step");
    for (int i = 0; i < steps.count; i++)
        vec_push(json_arena(), &config->steps, read_step(reader, steps.items[i], i + 1));
    if (config->inputs.count == 0 || config->outputs.count == 0)
        fail_at(reader, root, "platform", "an ensemble must list its input and its output");
}
