/* Triton's model repository extension. */
#include <string.h>

#include "server/http/route.h"
#include "server/models/loader.h"
#include "server/models/locations.h"
#include "server/models/registry.h"

/* Loads go one at a time, and must not take the general lane's places while they wait. */
static Lane changes = {"model loads", 1, 256, .strict = true};

static json_t *index_entry(const char *name, const char *state, const char *reason)
{
    return json_pack("{so ss so}", "name", json_text(name), "state", state, "reason",
                     json_text(reason ? reason : ""));
}

static void add_unserved(json_t *index, Arena *arena, ModelStatuses statuses)
{
    Dict known = {0};
    for (ModelStatus *status = statuses.items; status && status < statuses.items + statuses.count;
         status++) {
        dict_put(arena, &known, status->name, status);
        if (status->state != MODEL_READY)
            json_add(index,
                     index_entry(status->name,
                                 status->state == MODEL_LOADING ? "LOADING" : "UNAVAILABLE",
                                 status->state == MODEL_UNLOADED ? "unloaded" : status->reason));
    }
    ModelSources sources = sources_scan(arena);
    for (int i = 0; i < sources.count; i++)
        if (!dict_get(&known, sources.items[i].name))
            json_add(index, json_pack("{so}", "name", json_text(sources.items[i].name)));
}

static void post_index(Request *request)
{
    Arena *arena = &request->arena;
    bool only_ready = field_bool(request_json(request), "ready", false);
    ModelStatuses statuses = registry_statuses(arena);
    json_t *index = json_array();
    for (int i = 0; i < statuses.count; i++) {
        const ModelStatus *status = &statuses.items[i];
        ServedModels versions = registry_list(arena, status->name);
        for (int j = 0; status->state == MODEL_READY && j < versions.count; j++) {
            json_t *entry = index_entry(status->name, "READY", status->reason);
            json_put(entry, "version", json_text(versions.items[j]->version));
            json_add(index, entry);
        }
    }
    if (!only_ready)
        add_unserved(index, arena, statuses);
    reply_json(request, index);
}

static void load(Request *request)
{
    json_t *parameters = field(request_json(request), "parameters"), *value;
    const char *key;
    json_object_foreach(parameters, key, value)
    {
        if (strncmp(key, "file:", 5) == 0)
            raise_error(ERR_UNSUPPORTED,
                        "'%s': models cannot be uploaded; put the file in the "
                        "repository and then load it",
                        key);
    }
    const char *config = field_string(parameters, "config", "");
    loader_load(&request->arena, request_parameter(request, "model"),
                (String){*config ? config : NULL, strlen(config)});
    reply_bytes(request, NULL, "", 0);
}

static void unload(Request *request)
{
    loader_unload(&request->arena, request_parameter(request, "model"));
    reply_bytes(request, NULL, "", 0);
}

static void queue_change(Request *request, RequestStep change)
{
    if (!settings.model_control)
        raise_error(ERR_FORBIDDEN, "loading and unloading are switched off; see --model-control");
    request_continue(request, &changes, change);
}

static void post_load(Request *request)
{
    queue_change(request, load);
}

static void post_unload(Request *request)
{
    queue_change(request, unload);
}

static const Route routes[] = {
    {"POST", "/v2/repository/index", post_index, .lenient = true, .body = "ready?:boolean",
     .reply = "[] name:string version?:string state?:string reason?:string",
     .summary = "The models of the repository and their states"},
    {"POST", "/v2/repository/models/{model}/load", post_load, ROUTE_SMALL_BODY, .lenient = true,
     .body = "parameters?:object", .empty_reply = true,
     .summary = "Load or reload a model; needs --model-control"},
    {"POST", "/v2/repository/models/{model}/unload", post_unload, ROUTE_SMALL_BODY, .lenient = true,
     .body = "parameters?:object", .empty_reply = true,
     .summary = "Unload a model; needs --model-control"},
};

ROUTE_GROUP(routes, .tag = "repository")
