/* What a config asks of loading: model_repository_agents before it, and model_warmup after. */
#include <string.h>

#include "config/model/reader.h"

static const Field agents_fields[] = {{"agents"}, {NULL}};
static const Field agent_fields[] = {{"name"}, {"parameters"}, {NULL}};
static const Field sample_fields[] = {{"name"}, {"batch_size"}, {"count"}, {"inputs"}, {NULL}};
static const Field input_fields[] = {{"data_type"},       {"dims"}, {"zero_data"}, {"random_data"},
                                     {"input_data_file"}, {NULL}};

static void read_checksums(Reader *reader, json_t *agent)
{
    json_t *parameters = member_at(reader, agent, "parameters", JSON_OBJECT, "a map"), *digest;
    const char *key;
    json_object_foreach(parameters, key, digest)
    {
        const char *colon = strchr(key, ':');
        if (!colon || !json_is_string(digest))
            fail_at(
                reader, agent, "parameters",
                "a checksum has a key such as \"MD5:1/model.onnx\", and the digest as its value");
        require_inside(reader, agent, "a checksum's file", colon + 1);
        vec_push(json_arena(), &reader->config->checksums,
                 (Checksum){arena_string(json_arena(), key, (size_t)(colon - key)), colon + 1,
                            json_string_value(digest)});
    }
}

void read_agents(Reader *reader)
{
    json_t *all = message_at(reader, reader->file.root, "model_repository_agents", agents_fields);
    Messages agents = messages_at(reader, all, "agents", agent_fields);
    for (int i = 0; i < agents.count; i++) {
        const char *name = needed_string_at(reader, agents.items[i], "name", "an agent");
        if (strcmp(name, "checksum") != 0)
            fail_at(reader, agents.items[i], "name",
                    "of repository agents inferd has only 'checksum', and not '%s'", name);
        read_checksums(reader, agents.items[i]);
    }
}

static WarmupSample read_sample(Reader *reader, json_t *message)
{
    const char *name = string_at(reader, message, "name");
    int64_t count = int_at(reader, message, "count", 0);
    WarmupSample sample = {name ? name : "", int_at(reader, message, "batch_size", 0),
                           MAX(count, 1)};
    json_t *inputs = member_at(reader, message, "inputs", JSON_OBJECT, "a map"), *input;
    json_object_foreach(inputs, name, input)
    {
        check_fields(reader, input, input_fields);
        vec_push(json_arena(), &sample.inputs,
                 read_sample_tensor(reader, input, name, "input_data_file"));
    }
    return sample;
}

static void read_samples(void *context)
{
    Reader *reader = context;
    Messages samples = messages_at(reader, reader->file.root, "model_warmup", sample_fields);
    for (int i = 0; i < samples.count; i++)
        vec_push(json_arena(), &reader->config->warmup, read_sample(reader, samples.items[i]));
}

/* A fault here is left for the loader to judge, as one in running the samples is. */
void read_warmup(Reader *reader)
{
    Error err;
    if (reader->config->steps.count > 0 && flag_at(reader->file.root, "model_warmup"))
        note_ignored(reader, "model_warmup (of an ensemble)");
    else if (!attempt(read_samples, reader, &err))
        reader->config->warmup_problem = arena_printf(json_arena(), "%s", err.message);
}
