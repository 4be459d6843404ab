#include "server/core/job.h"

#include "ir/support/clock.h"

void job_continue(Job *job, Queue *queue, Continuation next, void *context)
{
    job->ticket.next = next;
    job->ticket.context = context;
    job->ticket.queue = queue;
    job->ticket.parks = false;
}

void job_park(Job *job, int64_t until_ns, Queue *queue, Continuation next, void *context)
{
    job_continue(job, queue, next, context);
    job->ticket.parks = true;
    job->ticket.wake_ns = until_ns;
}

static void free_child(void *child)
{
    arena_free(&((Job *)child)->arena);
}

Job *job_spawn(Job *parent, Arena *holder)
{
    Job *child = ARENA_NEW(holder, Job, 1);
    arena_defer(holder, free_child, child);
    child->arena.budget = parent->arena.budget;
    child->received_ns = clock_ns();
    child->deadline_ns = parent->deadline_ns;
    child->ticket.parent = parent;
    child->ticket.sibling = parent->ticket.spawned;
    parent->ticket.spawned = child;
    return child;
}

void job_limit_time(Job *job, double seconds)
{
    enum { LONGEST_S = 1000000000 };
    int64_t deadline_ns = job->received_ns + (int64_t)(MIN(seconds, LONGEST_S) * 1e9);
    if (job->deadline_ns == 0 || deadline_ns < job->deadline_ns)
        job->deadline_ns = deadline_ns;
}

bool job_try_alive(const Job *job, Error *err)
{
    if (job->cancelled)
        return fail(err, ERR_CANCELLED, "the request was cancelled");
    if (!job->deadline_ns || clock_ns() < job->deadline_ns)
        return true;
    const Job *root = job;
    while (root->ticket.parent && root->ticket.parent->deadline_ns == job->deadline_ns)
        root = root->ticket.parent;
    return fail(err, ERR_DEADLINE, "the deadline of %g ms passed before the request could run",
                (double)(job->deadline_ns - root->received_ns) / 1e6);
}
