/* Triton's model repository extension. */
#include <string.h>

#include "server/codec/v2_models.h"
#include "server/http/route.h"
#include "server/service/catalog.h"

static void post_index(Request *request)
{
    IndexEntries index =
        catalog_index(&request->job.arena, field_bool(request_json(request), "ready", false));
    reply_json(request, v2_index_json(index));
}

static void reply_nothing(void *request)
{
    reply_bytes(request, NULL, "", 0);
}

static void post_load(Request *request)
{
    require_model_control();
    const Value *parameters = field(request_json(request), "parameters");
    Values members = parameters && parameters->kind == VALUE_OBJECT
                         ? value_members(parameters, "parameters")
                         : (Values){0};
    for (int i = 0; i < members.count; i++)
        require_no_upload(members.items[i].key);
    const char *config = field_string(parameters, "config", "");
    RepositoryChange change = {request_parameter(request, "model"),
                               .config_json = {*config ? config : NULL, strlen(config)}};
    catalog_change(&request->job, change, reply_nothing, request);
}

static void post_unload(Request *request)
{
    RepositoryChange change = {request_parameter(request, "model"), .unloads = true};
    ServedModels versions = registry_list(&request->job.arena, change.model);
    if (versions.count > 0 && versions.items[0]->ensemble) /* for any other, the body is not read */
        change.with_members =
            field_bool(field(request_json(request), "parameters"), "unload_dependents", false);
    catalog_change(&request->job, change, reply_nothing, request);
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
