/* Liveness and readiness, as Triton and as gRPC's own health service report them. */
#include <string.h>

#include "config/settings/settings.h"
#include "health.pb-c.h"
#include "server/grpc/methods/message.h"
#include "server/service/catalog.h"

static void check_server(void *unused)
{
    (void)unused;
    require_server_ready();
}

static bool server_is_ready(void)
{
    Error err;
    return attempt(check_server, NULL, &err);
}

static void server_live(Message *message)
{
    Inference__ServerLiveResponse reply = INFERENCE__SERVER_LIVE_RESPONSE__INIT;
    reply.live = true;
    message_reply(message, &reply.base);
}

static void server_ready(Message *message)
{
    Inference__ServerReadyResponse reply = INFERENCE__SERVER_READY_RESPONSE__INIT;
    reply.ready = server_is_ready();
    message_reply(message, &reply.base);
}

static void check_model(void *context)
{
    const Inference__ModelReadyRequest *request = context;
    require_model_ready(ambient_arena(), request->name, unless_empty(request->version));
}

static bool could_be_loaded(Arena *arena, const char *name)
{
    if (settings.loads_by_name)
        return true;
    ModelStatuses all = registry_statuses(arena);
    for (int i = 0; i < all.count; i++)
        if (strcmp(all.items[i].name, name) == 0)
            return true;
    return false;
}

/* Clients expect false before they load a model, and after they unload it. */
static void model_ready(Message *message)
{
    Inference__ModelReadyRequest *request =
        message_request(message, &inference__model_ready_request__descriptor);
    Inference__ModelReadyResponse reply = INFERENCE__MODEL_READY_RESPONSE__INIT;
    Error err;
    reply.ready = attempt(check_model, request, &err);
    if (!reply.ready && err.kind != ERR_UNAVAILABLE &&
        !(err.kind == ERR_NOT_FOUND && could_be_loaded(&message->job.arena, request->name)))
        raise_again(&err);
    message_reply(message, &reply.base);
}

/* Whichever service is named, as in Triton. */
static void check(Message *message)
{
    Grpc__Health__V1__HealthCheckResponse reply = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    reply.status = server_is_ready()
                       ? GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING
                       : GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__NOT_SERVING;
    message_reply(message, &reply.base);
}

static const Method methods[] = {
    {INFERENCE_METHOD("ServerLive"), server_live, METHOD_IMMEDIATE, .open = true},
    {INFERENCE_METHOD("ServerReady"), server_ready, METHOD_IMMEDIATE, .open = true},
    {INFERENCE_METHOD("ModelReady"), model_ready, METHOD_IMMEDIATE},
    {"/grpc.health.v1.Health/Check", check, METHOD_IMMEDIATE, .open = true},
};

METHOD_GROUP(methods)
