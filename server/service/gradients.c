#include "server/service/gradients.h"

#include <string.h>

#include "ir/support/clock.h"
#include "runtime/inspect/integrated.h"
#include "server/models/registry.h"
#include "server/service/visibility.h"

static Names without_repeats(Arena *arena, Names given)
{
    const char **names = ARENA_NEW(arena, const char *, given.count);
    Dict seen = {0};
    int count = 0;
    for (int i = 0; i < given.count; i++) {
        if (dict_get(&seen, given.items[i]))
            continue;
        dict_put(arena, &seen, given.items[i], &seen);
        names[count++] = given.items[i];
    }
    return (Names){names, count};
}

static Names given_names(Arena *arena, const InferCall *call)
{
    VEC(const char *) names = {0};
    for (int i = 0; i < call->inputs.count; i++)
        vec_push(arena, &names, call->inputs.items[i].name);
    for (int i = 0; i < call->reads.count; i++)
        vec_push(arena, &names, call->reads.items[i].name);
    return (Names){names.items, names.count};
}

/* An input that the request may leave out, and does, has no shape for its zeros. */
static Names default_wrt(const InferCall *call)
{
    const Inference *inference = call->inference;
    const Module *module = model_module(inference->served->model);
    Arena *arena = &inference->job->arena;
    Names given = given_names(arena, call);
    const char **names = ARENA_NEW(arena, const char *, module->inputs.count + given.count);
    int count = 0, floats = 0;
    for (int i = 0; i < module->inputs.count; i++) {
        const Port *port = &module->inputs.items[i];
        if (port_is_optional(port) || !dtype_in(port->type.dtype, FLOAT_TYPES))
            continue;
        floats++;
        if (call->items || names_find(given, port->name) >= 0)
            names[count++] = port->name;
    }
    for (int i = 0; i < given.count; i++) {
        const Expr *inner = dict_get(&module->values, given.items[i]);
        if (!model_input(inference->served->model, given.items[i]) &&
            dtype_in(inner->type.dtype, FLOAT_TYPES) && !is_float_weight(inner))
            names[count++] = given.items[i];
    }
    require(floats > 0 || count > 0,
            "model '%s' has no float input, so `wrt` must name a weight or a value "
            "inside it, such as an embedding's output",
            inference->served->name);
    return (Names){names, count};
}

void gradients_choose_wrt(GradientCall *call, Names wrt)
{
    Inference *inference = call->infer->inference;
    Arena *arena = &inference->job->arena;
    const Model *model = inference->served->model;
    wrt = wrt.items ? without_repeats(arena, wrt) : default_wrt(call->infer);
    /* A weight's gradient does not show the weight, as its attribution would. */
    const Overlay *overlay = inference->run.overlay;
    for (int i = 0; i < wrt.count; i++) {
        bool is_weight = is_constant(dict_get(&model_module(model)->values, wrt.items[i])) ||
                         (overlay && weight_set_find(&overlay->set, wrt.items[i]));
        if (call->is_integrated || !is_weight)
            visible_value(model, wrt.items[i]);
    }
    inference->query.wrt = wrt;
    call->baselines = ARENA_NEW(arena, const Tensor *, wrt.count);
}

const Tensor **gradients_baseline(GradientCall *call, const char *name)
{
    int place = names_find(call->infer->inference->query.wrt, name);
    require(place >= 0, "baselines: '%s' is not in wrt", name);
    return &call->baselines[place];
}

static void integrate(void *context)
{
    GradientCall *call = context;
    Inference *inference = call->infer->inference;
    call->convergence_delta = model_integrate(inference->served->model, &inference->query,
                                              &(Integration){call->steps, call->baselines},
                                              &inference->run, &inference->answer);
}

void gradients_submit(GradientCall *call, Continuation answer, void *context)
{
    Inference *inference = call->infer->inference;
    inference->query.seeds = call->seeds.items;
    inference->query.seed_count = call->seeds.count;
    inference->compute = call->is_integrated ? integrate : NULL;
    inference->compute_context = call;
    infer_submit(call->infer, answer, context);
}

