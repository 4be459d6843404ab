#include "server/service/training.h"

#include <inttypes.h>

#include "ir/support/clock.h"
#include "server/models/registry.h"
#include "server/service/ensemble.h"
#include "task/examples.h"

typedef struct {
    TrainCall *call;
    Continuation answer;
    void *context;
    Trainer *trainer;
    int64_t steps_done;
    Timeline first_turn;
} Training;

static void watching(const Job *job, Continuation body, void *context)
{
    stop_watch_during(job->deadline_ns, &job->cancelled, body, context);
}

static WeightChange change_of(const TrainCall *call)
{
    return (WeightChange){served_callee(call->infer->inference->served), call->learner};
}

static void apply_change(Transaction *t, void *change)
{
    session_change_weights(t, change, 1);
}

static void commit(void *context)
{
    const TrainCall *call = context;
    WeightChange change = change_of(call);
    session_apply(call->infer->visit->session, &call->infer->visit->job->arena, apply_change,
                  &change);
}

static Examples examples_of(TrainCall *call)
{
    const InferCall *infer = call->infer;
    Inference *inference = infer->inference;
    const ServedModel *served = inference->served;
    Arena *arena = inference->run.arena;
    if (call->prompts.texts)
        return examples_of_prompts(arena, served->task, &call->prompts);
    if (infer->items)
        return examples_of_items(arena, served->task, infer->items, &infer->options);
    return examples_of_tensors(served->model, &inference->query, call->lesson.batch_size);
}

static void take_steps(void *context)
{
    Training *t = context;
    TrainCall *call = t->call;
    Inference *inference = call->infer->inference;
    int64_t until_ns = clock_ns() + INFERENCE_TURN_NS;
    if (!t->trainer && call->lesson.steps > 0) {
        call->lesson.examples = examples_of(call);
        t->trainer =
            trainer_new(inference->served->model, &call->learner, &call->lesson, &inference->run);
    }
    for (bool goes_on = true; goes_on && t->steps_done < call->lesson.steps;) {
        call->losses[t->steps_done++] = (float)trainer_step(t->trainer);
        goes_on = clock_ns() < until_ns;
    }
    if (t->steps_done == call->lesson.steps)
        learner_require_finite(&call->learner);
}

static void take_turn(void *context)
{
    const Training *t = context;
    const Visit *visit = t->call->infer->visit;
    session_require_alive(visit->session);
    watching(visit->job, take_steps, context);
}

/* Other requests for the model get their turns in between. All of it is one inference. */
static void end_turn(void *context)
{
    Training *t = context;
    Inference *inference = t->call->infer->inference;
    if (!inference->is_admitted)
        t->first_turn = inference->timeline;
    inference->is_admitted = true;
    if (t->steps_done < t->call->lesson.steps) {
        inference_submit(inference, end_turn, t);
        return;
    }
    inference->timeline.queued_ns = t->first_turn.queued_ns;
    inference->timeline.started_ns = t->first_turn.started_ns;
    t->answer(t->context);
    visit_enter(t->call->infer->visit, commit, t->call);
}

static void start_learner(void *context)
{
    TrainCall *call = context;
    const Inference *inference = call->infer->inference;
    require_no_ensemble(inference->served);
    Arena *arena = &inference->job->arena;
    Session *session = call->infer->visit->session;
    const Module *module = model_module(inference->served->model);
    WeightSet set = {.alpha = call->alpha};
    if (call->weights.items)
        weight_set_add_wholes(arena, &set, module, call->weights);
    if (call->lora_match.items)
        weight_set_add_factors(arena, &set, module, call->lora_match, call->rank);
    WeightChange change = change_of(call);
    Learner start = {inference->adapter ? inference->adapter->overlay : NULL};
    call->learner = change.learner = session_learner(session, arena, &change.callee, &set, &start,
                                                     call->optimizer, (uint64_t)call->seed);
    session_require_room(session, arena, &change);
}

static void begin_when_ready(void *context)
{
    Training *t = context;
    InferCall *infer = t->call->infer;
    if (!visit_is_ready(infer->visit, begin_when_ready, t))
        return;
    watching(infer->visit->job, start_learner, t->call);
    infer->inference->compute = take_turn;
    infer->inference->compute_context = t;
    inference_submit(infer->inference, end_turn, t);
}

void train_submit(TrainCall *call, Continuation answer, void *context)
{
    InferCall *infer = call->infer;
    Arena *arena = &infer->inference->job->arena;
    int64_t steps = call->lesson.steps;
    require(steps >= 0 && steps <= MOST_TRAINING_STEPS, "steps is %" PRId64 ", expected 0 to %d",
            steps, MOST_TRAINING_STEPS);
    require(infer->reads.count == 0,
            "an input to train on is a tensor; for slots, record the calls and go backward");
    require(!steps || infer->items || infer->inputs.count || call->prompts.texts,
            "there is nothing to train on: give 'text', 'images', 'rows' or 'inputs'");
    require(!steps || call->lesson.loss.kind, "the body: 'loss' is missing");
    call->losses = ARENA_NEW(arena, float, steps);
    Training *t = ARENA_NEW(arena, Training, 1);
    *t = (Training){call, answer, context};
    turn_add_weights(arena, &infer->visit->turn, infer->inference->served->name);
    visit_enter(infer->visit, begin_when_ready, t);
}

/* --- Files --- */

typedef struct {
    Visit *visit;
    ServedModel *served;
    String file;
    WeightChange change;
} Transfer;

static const SessionWeights *required_weights(Visit *visit, const char *model)
{
    const SessionWeights *own = session_weights(visit->session, &visit->job->arena, model);
    if (!own)
        raise_error(ERR_NOT_FOUND, "the session has no weights of its own for model '%.200s'",
                    model);
    return own;
}

static void write_file(void *context)
{
    Transfer *t = context;
    t->file = adapter_file_write(t->served->adapters.base, t->change.learner.overlay);
}

String weights_download(Visit *visit, const char *model)
{
    const SessionWeights *own = required_weights(visit, model);
    Transfer transfer = {visit, own->callee.owner, .change.learner = own->learner};
    watching(visit->job, write_file, &transfer);
    return transfer.file;
}

static void change_when_ready(void *context)
{
    Transfer *t = context;
    if (!visit_is_ready(t->visit, change_when_ready, t))
        return;
    if (!t->change.learner.overlay)
        required_weights(t->visit, t->change.callee.name);
    session_apply(t->visit->session, &t->visit->job->arena, apply_change, &t->change);
}

static void submit_change(Transfer transfer)
{
    Arena *arena = &transfer.visit->job->arena;
    turn_add_weights(arena, &transfer.visit->turn, transfer.change.callee.name);
    visit_enter(transfer.visit, change_when_ready,
                arena_copy(arena, &transfer, 1, sizeof transfer));
}

static void read_file(void *context)
{
    Transfer *t = context;
    WeightSet set = adapter_file_read(t->served->adapters.base, t->file);
    t->change =
        (WeightChange){served_callee(t->served), {overlay_new(&t->visit->job->arena, &set)}};
}

static void read_file_by_name(void *context)
{
    Error err;
    if (attempt(read_file, context, &err))
        return;
    fail_within(&err, "the file");
    raise_again(&err);
}

void weights_upload(Visit *visit, const char *model, const char *version, String file)
{
    Transfer transfer = {visit, registry_find(&visit->job->arena, model, version), file};
    watching(visit->job, read_file_by_name, &transfer);
    submit_change(transfer);
}

void weights_remove(Visit *visit, const char *model)
{
    submit_change((Transfer){visit, .change.callee.name = model});
}
