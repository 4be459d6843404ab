#include "server/service/infer.h"

#include <string.h>

#include "config/settings/settings.h"
#include "server/models/registry.h"
#include "server/service/ensemble.h"
#include "server/service/items.h"
#include "server/service/visibility.h"

/* How long a profile may spend on timing more runs than one. */
static const double timing_seconds = 0.25;

InferCall *infer_open(Job *job, ModelChoice choice)
{
    Arena *arena = &job->arena;
    InferCall *call = ARENA_NEW(arena, InferCall, 1);
    ServedModel *served = choice.model ? NULL : registry_find(arena, NULL, choice.version);
    const SessionWeights *own = NULL;
    if (choice.session) {
        feature_require(FEATURE_SESSIONS, "'session'");
        call->visit = visit_session(job, choice.session);
        own = session_weights(call->visit->session, arena, served ? served->name : choice.model);
    }
    served = own      ? own->callee.owner
             : served ? served
                      : registry_find(arena, choice.model, choice.version);
    if (own && choice.version && *choice.version && strcmp(choice.version, served->version) != 0)
        raise_error(ERR_CONFLICT, "the session's weights are for version %s of model '%s'",
                    served->version, served->name);
    call->inference = inference_new(job, served);
    ensemble_attach(call->inference);
    /* A reload may have brought the adapter since the session's weights held this version back. */
    if (own && choice.adapter && !dict_get(&served->adapters.by_name, choice.adapter))
        adapters_find(&registry_find(arena, served->name, NULL)->adapters, choice.adapter);
    else
        inference_adapt(call->inference, choice.adapter);
    if (own)
        call->inference->run.overlay = own->learner.overlay;
    call->has_own_weights = own;
    if (call->visit)
        call->visit->inference = call->inference;
    return call;
}

void infer_add_input(InferCall *call, const char *name, Tensor tensor)
{
    Inference *inference = call->inference;
    vec_push(&inference->job->arena, &call->inputs, (NamedTensor){name, tensor});
    inference->query.inputs = call->inputs.items;
    inference->query.input_count = call->inputs.count;
    inference->query.feeds_any_value |= !model_input(inference->served->model, name);
}

void infer_add_items(InferCall *call, Items items, ItemOptions options)
{
    task_require_items(call->inference->served->task, items.kind);
    call->items = arena_copy(&call->inference->job->arena, &items, 1, sizeof items);
    call->options = options;
}

void infer_choose_outputs(InferCall *call, Names outputs)
{
    for (int i = 0; i < outputs.count; i++)
        require_visible_output(call->inference->served->model, outputs.items[i]);
    call->inference->query.outputs = outputs;
}

static void run_profile(void *context)
{
    InferCall *call = context;
    Inference *inference = call->inference;
    call->profile =
        model_profile(inference->served->model, &inference->query, &inference->run, timing_seconds);
    inference->answer = call->profile.answer;
}

void infer_layer_by_layer(InferCall *call, int opt_level)
{
    Inference *inference = call->inference;
    inference->query.has_opt_level = opt_level >= 0;
    inference->query.opt_level = MAX(opt_level, 0);
    inference->compute = run_profile;
    inference->compute_context = call;
}

typedef struct {
    InferCall *call;
    Continuation answer;
    void *context;
    Visit *visit;
    SessionCall on_slots;
    int shown;      /* how many of the query's outputs are for the client */
    int *stored;    /* for each store, its place among the query's outputs */
    Arena *one_run; /* holds what a run read and made */
} SessionRun;

static CallValue bind_slot(Visit *visit, SlotNames *uses, const SlotBinding *binding)
{
    vec_push(&visit->job->arena, uses, (SlotName){binding->slot.handle, binding->slot.index});
    return (CallValue){binding->name, visit_await(visit, (Operand){.slot = binding->slot})};
}

static void bind_inputs(SessionRun *run)
{
    const InferCall *call = run->call;
    SessionCall *on_slots = &run->on_slots;
    on_slots->inputs =
        ARENA_NEW(&run->visit->job->arena, CallValue, call->inputs.count + call->reads.count);
    for (int i = 0; i < call->inputs.count; i++)
        on_slots->inputs[on_slots->input_count++] =
            (CallValue){call->inputs.items[i].name, {call->inputs.items[i].tensor}};
    for (int i = 0; i < call->reads.count; i++)
        on_slots->inputs[on_slots->input_count++] =
            bind_slot(run->visit, &run->visit->turn.reads, &call->reads.items[i]);
}