void backward_add_seed(BackwardCall *call, SlotAddress slot, Operand value)
{
    visit_await(call->visit, (Operand){.slot = slot});
    vec_push(&call->visit->job->arena, &call->seeds,
             (SlotSeed){slot.handle, slot.index, visit_await(call->visit, value)});
}

void backward_want_weights(BackwardCall *call, const char *model, Names weights)
{
    Arena *arena = &call->visit->job->arena;
    ServedModels versions = registry_list(arena, model);
    vec_push(arena, &call->weights,
             (WeightGradients){model, without_repeats(arena, weights),
                               versions.count ? served_callee(versions.items[versions.count - 1])
                                              : (Callee){0}});
    if (call->pass.optimizer.kind)
        turn_add_weights(arena, &call->visit->turn, model);
}

typedef struct {
    BackwardCall *call;
    Continuation answer;
    void *context;
    Walkback *walkback;
    const SessionCall *next; /* or NULL */
    Query query;
    Arena *one_call; /* holds that query, and its answer */
    Arena *one_turn; /* holds the child job */
    Job *child;
    Inference *inference;
    bool is_admitted;
} GoingBack;

static void find_next_call(GoingBack *back)
{
    back->next = backward_next(back->walkback, back->one_call, &back->query);
}

static void run_calls(void *context)
{
    GoingBack *back = context;
    Inference *inference = back->inference;
    for (int64_t until_ns = clock_ns() + INFERENCE_TURN_NS;;) {
        inference->run.overlay = back->next->overlay;
        Answer answer =
            model_run(back->one_call, inference->served->model, &back->query, &inference->run);
        backward_add(back->walkback, &answer);
        find_next_call(back);
        if (!back->next || back->next->callee.owner != inference->served || clock_ns() >= until_ns)
            return;
        inference->query = back->query;
        inference_repeats(inference);
    }
}

static void end_turn(void *context)
{
    ((GoingBack *)context)->is_admitted = true;
}

static void queue_for_turn(void *context)
{
    GoingBack *back = context;
    ServedModel *served = back->next->callee.owner;
    Inference *inference = back->inference = back->is_admitted
                                                 ? inference_new_admitted(back->child, served)
                                                 : inference_new(back->child, served);
    inference->query = back->query;
    inference->compute = run_calls;
    inference->compute_context = back;
    inference_submit(inference, end_turn, back);
}

static void commit(void *walkback)
{
    backward_commit(walkback);
}

static void go_on_back(void *context)
{
    GoingBack *back = context;
    Visit *visit = back->call->visit;
    arena_reset(back->one_turn);
    if (!back->next) {
        backward_update(back->walkback);
        back->answer(back->context);
        visit_enter(visit, commit, back->walkback);
        return;
    }
    back->child = job_spawn(visit->job, back->one_turn);
    job_continue(back->child, &session_queue, queue_for_turn, back);
    job_continue(visit->job, &session_queue, go_on_back, back);
}

static void begin(void *context)
{
    GoingBack *back = context;
    Visit *visit = back->call->visit;
    back->walkback = backward_begin(visit->session, &back->call->pass, &visit->job->arena);
}

static void begin_when_ready(void *context)
{
    GoingBack *back = context;
    Visit *visit = back->call->visit;
    if (!visit_is_ready(visit, begin_when_ready, back))
        return;
    stop_watch_during(visit->job->deadline_ns, &visit->job->cancelled, begin, back);
    back->one_call = arena_child(&visit->job->arena);
    back->one_turn = arena_child(&visit->job->arena);
    find_next_call(back);
    go_on_back(back);
}

void backward_submit(BackwardCall *call, Continuation answer, void *context)
{
    BackwardPass *pass = &call->pass;
    require(!pass->optimizer.kind || call->weights.count > 0,
            "an optimizer needs 'wrt', with the model and the weights that it is to update");
    *pass = (BackwardPass){pass->source,        call->seeds.items,   call->seeds.count,
                           call->weights.items, call->weights.count, pass->arrays,
                           pass->optimizer};
    GoingBack *back = ARENA_NEW(&call->visit->job->arena, GoingBack, 1);
    *back = (GoingBack){call, answer, context};
    begin_when_ready(back);
}
