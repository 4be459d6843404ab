#include "server/models/statistics.h"

#include "ir/support/clock.h"

static void add_duration(Duration *duration, int64_t ns)
{
    counter_add(&duration->count, 1);
    counter_add(&duration->ns, (uint64_t)ns);
}

static void add_compute(ComputeStats *stats, const Timeline *timeline, int64_t now_ns)
{
    add_duration(&stats->input, timeline->queued_ns - timeline->received_ns);
    add_duration(&stats->infer, timeline->computed_ns - timeline->started_ns);
    add_duration(&stats->output, now_ns - timeline->computed_ns);
}

static Failure failure_of(const Timeline *timeline, const Error *error)
{
    switch (error ? error->kind : ERR_INTERNAL) {
    case ERR_UNAVAILABLE:
    case ERR_DEADLINE:
        return FAILED_REJECTED;
    case ERR_CANCELLED:
        return FAILED_CANCELED;
    default:
        return timeline->started_ns ? FAILED_BACKEND : FAILED_OTHER;
    }
}

void statistics_record(VersionStats *stats, Timeline timeline, const Error *error)
{
    int64_t now_ns = clock_ns(), total_ns = now_ns - timeline.received_ns;
    if (error || !timeline.started_ns) {
        add_duration(&stats->fail, total_ns);
        counter_add(&stats->failures[failure_of(&timeline, error)], 1);
        return;
    }
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    stats->last_inference_ms = (uint64_t)(wall.tv_sec * 1000 + wall.tv_nsec / 1000000);
    add_duration(&stats->success, total_ns);
    add_duration(&stats->queue, timeline.started_ns - timeline.queued_ns);
    add_compute(&stats->compute, &timeline, now_ns);
    counter_add(&stats->rows, (uint64_t)timeline.rows);
    histogram_add(&stats->request_time, total_ns);
    if (timeline.rows_run == 0)
        return;
    counter_add(&stats->executions, 1);
    histogram_add(&stats->compute_time, timeline.computed_ns - timeline.started_ns);
    if (timeline.rows_run <= MAX_BATCH_STATS)
        add_compute(&stats->batches[timeline.rows_run - 1], &timeline, now_ns);
}
