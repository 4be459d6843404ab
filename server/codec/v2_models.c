#include "server/codec/v2_models.h"

#include "runtime/cpu/pool.h"
#include "server/codec/v2.h"
#include "server/core/version.h"

json_t *v2_server_json(void)
{
    return json_pack("{ss ss so}", "name", "inferd", "version", INFERD_VERSION, "extensions",
                     names_to_json(server_extensions()));
}

static json_t *ports_to_json(const WirePorts *ports)
{
    json_t *list = json_array();
    for (int i = 0; i < ports->count; i++) {
        TensorMetadata port = port_metadata(&ports->items[i]);
        json_add(list, json_pack("{so ss so}", "name", json_text(port.name), "datatype",
                                 dtype_name(port.dtype), "shape",
                                 ints_to_json(port.shape.dims, port.shape.rank)));
    }
    return list;
}

json_t *v2_metadata_json(ServedModels all)
{
    const ServedModel *served = all.items[all.count - 1];
    json_t *versions = json_array();
    for (int i = 0; i < all.count; i++)
        json_add(versions, json_text(all.items[i]->version));
    return json_pack("{so so ss so so}", "name", json_text(served->name), "versions", versions,
                     "platform", MODEL_PLATFORM, "inputs", ports_to_json(&served->inputs),
                     "outputs", ports_to_json(&served->outputs));
}

static json_t *tensor_config(const ServedModel *served, const WirePort *wire, bool is_input)
{
    TensorMetadata port = port_metadata(wire);
    int batch_axes = served->config->max_batch_size > 0 && port.shape.rank > 0;
    const TensorConfig *given = wire->config;
    json_t *config =
        json_pack("{so ss+ so sb}", "name", json_text(port.name), "data_type", "TYPE_",
                  model_config_type_name(port.dtype), "dims",
                  ints_to_json(port.shape.dims + batch_axes, port.shape.rank - batch_axes),
                  "is_shape_tensor", false);
    if (given && given->reshape.rank != UNKNOWN_RANK)
        json_put(
            config, "reshape",
            json_pack("{so}", "shape", ints_to_json(given->reshape.dims, given->reshape.rank)));
    if (!is_input) {
        json_put(config, "label_filename",
                 json_text(given && given->label_filename ? given->label_filename : ""));
        return config;
    }
    json_put(config, "format", json_text(given && given->format ? given->format : "FORMAT_NONE"));
    json_put(config, "allow_ragged_batch", json_false());
    json_put(config, "optional",
             json_boolean(port_is_optional(wire->port) || wire->port->type.dtype == DT_OPTIONAL));
    return config;
}

static json_t *tensor_configs(const ServedModel *served, const WirePorts *ports)
{
    json_t *list = json_array();
    for (int i = 0; i < ports->count; i++)
        json_add(list, tensor_config(served, &ports->items[i], ports == &served->inputs));
    return list;
}

static json_t *version_policy(const ModelConfig *config)
{
    const Int64s *specific = &config->specific_versions;
    if (config->version_policy == VERSIONS_LATEST)
        return json_pack("{s{sI}}", "latest", "num_versions", (json_int_t)config->latest_count);
    if (config->version_policy == VERSIONS_ALL)
        return json_pack("{s{}}", "all");
    return json_pack("{s{so}}", "specific", "versions",
                     ints_to_json(specific->items, specific->count));
}

static json_t *queue_policy(const ModelConfig *config)
{
    return json_pack("{ss sI sb sI}", "timeout_action", config->serves_late ? "DELAY" : "REJECT",
                     "default_timeout_microseconds", (json_int_t)config->default_timeout_us,
                     "allow_timeout_override", !config->ignores_timeouts, "max_queue_size",
                     (json_int_t)served_queue_limit(config));
}

