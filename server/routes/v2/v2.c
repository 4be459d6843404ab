/* Open Inference Protocol: health, metadata, configuration, statistics and inference. */
#include "server/codec/v2.h"

#include "runtime/cpu/pool.h"
#include "server/core/version.h"
#include "server/http/compression.h"
#include "server/http/route.h"
#include "server/service/catalog.h"

static ServedModel *named_model(Request *request)
{
    return registry_find(&request->job.arena, request_parameter(request, "model"),
                         request_parameter(request, "version"));
}

static ServedModels named_versions(Request *request)
{
    return catalog_versions(&request->job.arena, request_parameter(request, "model"),
                            request_parameter(request, "version"));
}

static void get_server(Request *request)
{
    reply_json(request, json_pack("{ss ss so}", "name", "inferd", "version", INFERD_VERSION,
                                  "extensions", names_to_json(server_extensions())));
}

static void get_live(Request *request)
{
    reply_json(request, json_pack("{sb}", "live", true));
}

static void get_ready(Request *request)
{
    require_server_ready();
    reply_json(request, json_pack("{sb}", "ready", true));
}

static void get_model_ready(Request *request)
{
    const ServedModel *served =
        require_model_ready(&request->job.arena, request_parameter(request, "model"),
                            request_parameter(request, "version"));
    reply_json(request, json_pack("{so sb}", "name", json_text(served->name), "ready", true));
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

static void get_metadata(Request *request)
{
    ServedModels all = named_versions(request);
    const ServedModel *served = all.items[all.count - 1];
    json_t *versions = json_array();
    for (int i = 0; i < all.count; i++)
        json_add(versions, json_text(all.items[i]->version));
    reply_json(request,
               json_pack("{so so ss so so}", "name", json_text(served->name), "versions", versions,
                         "platform", MODEL_PLATFORM, "inputs", ports_to_json(&served->inputs),
                         "outputs", ports_to_json(&served->outputs)));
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
static void get_config(Request *request)
{
    const ServedModel *served = named_model(request);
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
    reply_json(request, reply);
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

static void get_stats(Request *request)
{
    ServedModels versions = named_versions(request);
    json_t *list = json_array();
    for (int i = 0; i < versions.count; i++)
        json_add(list, version_stats(versions.items[i]));
    reply_json(request, json_pack("{so}", "model_stats", list));
}

typedef struct {
    Request *request;
    Inference *inference;
    V2Request body;
} InferRequest;

static void reply_outputs(void *context)
{
    const InferRequest *infer = context;
    Request *request = infer->request;
    V2Reply reply = v2_reply_write(&infer->body, &infer->inference->answer);
    reply_bytes(request, reply.header_length ? "application/octet-stream" : "application/json",
                reply.body.bytes, reply.body.length);
    if (reply.header_length)
        reply_header(request, V2_HEADER_LENGTH,
                     arena_printf(&request->job.arena, "%zu", reply.header_length));
    reply_compress(request);
}

static void post_infer(Request *request)
{
    InferRequest *infer = ARENA_NEW(&request->job.arena, InferRequest, 1);
    infer->request = request;
    infer->inference = inference_new(&request->job, named_model(request));
    infer->body =
        v2_request_read(infer->inference->served, (String){request->body, request->body_length},
                        request_header(request, V2_HEADER_LENGTH));
    protocol_submit(&infer->body.call, infer->inference, reply_outputs, infer);
}

#define V2_ROUTE(method, path, ...)                      \
    {                                                    \
        method, "/v2" path, __VA_ARGS__, .lenient = true \
    }
#define MODEL_ROUTES(method, path, ...)                    \
    V2_ROUTE(method, "/models/{model}" path, __VA_ARGS__), \
        V2_ROUTE(method, "/models/{model}/versions/{version}" path, __VA_ARGS__)

static const Route routes[] = {
    V2_ROUTE("GET", "", get_server, ROUTE_IMMEDIATE,
             .reply = "name:string version:string extensions:[string]",
             .summary = "The server's name, version and extensions"),
    V2_ROUTE("GET", "/health/live", get_live, ROUTE_IMMEDIATE, .open = true,
             .reply = "live:boolean", .summary = "200 while the process runs"),
    V2_ROUTE("GET", "/health/ready", get_ready, ROUTE_IMMEDIATE, .open = true,
             .reply = "ready:boolean",
             .summary = "200 from when the models have loaded to SIGTERM"),
    V2_ROUTE("GET", "/models/stats", get_stats, ROUTE_MONITOR, .reply = "model_stats:[object]",
             .summary = "Statistics of all models"),
    MODEL_ROUTES("GET", "", get_metadata, ROUTE_IMMEDIATE,
                 .reply = "name:string versions:[string] platform:string inputs:[object] "
                          "outputs:[object]",
                 .summary = "A model's inputs and outputs"),
    MODEL_ROUTES("GET", "/ready", get_model_ready, ROUTE_IMMEDIATE,
                 .reply = "name:string ready:boolean", .summary = "200 if the model is serving"),
    MODEL_ROUTES("GET", "/config", get_config, ROUTE_IMMEDIATE,
                 .reply = "name:string platform:string backend:string version_policy:object "
                          "max_batch_size:integer input:[object] output:[object] "
                          "instance_group:[object] default_model_filename:string parameters:object "
                          "model_transaction_policy:object dynamic_batching?:object",
                 .summary = "The configuration in force"),
    MODEL_ROUTES("GET", "/stats", get_stats, ROUTE_IMMEDIATE, .reply = "model_stats:[object]",
                 .summary = "A model's statistics"),
    MODEL_ROUTES("POST", "/infer", post_infer, ROUTE_SMALL_BODY, .takes_binary = true,
                 .body = "id?:string parameters?:object inputs?:[object] outputs?:[object]",
                 .reply = "model_name:string model_version:string id?:string outputs:[object]",
                 .summary = "Run a model"),
};

ROUTE_GROUP(routes, .tag = "v2")
