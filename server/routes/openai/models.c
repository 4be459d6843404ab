/* GET /v1/models. */
#include <time.h>

#include "server/models/registry.h"
#include "server/routes/openai/errors.h"
#include "server/service/texts.h"

#define MODEL_REPLY "id:string object:string created:integer owned_by:string"

/* A model's age is not known, so all are as old as the daemon. */
static time_t started;

__attribute__((constructor)) static void note_start(void)
{
    started = time(NULL);
}

static json_t *model_to_json(const ServedModel *served, const Adapter *adapter)
{
    return json_pack("{so ss sI ss}", "id",
                     json_text(text_model_name(json_arena(), served, adapter)), "object", "model",
                     "created", (json_int_t)started, "owned_by", "inferd");
}

static void get_models(Request *request)
{
    ServedModels all = registry_list(&request->job.arena, NULL);
    json_t *list = json_array();
    for (int i = 0; i < all.count; i++) {
        const ServedModel *served = all.items[i];
        if (i + 1 < all.count && all.items[i + 1]->name == served->name)
            continue;
        json_add(list, model_to_json(served, NULL));
        for (int k = 0; k < served->adapters.all.count; k++)
            if (!served->adapters.all.items[k]->problem)
                json_add(list, model_to_json(served, served->adapters.all.items[k]));
    }
    reply_json(request, json_pack("{ss so}", "object", "list", "data", list));
}

static void get_model(Request *request)
{
    const Adapter *adapter;
    const ServedModel *served = text_model_find(
        &request->job.arena, request_parameter(request, "model"), USE_ANY, &adapter);
    reply_json(request, model_to_json(served, adapter));
}

static const Route routes[] = {
    {"GET", "/v1/models", get_models, ROUTE_MONITOR, .lenient = true,
     .reply = "object:string data:[object]", .summary = "List the models"},
    {"GET", "/v1/models/{model}", get_model, ROUTE_IMMEDIATE, .lenient = true, .reply = MODEL_REPLY,
     .summary = "One model"},
    {"GET", "/v1/models/{owner}/{model}", get_model, ROUTE_IMMEDIATE, .lenient = true,
     .reply = MODEL_REPLY, .summary = "The same, whoever the owner is"},
};

ROUTE_GROUP(routes, .tag = "openai", .errors = &openai_errors, .is_offered = texts_are_served)