/* The query's outputs become those for the client, and then the ones that are only stored. */
static void bind_stores(SessionRun *run)
{
    Inference *inference = run->call->inference;
    Arena *arena = &inference->job->arena;
    SlotBindings stores = run->call->stores;
    Dict is_stored = {0};
    for (int i = 0; i < stores.count; i++)
        dict_put(arena, &is_stored, stores.items[i].name, &stores.items[i]);
    VEC(const char *) outputs = {0};
    Names asked = inference->query.outputs;
    for (int i = 0; i < asked.count; i++)
        vec_push(arena, &outputs, asked.items[i]);
    const Module *module = model_module(inference->served->model);
    for (int i = 0; !asked.items && i < module->outputs.count; i++)
        if (!dict_get(&is_stored, module->outputs.items[i].name))
            vec_push(arena, &outputs, module->outputs.items[i].name);
    run->shown = outputs.count;

    run->on_slots.stores = ARENA_NEW(arena, CallValue, stores.count);
    run->on_slots.store_count = stores.count;
    run->stored = ARENA_NEW(arena, int, stores.count);
    for (int i = 0; i < stores.count; i++) {
        const char *name = stores.items[i].name;
        visible_value(inference->served->model, name);
        int place = names_find((Names){outputs.items, run->shown}, name);
        run->stored[i] = place < 0 ? outputs.count : place;
        if (place < 0)
            vec_push(arena, &outputs, name);
        run->on_slots.stores[i] = bind_slot(run->visit, &run->visit->turn.writes, &stores.items[i]);
    }
    if (outputs.count > 0)
        inference->query.outputs = (Names){outputs.items, outputs.count};
}

static void run_on_slots(void *context);

/* If another request changed a slot that this one read, it starts again from the new value. */
static void commit(void *context)
{
    SessionRun *run = context;
    if (session_call_commit(run->visit->session, run->one_run, &run->on_slots))
        return;
    session_turn_insist(&run->visit->turn);
    run_on_slots(run);
}

static void answer_and_commit(void *context)
{
    SessionRun *run = context;
    Inference *inference = run->call->inference;
    for (int i = 0; i < run->on_slots.store_count; i++)
        run->on_slots.stores[i].value.tensor = inference->answer.outputs[run->stored[i]].tensor;
    inference->answer.output_count = run->shown;
    run->answer(run->context);
    visit_enter(run->visit, commit, run);
}

static void run_on_slots(void *context)
{
    SessionRun *run = context;
    if (!visit_is_ready(run->visit, run_on_slots, run))
        return;
    const SessionCall *on_slots = &run->on_slots;
    arena_reset(run->one_run);
    session_call_prepare(run->visit->session, run->one_run, &run->on_slots);
    NamedTensor *inputs = ARENA_NEW(run->one_run, NamedTensor, on_slots->input_count);
    for (int i = 0; i < on_slots->input_count; i++)
        inputs[i] = (NamedTensor){on_slots->inputs[i].name, on_slots->inputs[i].value.tensor};
    Inference *inference = run->call->inference;
    inference->query.inputs = inputs;
    inference->query.input_count = on_slots->input_count;
    inference->run.arena = run->one_run;
    inference_submit(inference, answer_and_commit, run);
}

static void enter_session(SessionRun *run)
{
    const InferCall *call = run->call;
    Job *job = call->inference->job;
    run->visit = call->visit;
    run->one_run = arena_child(&job->arena);
    run->on_slots = (SessionCall){served_callee(call->inference->served), .record = call->record,
                                  call->inference->run.overlay, call->has_own_weights};
    if (call->record)
        feature_require(FEATURE_GRADIENTS, "recording a call");
    call->inference->query.is_exact = call->record; /* as its gradient will be */
    bind_inputs(run);
    bind_stores(run);
    visit_enter(run->visit, run_on_slots, run);
}

void infer_submit(InferCall *call, Continuation answer, void *context)
{
    if (call->items && call->inputs.count == 0) {
        items_submit(call, answer, context);
        return;
    }
    if (!call->visit || (call->items && !infer_uses_slots(call))) {
        inference_submit(call->inference, answer, context);
        return;
    }
    SessionRun *run = ARENA_NEW(&call->inference->job->arena, SessionRun, 1);
    *run = (SessionRun){call, answer, context};
    enter_session(run);
}
