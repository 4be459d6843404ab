/* Open Inference Protocol: health, metadata, configuration, statistics and inference. */
#include "server/codec/v2.h"

#include "server/codec/v2_models.h"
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
    reply_json(request, v2_server_json());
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

static void get_metadata(Request *request)
{
    reply_json(request, v2_metadata_json(named_versions(request)));
}

static void get_config(Request *request)
{
    reply_json(request, v2_config_json(named_model(request)));
}

static void get_stats(Request *request)
{
    reply_json(request, v2_statistics_json(named_versions(request)));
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
                          "model_transaction_policy:object dynamic_batching?:object "
                          "sequence_batching?:object ensemble_scheduling?:object",
                 .summary = "The configuration in force"),
    MODEL_ROUTES("GET", "/stats", get_stats, ROUTE_IMMEDIATE, .reply = "model_stats:[object]",
                 .summary = "A model's statistics"),
    MODEL_ROUTES("POST", "/infer", post_infer, ROUTE_SMALL_BODY, .takes_binary = true,
                 .body = "id?:string parameters?:object inputs?:[object] outputs?:[object]",
                 .reply = "model_name:string model_version:string id?:string outputs:[object]",
                 .summary = "Run a model"),
};

ROUTE_GROUP(routes, .tag = "v2")
