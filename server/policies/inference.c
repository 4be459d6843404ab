#include "server/policies/inference.h"

#include <inttypes.h>

#include "ir/support/clock.h"
#include "server/policies/policy.h"

/* What none of these takes runs directly. */
static const Policy *const policies[] = {&dynamic_batch_policy};

static void stop_pending(Inference *inference)
{
    if (inference->pending)
        inference->served->stats->pending--;
    inference->pending = false;
}

static void record(void *context)
{
    Inference *inference = context;
    const Job *job = inference->job;
    stop_pending(inference);
    statistics_record(inference->served->stats, inference->timeline,
                      job->failed ? &job->error : NULL);
}

static void check_queue(const ServedModel *served, int waiting)
{
    int64_t limit = served_queue_limit(served->config);
    if (waiting >= limit)
        raise_coded(ERR_UNAVAILABLE, "queue_full",
                    "the queue of model '%s' is full, with %" PRId64 " requests", served->name,
                    limit);
}

static Inference *open_inference(Job *job, ServedModel *served)
{
    Inference *inference = ARENA_NEW(&job->arena, Inference, 1);
    inference->job = job;
    inference->served = served;
    inference->run = (Run){.arena = &job->arena, .cancelled = &job->cancelled};
    inference->timeline.received_ns = job->received_ns;
    arena_defer(&job->arena, record, inference);
    return inference;
}

Inference *inference_new(Job *job, ServedModel *served)
{
    Inference *inference = open_inference(job, served);
    check_queue(served, served->stats->pending); /* before the work of reading its tensors */
    return inference;
}

Inference *inference_new_admitted(Job *job, ServedModel *served)
{
    Inference *inference = open_inference(job, served);
    inference->is_admitted = true;
    return inference;
}

void inference_adapt(Inference *inference, const char *adapter)
{
    inference->adapter = adapter ? adapters_find(&inference->served->adapters, adapter) : NULL;
    inference->run.overlay = adapter ? inference->adapter->overlay : NULL;
}

static const Policy *policy_for(Inference *inference)
{
    for (size_t i = 0; i < COUNT_OF(policies); i++)
        if (policies[i]->takes(inference))
            return policies[i];
    return &direct_policy;
}

static void count_rows(Inference *inference)
{
    const Query *query = &inference->query;
    Timeline *timeline = &inference->timeline;
    bool has_rows = inference->served->config->max_batch_size > 0 && query->input_count > 0 &&
                    query->inputs[0].tensor.shape.rank > 0;
    timeline->rows_run = timeline->rows = has_rows ? query->inputs[0].tensor.shape.dims[0] : 1;
}

void inference_repeats(Inference *inference)
{
    int64_t now_ns = inference->timeline.computed_ns = clock_ns();
    statistics_record(inference->served->stats, inference->timeline, NULL);
    inference->timeline = (Timeline){now_ns, now_ns, now_ns};
    count_rows(inference);
}

void inference_submit(Inference *inference, Continuation done, void *context)
{
    count_rows(inference);
    inference->timeline.queued_ns = clock_ns();
    inference->done = done;
    inference->done_context = context;
    inference->run.deadline_ns = inference->job->deadline_ns;
    policy_for(inference)->submit(inference);
}

void inference_reserve(Inference *inference)
{
    if (inference->pending)
        return;
    /* It takes its place first, so that two requests cannot both get the last one. */
    inference->pending = true;
    int waiting = inference->served->stats->pending++;
    if (!inference->is_admitted)
        check_queue(inference->served, waiting);
}

void inference_waits(Inference *inference)
{
    inference_reserve(inference);
    /* The config's timeout is on the wait alone. */
    const ModelConfig *config = inference->served->config;
    Job *job = inference->job;
    if (config->default_timeout_us > 0 && !config->serves_late && !inference->is_admitted)
        job_limit_time(job, (double)(inference->timeline.queued_ns - job->received_ns) / 1e9 +
                                (double)config->default_timeout_us / 1e6);
}

void inference_starts(Inference *inference, int64_t started_ns)
{
    stop_pending(inference);
    inference->timeline.started_ns = started_ns;
    if (inference->job->deadline_ns != inference->run.deadline_ns)
        job_extend_time(inference->job, inference->run.deadline_ns);
}
