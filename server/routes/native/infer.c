/* POST /infer and GET /models. */
#include "server/routes/native/infer.h"

#include "server/http/route.h"
#include "server/models/registry.h"
#include "server/routes/native/sessions.h"

static void reply_outputs(Inference *inference)
{
    reply_json(inference->request, inference_reply(inference));
}

void infer_and_reply(Inference *inference)
{
    json_t *body = inference->body;
    if (field(body, "session")) {
        feature_require(FEATURE_SESSIONS, "'session'");
        session_infer(inference);
        return;
    }
    require(!field(body, "store") && !field_bool(body, "record", false),
            "'store' and 'record' need a 'session'");
    inference_start(inference, reply_outputs);
}

static void post_infer(Request *request)
{
    infer_and_reply(inference_read(request, request_json(request)));
}

static json_t *ports_to_json(const Module *module, const Port *ports, int count, bool are_inputs)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        if (are_inputs && port_is_optional(&ports[i]))
            continue;
        json_t *port = json_pack("{so}", "name", json_text(ports[i].name));
        type_to_json(port, &ports[i].type, module);
        json_add(list, port);
    }
    return list;
}

static void get_models(Request *request)
{
    ServedModels all = registry_list(&request->arena, NULL);
    json_t *models = json_array(), *versions = json_array();
    for (int i = 0; i < all.count; i++) {
        const ServedModel *served = all.items[i];
        json_add(versions, json_text(served->version));
        if (i + 1 < all.count && all.items[i + 1]->name == served->name)
            continue;
        const Module *module = model_module(served->model);
        json_add(
            models,
            json_pack("{so ss so so so}", "name", json_text(served->name), "version",
                      served->version, "versions", versions, "inputs",
                      ports_to_json(module, module->inputs.items, module->inputs.count, true),
                      "outputs",
                      ports_to_json(module, module->outputs.items, module->outputs.count, false)));
        versions = json_array();
    }
    reply_json(request, json_pack("{so}", "models", models));
}

static const Route routes[] = {
    {"POST", "/infer", post_infer, ROUTE_SMALL_BODY, .body = SESSION_INFER_BODY,
     .reply = INFER_REPLY, .summary = "Run a model"},
    {"GET", "/models", get_models, ROUTE_IMMEDIATE, .reply = "models:[object]",
     .summary = "List the models, with the inputs and outputs of each one's highest version"},
};

ROUTE_GROUP(routes, .tag = "inference")
