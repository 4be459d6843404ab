#include "server/service/generation.h"

#include <sys/random.h>

#include "ir/support/ambient.h"
#include "ir/support/clock.h"
#include "server/core/keys.h"
#include "server/models/registry.h"
#include "server/policies/generation.h"
#include "server/policies/policy.h"
#include "server/service/texts.h"

typedef struct {
    GenerateCall call; /* first, so that a call is its Generating */
    PromptIds *prompts;
    Arena *scratch;
    bool has_started, has_first_token;
} Generating;

bool generation_is_served(void)
{
    return some_model_is_for(USE_GENERATION);
}

/* Its keys and values are not the base's, so it is another owner too. */
static void take_adapter(GenerateCall *call, const Adapter *adapter)
{
    if (adapter->generation_problem)
        raise_coded(ERR_INVALID, "bad_adapter", "adapter '%.200s' cannot generate: %s",
                    adapter->name, adapter->generation_problem);
    call->options.decoder = adapter->decoder;
    call->options.owner.weights = adapter;
}

GenerateCall *generate_open(Job *job, const char *model, const char *adapter, String key)
{
    GenerateCall *call = &ARENA_NEW(&job->arena, Generating, 1)->call;
    call->inference = text_inference_new(job, model, adapter, USE_GENERATION);
    call->generation = task_require_generation(call->inference->served->task);
    call->choices_each = 1;
    Sampling *sampling = &call->options.sampling;
    *sampling = call->generation->spec->sampling;
    if (getrandom(&sampling->seed, sizeof sampling->seed, GRND_NONBLOCK) < 0)
        sampling->seed = (uint64_t)clock_ns();
    keys_digest(key, call->options.owner.bytes);
    if (call->inference->adapter)
        take_adapter(call, call->inference->adapter);
    return call;
}

static int prompt_count(const GenerateCall *call)
{
    return call->chat ? 1 : call->prompts.count;
}

static void make_prompts(void *context)
{
    Generating *g = context;
    GenerateCall *call = &g->call;
    Arena *arena = &call->inference->job->arena;
    g->prompts = ARENA_NEW(arena, PromptIds, prompt_count(call));
    for (int i = 0; i < prompt_count(call); i++) {
        const TextItem *item = call->chat ? NULL : &call->prompts.texts[i];
        g->prompts[i] = !item       ? prompt_from_chat(arena, call->generation, call->chat)
                        : item->ids ? prompt_from_ids(arena, call->generation, item->ids)
                                    : prompt_from_text(arena, call->generation, item->first);
        call->prompt_tokens += g->prompts[i].length;
    }
}

static void prepare(void *context)
{
    const Run *run = &((GenerateCall *)context)->inference->run;
    stop_watch_during(run->deadline_ns, run->cancelled, make_prompts, context);
}

static void note_progress(Generating *g, const Progress *progress)
{
    Inference *inference = g->call.inference;
    if (progress->started_ns && !g->has_started) {
        g->has_started = true;
        inference_starts(inference, progress->started_ns);
    }
    if (progress->first_token_ns && !g->has_first_token) {
        g->has_first_token = true;
        histogram_add(&inference->served->stats->first_token_time,
                      progress->first_token_ns - inference->job->received_ns);
    }
}

static void read_choices(void *context)
{
    Generating *g = context;
    GenerateCall *call = &g->call;
    Job *job = call->inference->job;
    bool has_room = !call->has_room || call->has_room(call), is_finished = true;
    ambient_arena_set(g->scratch);
    for (int i = 0; i < call->choice_count; i++) {
        Choice *choice = &call->choices[i];
        while (has_room && !choice->finish) {
            Delta delta = choice_read(g->scratch, choice);
            note_progress(g, &choice->progress);
            if (delta.count > 0 || choice->finish)
                call->take(call, i, delta);
            arena_reset(g->scratch);
            if (!choice->progress.has_more)
                break;
        }
        is_finished &= choice->finish != FINISH_NONE;
    }
    ambient_arena_set(&job->arena);
    generation_drive(call->inference->served);
    if (!is_finished) {
        job_park(job, INT64_MAX, &general_queue, read_choices, g);
        return;
    }
    call->inference->timeline.computed_ns = clock_ns();
    call->finish(call);
}

static void wake(void *job)
{
    job_wake(job);
}

static void release_choices(void *context)
{
    GenerateCall *call = context;
    for (int i = 0; i < call->choice_count; i++)
        choice_release(&call->choices[i]);
    generation_drive(call->inference->served);
}

static void start_choices(void *context)
{
    Generating *g = context;
    GenerateCall *call = &g->call;
    Inference *inference = call->inference;
    Job *job = inference->job;
    /* Until the cache has room for it, it still counts as waiting in the model's queue. */
    inference->is_admitted = true;
    inference_reserve(inference);
    g->scratch = arena_child(&job->arena);
    call->choices = ARENA_NEW(&job->arena, Choice, (size_t)prompt_count(call) * call->choices_each);
    call->choice_count = prompt_count(call) * call->choices_each;
    arena_defer(&job->arena, release_choices, call);
    SequenceSpec listener = {.notify = wake, job, .notifies_each_token = call->is_streamed};
    for (int i = 0; i < call->choice_count; i++) {
        ChoiceOptions options = call->options;
        options.sampling.seed += (uint64_t)(i % call->choices_each) << 32;
        choice_start(&job->arena, &call->choices[i], call->generation, inference->served->generator,
                     g->prompts[i / call->choices_each], &options, listener);
    }
    generation_drive(inference->served);
    job_park(job, INT64_MAX, &general_queue, read_choices, g);
}

void generate_submit(GenerateCall *call)
{
    require((int64_t)prompt_count(call) * call->choices_each <= MOST_CHOICES,
            "%d choices for each of %d prompts are more than %d, which is the limit",
            call->choices_each, prompt_count(call), MOST_CHOICES);
    sampling_check(&call->options.sampling);
    call->options.continues_prompt = !call->chat;
    call->inference->compute = prepare;
    call->inference->compute_context = call;
    inference_submit(call->inference, start_choices, call);
}

Usage generate_usage(const GenerateCall *call)
{
    Usage usage = {call->prompt_tokens};
    for (int first = 0; first < call->choice_count; first += call->choices_each) {
        /* A prompt's choices share out its work. */
        int length = ((const Generating *)call)->prompts[first / call->choices_each].length;
        int64_t computed = 1;
        for (const Choice *c = call->choices + first;
             c < call->choices + first + call->choices_each; c++) {
            computed += length - 1 - c->progress.cached_tokens;
            usage.completion += c->token_count;
        }
        usage.cached += MAX(length - computed, 0);
    }
    return usage;
}
