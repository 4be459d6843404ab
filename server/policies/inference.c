#include "server/policies/inference.h"

#include <inttypes.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "server/policies/policy.h"

/* What none of these takes runs directly. */
static const Policy *const policies[] = {&sequence_policy, &dynamic_batch_policy};

static void stop_pending(Inference *inference)
{
    if (inference->pending)
        inference->served->stats->pending--;
    inference->pending = false;
}

static void record(void *context)
{
    Inference *inference = context;
    Job *job = inference->job;
    bool waited_too_long = job->failed && job->error.kind == ERR_DEADLINE && inference->pending &&
                           job->deadline_ns != inference->run.deadline_ns;
    if (waited_too_long && settings.follows_triton) /* in Triton's words, and with its status */
        fail_coded(&job->error, ERR_UNAVAILABLE, "queue_timeout", "Request timeout expired");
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

void inference_pass_on(Inference *inference, const Policy *from)
{
    const Policy *chosen = NULL;
    for (size_t i = 0; i < COUNT_OF(policies) && !chosen; i++) {
        if (!from && policies[i]->takes(inference))
            chosen = policies[i];
        from = from == policies[i] ? NULL : from;
    }
    chosen = chosen ? chosen : inference->last_policy;
    (chosen ? chosen : &direct_policy)->submit(inference);
}

void inference_set_timeout(Inference *inference, int64_t timeout_us)
{
    inference->timeout_us = timeout_us;
    if (timeout_us > 0 && !settings.follows_triton &&
        served_heeds_timeouts(inference->served->config))
        job_limit_time(inference->job, (double)timeout_us / 1e6);
}

/* On the wait alone; 0 for none. By Triton's rule, a request's timeout can only shorten it. */
static int64_t wait_limit_us(const Inference *inference)
{
    const ModelConfig *config = inference->served->config;
    if (config->serves_late || inference->is_admitted)
        return 0;
    int64_t usual = config->default_timeout_us;
    int64_t asked =
        settings.follows_triton && served_heeds_timeouts(config) ? inference->timeout_us : 0;
    return asked > 0 && (usual == 0 || asked < usual) ? asked : usual;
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
    inference_pass_on(inference, NULL);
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
    Job *job = inference->job;
    int64_t limit_us = wait_limit_us(inference);
    if (limit_us > 0)
        job_limit_time(job, (double)(inference->timeline.queued_ns - job->received_ns) / 1e9 +
                                (double)limit_us / 1e6);
}

void inference_starts(Inference *inference, int64_t started_ns)
{
    stop_pending(inference);
    inference->timeline.started_ns = started_ns;
    if (inference->job->deadline_ns != inference->run.deadline_ns)
        job_extend_time(inference->job, inference->run.deadline_ns);
}
