/* Metadata, configuration and statistics. */
#include "server/codec/v2_models.h"
#include "server/grpc/methods/message.h"

static void server_metadata(Message *message)
{
    message_reply_json(message, &inference__server_metadata_response__descriptor, v2_server_json());
}

static void model_metadata(Message *message)
{
    const Inference__ModelMetadataRequest *request =
        message_request(message, &inference__model_metadata_request__descriptor);
    ServedModels versions =
        catalog_versions(&message->job.arena, request->name, unless_empty(request->version));
    message_reply_json(message, &inference__model_metadata_response__descriptor,
                       v2_metadata_json(versions));
}

static void model_config(Message *message)
{
    const Inference__ModelConfigRequest *request =
        message_request(message, &inference__model_config_request__descriptor);
    const ServedModel *served =
        registry_find(&message->job.arena, request->name, unless_empty(request->version));
    message_reply_json(message, &inference__model_config_response__descriptor,
                       json_pack("{so}", "config", v2_config_json(served)));
}

static void model_statistics(Message *message)
{
    const Inference__ModelStatisticsRequest *request =
        message_request(message, &inference__model_statistics_request__descriptor);
    const char *name = unless_empty(request->name);
    ServedModels versions =
        catalog_versions(&message->job.arena, name, name ? unless_empty(request->version) : NULL);
    message_reply_json(message, &inference__model_statistics_response__descriptor,
                       v2_statistics_json(versions));
}

static const Method methods[] = {
    {INFERENCE_METHOD("ServerMetadata"), server_metadata, METHOD_IMMEDIATE},
    {INFERENCE_METHOD("ModelMetadata"), model_metadata, METHOD_IMMEDIATE},
    {INFERENCE_METHOD("ModelConfig"), model_config, METHOD_IMMEDIATE},
    {INFERENCE_METHOD("ModelStatistics"), model_statistics, METHOD_MONITOR},
};

METHOD_GROUP(methods)