static json_t *dynamic_batching(const ModelConfig *config)
{
    const Int64s *sizes = &config->preferred_batch_sizes;
    bool batches = config->dynamic_batching;
    return json_pack("{so sI so}", "preferred_batch_size",
                     ints_to_json(sizes->items, batches ? sizes->count : 0),
                     "max_queue_delay_microseconds",
                     (json_int_t)(batches ? config->max_queue_delay_us : 0), "default_queue_policy",
                     queue_policy(config));
}

/* What is in force, so fields that were ignored are not here. Clients keep their own things in
 * `parameters`. */
json_t *v2_config_json(const ServedModel *served)
{
    const ModelConfig *config = served->config;
    json_t *reply = json_pack(
        "{so ss ss so sI so so s[{so ss sI s[]}] so so s{sb}}", "name", json_text(served->name),
        "platform", MODEL_PLATFORM, "backend", "onnxruntime", "version_policy",
        version_policy(config), "max_batch_size", (json_int_t)config->max_batch_size, "input",
        tensor_configs(served, &served->inputs), "output", tensor_configs(served, &served->outputs),
        "instance_group", "name", json_text(served->name), "kind", "KIND_CPU", "count",
        (json_int_t)pool_size(), "gpus", "default_model_filename", json_text(config->filename),
        "parameters", json_verbatim(config->parameters), "model_transaction_policy", "decoupled",
        false);
    if (config->dynamic_batching || config->has_queue_policy)
        json_put(reply, "dynamic_batching", dynamic_batching(config));
    return reply;
}

static void put_duration(json_t *object, const char *key, const Duration *duration)
{
    json_put(
        object, key,
        json_pack("{sI sI}", "count", (json_int_t)duration->count, "ns", (json_int_t)duration->ns));
}

static json_t *with_compute(json_t *object, const ComputeStats *compute)
{
    put_duration(object, "compute_input", &compute->input);
    put_duration(object, "compute_infer", &compute->infer);
    put_duration(object, "compute_output", &compute->output);
    return object;
}

static json_t *version_stats(const ServedModel *served)
{
    static const Duration none;
    const VersionStats *stats = served->stats;
    json_t *durations = json_object(), *batches = json_array();
    put_duration(durations, "success", &stats->success);
    put_duration(durations, "fail", &stats->fail);
    put_duration(durations, "queue", &stats->queue);
    with_compute(durations, &stats->compute);
    put_duration(durations, "cache_hit", &none);
    put_duration(durations, "cache_miss", &none);
    for (int i = 0; i < MAX_BATCH_STATS; i++)
        if (stats->batches[i].infer.count > 0)
            json_add(batches,
                     with_compute(json_pack("{si}", "batch_size", i + 1), &stats->batches[i]));
    ModelStats memory = model_stats(served->model);
    return json_pack("{so ss sI sI sI so s{} so s[{ss si sI}]}", "name", json_text(served->name),
                     "version", served->version, "last_inference",
                     (json_int_t)stats->last_inference_ms, "inference_count",
                     (json_int_t)stats->rows, "execution_count", (json_int_t)stats->executions,
                     "inference_stats", durations, "response_stats", "batch_stats", batches,
                     "memory_usage", "type", "CPU", "id", 0, "byte_size",
                     (json_int_t)memory.weight_bytes + (json_int_t)memory.plan_bytes);
}

json_t *v2_statistics_json(ServedModels versions)
{
    json_t *list = json_array();
    for (int i = 0; i < versions.count; i++)
        json_add(list, version_stats(versions.items[i]));
    return json_pack("{so}", "model_stats", list);
}

json_t *v2_index_json(IndexEntries index)
{
    json_t *list = json_array();
    for (int i = 0; i < index.count; i++) {
        const IndexEntry *entry = &index.items[i];
        json_add(list,
                 json_pack("{so ss* so* ss*}", "name", json_text(entry->name), "state",
                           entry->state, "reason", entry->reason ? json_text(entry->reason) : NULL,
                           "version", entry->version));
    }
    return list;
}
