/* POST /infer in a session: inputs from slots, outputs to slots, and the tape. */
#include "runtime/session/tape.h"
#include "server/routes/native/gradients.h"
#include "server/routes/native/sessions.h"

typedef struct {
    SessionRequest s;
    SessionCall call;
    int shown;      /* how many of the query's outputs go in the reply */
    int *stored;    /* for each store, its place among the query's outputs */
    Arena *attempt; /* holds what one run read and made */
} SessionInference;

static void read_inputs(const Inference *inference, SessionInference *si)
{
    Arena *arena = &inference->request->arena;
    const Query *query = &inference->query;
    SessionCall *call = &si->call;
    call->inputs = ARENA_NEW(arena, CallValue, query->input_count + inference->slots.count);
    for (int i = 0; i < query->input_count; i++)
        call->inputs[call->input_count++] =
            (CallValue){query->inputs[i].name, {query->inputs[i].tensor}};
    for (int i = 0; i < inference->slots.count; i++) {
        const SlotInput *input = &inference->slots.items[i];
        const char *what = arena_printf(arena, "input '%s'", input->port->name);
        call->inputs[call->input_count++] =
            (CallValue){input->port->name, slot_from_json(&si->s, input->slot, "", what)};
    }
}

/* The query's outputs become those of the reply, and then the ones that are only stored. */
static void read_stores(Inference *inference, SessionInference *si)
{
    Arena *arena = &inference->request->arena;
    json_t *given = field(inference->body, "store");
    json_t *stores = given ? value_object(given, "store") : json_object();
    VEC(const char *) outputs = {0};
    Names asked = inference->query.outputs;
    for (int i = 0; i < asked.count; i++)
        vec_push(arena, &outputs, asked.items[i]);
    const Module *module = model_module(si->call.model);
    for (int i = 0; !asked.items && i < module->outputs.count; i++)
        if (!json_object_get(stores, module->outputs.items[i].name))
            vec_push(arena, &outputs, module->outputs.items[i].name);
    si->shown = outputs.count;

    si->call.stores = ARENA_NEW(arena, CallValue, json_object_size(stores));
    si->stored = ARENA_NEW(arena, int, json_object_size(stores));
    const char *name;
    json_t *slot;
    json_object_foreach(stores, name, slot)
    {
        visible_value(si->call.model, name);
        int place = names_find((Names){outputs.items, si->shown}, name);
        si->stored[si->call.store_count] = place < 0 ? outputs.count : place;
        if (place < 0)
            vec_push(arena, &outputs, name);
        const char *what = arena_printf(arena, "the store of '%s'", name);
        si->call.stores[si->call.store_count++] =
            (CallValue){name, slot_from_json(&si->s, slot, "", what)};
    }
    if (outputs.count > 0)
        inference->query.outputs = (Names){outputs.items, outputs.count};
}

static void run_on_slots(Request *request);

/* If another request changed a slot that this one read, it starts again from the new value. */
static void finish(Inference *inference)
{
    SessionInference *si = inference->context;
    for (int i = 0; i < si->call.store_count; i++)
        si->call.stores[i].value.tensor = inference->answer.outputs[si->stored[i]].tensor;
    inference->answer.output_count = si->shown;
    reply_json(inference->request, inference_reply(inference));
    if (session_call_commit(si->s.session, si->attempt, &si->call))
        return;
    inference->request->reply = (Reply){0};
    request_continue(inference->request, NULL, run_on_slots);
}

static void run_on_slots(Request *request)
{
    Inference *inference = request->state;
    SessionInference *si = inference->context;
    if (!flows_reached(&si->s, run_on_slots))
        return;
    arena_reset(si->attempt);
    session_call_prepare(si->s.session, si->attempt, &si->call);
    NamedTensor *inputs = ARENA_NEW(si->attempt, NamedTensor, si->call.input_count);
    for (int i = 0; i < si->call.input_count; i++)
        inputs[i] = (NamedTensor){si->call.inputs[i].name, si->call.inputs[i].value.tensor};
    inference->query.inputs = inputs;
    inference->query.input_count = si->call.input_count;
    inference->run.arena = si->attempt;
    inference_start(inference, finish);
}

void session_infer(Inference *inference)
{
    Request *request = inference->request;
    json_t *body = inference->body;
    SessionInference *si = inference->context = ARENA_NEW(&request->arena, SessionInference, 1);
    si->s = session_request(request, field_string(body, "session", ""), body);
    si->attempt = arena_child(&request->arena);
    si->call = (SessionCall){inference->served->model, inference->served->name,
                             .record = field_bool(body, "record", false)};
    if (si->call.record)
        feature_require(FEATURE_GRADIENTS, "recording a call");
    read_inputs(inference, si);
    read_stores(inference, si);
    /* The I/O thread must not wait for a session's lock. */
    if (request->on_io_thread)
        request_continue(request, NULL, run_on_slots);
    else
        run_on_slots(request);
}
