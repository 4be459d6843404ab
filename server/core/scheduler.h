/* Runs the steps of requests on worker threads.
 *
 * Work waits in lanes: one for each model, and a general one. A lane is a bounded queue that runs
 * a few steps at a time and takes no place from another, so a slow model holds up only itself. */
#pragma once

#include "server/http/request.h"

struct Lane {
    const char *name; /* for messages: "model 'm'" */
    int width;        /* steps at a time */
    int capacity;     /* steps waiting; past it a request gets a 503 */
    bool strict;      /* even a step that has run for long keeps its place */

    /* The scheduler's own. */
    Request *first, *last;
    int waiting, running, overlooked;
    Lane *next_busy;
    bool busy;
};

/* Each of these two takes effect when the calling step returns, unless it raises. */

/* `step` runs in the lane (NULL for the general one), unless the request's deadline passes or its
 * client leaves first. */
void request_continue(Request *request, Lane *lane, RequestStep step);

/* Holds no thread until request_wake() is called or clock_ns() reaches `until_ns`; then `step`
 * runs on a worker, looks for itself at what happened, and may park again. If the deadline passes
 * or the client leaves first, the request ends without it. */
void request_park(Request *request, int64_t until_ns, RequestStep step);

/* From any thread, under any lock, until the request's arena is freed: take a waiter off its list
 * with arena_defer. A wake that comes before the park is kept. */
void request_wake(Request *request);

/* The rest is for the transport, which calls it on the I/O thread. */

/* `notify` is called from any thread when scheduler_collect has something new to do. */
bool scheduler_start(void (*notify)(void), Error *err);
void scheduler_stop(void);

/* Runs a step here. False if it named a next one: then hand the request to scheduler_submit. */
bool scheduler_run_here(Request *request, RequestStep step);
void scheduler_submit(Request *request);
void scheduler_cancel(Request *request); /* of one that was submitted */

/* Ends the waits that are due, and returns the finished requests, linked by ticket.after. */
Request *scheduler_collect(int64_t now_ns, int64_t *next_due_ns);

typedef struct {
    int queued, running, parked, workers;
} SchedulerLoad;

SchedulerLoad scheduler_load(void);
