#include "server/codec/v2_models.h"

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
                     "platform", served_platform(served), "inputs", ports_to_json(&served->inputs),
                     "outputs", ports_to_json(&served->outputs));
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
