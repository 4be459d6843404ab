/* POST /infer and GET /models. */
#include "server/routes/native/infer.h"

#include <inttypes.h>

#include "ir/support/stop.h"
#include "server/core/reactor.h"
#include "server/routes/native/sessions.h"
#include "server/routes/native/upload.h"
#include "server/service/catalog.h"
#include "server/service/visibility.h"

static const char *read_version(const Value *body)
{
    const Value *version = field(body, "version");
    if (version && version->kind == VALUE_INTEGER)
        return arena_printf(json_arena(), "%" PRId64, value_int(version, "version"));
    return field_string(body, "version", NULL);
}

static void read_input(InferCall *call, const Value *body, const Value *value)
{
    const char *name = value->key, *what = arena_printf(json_arena(), "input '%s'", name);
    const Model *model = call->inference->served->model;
    const Type *type = feedable_type(model, name);
    if (type->dtype == DT_MAP || !field(value, "array")) {
        infer_add_input(call, name, tensor_from_json(value, type, what));
        return;
    }
    require(call->visit, "%s names a slot, but there is no 'session'", what);
    call->inference->query.feeds_any_value |= !model_input(model, name);
    vec_push(json_arena(), &call->reads,
             (SlotBinding){name, slot_from_json(body, value, "", what)});
}

static void read_stores(InferCall *call, const Value *body)
{
    call->record = field_bool(body, "record", false);
    require(call->visit || (!field(body, "store") && !call->record),
            "'store' and 'record' need a 'session'");
    Values stores = value_members(field(body, "store"), "store");
    for (int i = 0; i < stores.count; i++) {
        const Value *slot = &stores.items[i];
        const char *what = arena_printf(json_arena(), "the store of '%s'", slot->key);
        vec_push(json_arena(), &call->stores,
                 (SlotBinding){slot->key, slot_from_json(body, slot, "", what)});
    }
}

InferRequest *infer_read_options(Request *request, const Value *body)
{
    request_read_timeout(request, body);
    const char *session = field_string(body, "session", request_parameter(request, "session"));
    InferCall *call = infer_open(&request->job, (ModelChoice){field_string(body, "model", NULL),
                                                              read_version(body), session,
                                                              field_string(body, "adapter", NULL)});
    InferRequest *infer = ARENA_NEW(&request->job.arena, InferRequest, 1);
    *infer = (InferRequest){request, body, reply_form_from_json(body), call};
    if (field(body, "outputs"))
        infer_choose_outputs(call, value_names(field(body, "outputs"), "outputs"));
    return infer;
}

typedef struct {
    const InferRequest *infer;
    const Upload *upload; /* or NULL */
} ItemSource;

static void add_items(void *context)
{
    const ItemSource *source = context;
    const InferRequest *infer = source->infer;
    const Task *task = infer->call->inference->served->task;
    Items items;
    if (source->upload)
        items = upload_items(source->upload, task);
    else if (!items_from_json(infer->body, task, &items))
        return;
    infer_add_items(infer->call, items, item_options_from_json(infer->body));
}

/* A large table takes seconds to read, so that stops at the deadline, or when the client goes. */
static void read_items(const InferRequest *infer, const Upload *upload)
{
    const Job *job = &infer->request->job;
    stop_watch_during(job->deadline_ns, &job->cancelled, add_items, &(ItemSource){infer, upload});
}

void infer_read_inputs(InferRequest *infer)
{
    const Value *body = infer->body;
    InferCall *call = infer->call;
    read_items(infer, NULL);
    Values inputs = value_members(field(body, "inputs"), "inputs");
    for (int i = 0; i < inputs.count; i++)
        read_input(call, body, &inputs.items[i]);
    read_stores(call, body);
}

InferRequest *infer_read(Request *request, const Value *body)
{
    InferRequest *infer = infer_read_options(request, body);
    infer_read_inputs(infer);
    return infer;
}

InferRequest *infer_read_upload(Request *request, const Upload *upload)
{
    InferRequest *infer = infer_read_options(request, upload->options);
    read_items(infer, upload);
    return infer;
}

json_t *infer_reply(const InferRequest *infer)
{
    const InferCall *call = infer->call;
    return infer_reply_to_json(call->inference->served, call->items,
                               (ItemsAnswer){call->results, call->inference->answer}, infer->form);
}

static void reply_outputs(void *context)
{
    const InferRequest *infer = context;
    reply_json(infer->request, infer_reply(infer));
}

typedef struct {
    Request *request;
    const Upload *upload; /* or NULL */
    const Value *body;
} Posted;

static void read_and_submit(void *context)
{
    const Posted *posted = context;
    InferRequest *infer = posted->upload ? infer_read_upload(posted->request, posted->upload)
                                         : infer_read(posted->request, posted->body);
    infer_submit(infer->call, reply_outputs, infer);
}

static void post_infer(Request *request)
{
    const Upload *upload = request_upload(request);
    Posted posted = {request, upload, upload ? upload->options : request_json(request)};
    if (!is_io_thread() || !field(posted.body, "session")) {
        read_and_submit(&posted);
        return;
    }
    request_read_timeout(request, posted.body);
    job_continue(&request->job, &session_queue, read_and_submit,
                 arena_copy(&request->job.arena, &posted, 1, sizeof posted));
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

static void adapters_to_json(json_t *model, const Adapters *adapters)
{
    json_t *names = json_array();
    for (int i = 0; i < adapters->all.count; i++)
        if (!adapters->all.items[i]->problem)
            json_add(names, json_text(adapters->all.items[i]->name));
    if (json_array_size(names) > 0)
        json_put(model, "adapters", names);
}

static void get_models(Request *request)
{
    ServedModels all = catalog_versions(&request->job.arena, NULL, NULL);
    json_t *models = json_array(), *versions = json_array();
    for (int i = 0; i < all.count; i++) {
        const ServedModel *served = all.items[i];
        json_add(versions, json_text(served->version));
        if (i + 1 < all.count && all.items[i + 1]->name == served->name)
            continue;
        const Module *module = model_module(served->model);
        json_t *model = json_pack(
            "{so ss so so so}", "name", json_text(served->name), "version", served->version,
            "versions", versions, "inputs",
            ports_to_json(module, module->inputs.items, module->inputs.count, true), "outputs",
            ports_to_json(module, module->outputs.items, module->outputs.count, false));
        task_to_json(model, served->task);
        adapters_to_json(model, &served->adapters);
        json_add(models, model);
        versions = json_array();
    }
    reply_json(request, json_pack("{so}", "models", models));
}

static const Route routes[] = {
    {"POST", "/infer", post_infer, ROUTE_SMALL_BODY, .takes_uploads = true, .query = UPLOAD_QUERY,
     .body = SESSION_INFER_BODY, .reply = INFER_REPLY, .summary = "Run a model"},
    {"GET", "/models", get_models, ROUTE_MONITOR, .reply = "models:[object]",
     .summary = "List the models, with the inputs and outputs of each one's highest version"},
};

ROUTE_GROUP(routes, .tag = "inference")
