/* A piece of work that the daemon has accepted, whatever protocol brought it.
 *
 * A job is a chain of continuations. Each runs under attempt(), with the job's arena as the ambient
 * one, and does one of three things: it names the next, it raises, which ends the job with that
 * error, or it just returns, which ends it well. They never overlap, but each may run on another
 * thread. What must be undone at the end goes in arena_defer. */
#pragma once

#include <stdint.h>

#include "ir/support/arena.h"
#include "ir/support/string.h"

typedef struct Job Job;
typedef struct Queue Queue;
typedef void (*Continuation)(void *context);

/* Where a job's output goes. A transport implements it. */
typedef struct {
    /* Takes a copy of the next piece of a streamed reply, from a worker. False means that it has
     * enough for now: the job should park, and is woken when there is room. */
    bool (*write)(Job *job, String piece);
    /* The job has ended and its arena's cleanups have run. Its memory is the sink's to free. */
    void (*end)(Job *job);
} Sink;

/* The scheduler's own. */
typedef struct {
    Continuation next;
    void *context;
    Queue *queue;      /* where `next` runs */
    Queue *waiting_in; /* whose list it is on */
    Job *before, *after;
    bool parks, woken;
    int64_t wake_ns;
    Job *parent;
    Job *spawned, *children; /* those that are yet to start, and those that are yet to end */
    Job *sibling, **sibling_link;
} Ticket;

struct Job {
    Arena arena;
    Budget budget;                    /* of its arena and its children's */
    int64_t received_ns, deadline_ns; /* no deadline is 0 */
    atomic_bool cancelled;
    bool failed;
    const Sink *sink; /* NULL for a child */
    Ticket ticket;
    Error error; /* if it has failed */
};

/* Each of these two takes effect when the running continuation returns, unless that raises. The job
 * ends without `next` if its deadline passes or it is cancelled first. */

void job_continue(Job *job, Queue *queue, Continuation next, void *context);

/* The same, but first it rests, with no thread, until job_wake() is called or clock_ns() reaches
 * `until_ns`. `next` looks for itself at what happened, and may park again. */
void job_park(Job *job, int64_t until_ns, Queue *queue, Continuation next, void *context);

/* A job with its parent's budget and deadline, whose memory lasts as long as `holder`. Give it a
 * continuation: it starts when the parent's returns, and the parent's next waits until all children
 * have ended. A child that fails cancels its siblings and fails the parent. */
Job *job_spawn(Job *parent, Arena *holder);

/* These two are for any thread, under any lock, until the job's memory is freed. A wake that comes
 * before the park is kept. Cancelling reaches a job's children too. */
void job_wake(Job *job);
void job_cancel(Job *job);

/* Brings the deadline forward to `seconds` after the job came. */
void job_limit_time(Job *job, double seconds);

/* Puts the deadline off, from any thread. The job must not be reading it meanwhile. */
void job_extend_time(Job *job, int64_t deadline_ns);

/* Whether it is still wanted: neither cancelled nor past its deadline. */
bool job_try_alive(const Job *job, Error *err);
