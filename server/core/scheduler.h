/* Runs the continuations of jobs on worker threads.
 *
 * Jobs wait in queues: one for each model, and a few of the server's own. A queue is bounded, runs
 * a few jobs at a time, and is sure of a thread whatever the others are doing. */
#pragma once

#include "server/core/job.h"

struct Queue {
    const char *name; /* for messages: "model 'm'" */
    int width;        /* jobs running at a time */
    int capacity;     /* jobs waiting; past it a job fails with `queue_full` */
    bool strict;      /* even a job that has run for long keeps its place */

    /* The scheduler's own. */
    bool busy;
    int assured; /* places beyond the first that get a thread even when threads are scarce */
    int waiting, running, overlooked;
    Job *first, *last;
    Queue *next_busy;
};

/* For work that is no model's: what takes a moment; reading a large body; and the sessions'
 * own work, of which each session has one piece running at a time. */
extern Queue general_queue, bulk_queue, session_queue;
/* For what watches the daemon, and so must wait behind no request. */
extern Queue monitor_queue;

void scheduler_start(int cores, int capacity);
void scheduler_stop(void); /* once every job has ended */

/* Runs a new job's first continuation on this thread. If that ends the job, its sink is not told.
 * Otherwise this returns false, and the job is to be submitted. */
bool scheduler_run_here(Job *job, Continuation first, void *context);
void scheduler_submit(Job *job);

typedef struct {
    int queued, running, parked, workers;
} SchedulerLoad;

SchedulerLoad scheduler_load(void);
