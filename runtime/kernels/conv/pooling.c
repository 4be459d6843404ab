/* Deals pooling to the workers: by outputs where there are many, and else by channels. */
#include "runtime/kernels/conv/pooling.h"

#include <string.h>

#include "runtime/cpu/cpu.h"
#include "runtime/cpu/pool.h"

enum { TASKS_PER_WORKER = 4, SHARED_CHANNELS = 16 /* a cache line */ };

typedef struct PoolingJob {
    const Pooling *pooling;
    const float *x, *dy;
    float *out;
    size_t task_pixels, task_channels;
} PoolingJob;

static size_t output_pixels(const Pooling *p)
{
    return p->batch * SLIDE_PRODUCT(p->axes, output);
}

static size_t worthwhile_workers(const Pooling *p, size_t workers)
{
    size_t floats = p->batch * SLIDE_PRODUCT(p->axes, input) * p->channels;
    double reads = (double)(output_pixels(p) * divide_up(p->channels, 4)) *
                   (double)SLIDE_PRODUCT(p->axes, taps);
    return !pays_to_share((double)floats / 2) || workers == 1
               ? 1
               : pool_shares(reads + (double)floats / 2);
}

/* Splits the channels as far as it takes to give every worker a task. */
static size_t plan_tasks(PoolingJob *job, size_t workers)
{
    size_t channels = job->pooling->channels;
    size_t down = divide_up(output_pixels(job->pooling), job->task_pixels);
    job->task_channels = round_up(divide_up(channels, divide_up(workers, down)), SHARED_CHANNELS);
    return down * divide_up(channels, job->task_channels);
}

static PoolingPart part_of(const PoolingJob *job, size_t index)
{
    const Pooling *p = job->pooling;
    size_t across = divide_up(p->channels, job->task_channels);
    size_t first = index / across * job->task_pixels, channel = index % across * job->task_channels;
    return (PoolingPart){p, first, size_min(job->task_pixels, output_pixels(p) - first), channel,
                         size_min(job->task_channels, p->channels - channel)};
}

static void forward_task(void *context, size_t index, size_t worker)
{
    (void)worker;
    const PoolingJob *job = context;
    PoolingPart part = part_of(job, index);
    pooling_kernels()->forward(&part, job->x, job->out);
}

void pooling_run(const Pooling *pooling, const float *x, float *y, size_t workers)
{
    workers = worthwhile_workers(pooling, workers);
    size_t tasks = workers > 1 ? workers * TASKS_PER_WORKER : 1;
    PoolingJob job = {pooling, x, .out = y, divide_up(output_pixels(pooling), tasks)};
    parallel_for_exact(plan_tasks(&job, workers), forward_task, &job);
}

static void backward_task(void *context, size_t index, size_t worker)
{
    (void)worker;
    const PoolingJob *job = context;
    const Pooling *p = job->pooling;
    PoolingPart part = part_of(job, index);
    size_t pixels = SLIDE_PRODUCT(p->axes, input), image = part.first / job->task_pixels;
    for (size_t i = image * pixels; i < (image + 1) * pixels && !stop_due(part.channels); i++)
        memset(job->out + i * p->channels + part.channel, 0, part.channels * sizeof(float));
    pooling_kernels()->backward(&part, job->x, job->dy, job->out);
}

/* Windows overlap, so a task has whole images. */
void pooling_gradient(const Pooling *pooling, const float *x, const float *dy, float *dx)
{
    PoolingJob job = {pooling, x, dy, dx, SLIDE_PRODUCT(pooling->axes, output)};
    parallel_for_exact(plan_tasks(&job, worthwhile_workers(pooling, pool_size())), backward_task,
                       &job);
}
