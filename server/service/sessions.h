/* The daemon's sessions, and what every call on one goes through. Such a call takes the session's
 * lock, so it runs in session_queue. Where one is given an `answer`, that runs before the change
 * takes effect, and a change whose answer raises is not made. */
#pragma once

#include "ir/support/text.h"
#include "runtime/session/turns.h"
#include "server/core/scheduler.h"

void sessions_start(void);
void sessions_expire(void);
void sessions_write_metrics(Text *out);
void sessions_stop(void); /* once every job has ended */

/* A slot, to be used once its array's flow has reached `flow`. */
typedef struct {
    const char *handle;
    int64_t index;
    int64_t flow;
    double wait_ms; /* from when the job came */
} SlotAddress;

enum { DEFAULT_FLOW_WAIT_MS = 5000 };

/* A tensor, or else the slot that holds one. */
typedef struct {
    Tensor tensor;
    SlotAddress slot; /* with no handle for a tensor */
} Operand;

/* One job's stay in a session, which is kept in memory until the job ends. */
typedef struct {
    Job *job;
    Session *session;
    Turn turn; /* add what the job will read and write, before visit_is_ready */

    VEC(struct FlowWait *) waits;
    int waits_over;
    Arena *while_waiting;
} Visit;

Visit *visit_session(Job *job, const char *id);

/* Notes the flow to wait for, if any. */
SessionValue visit_await(Visit *visit, Operand operand);

/* Whether its flows have been reached, and then its turn. If not, the continuation must return, and
 * `again` runs when there is news. */
bool visit_is_ready(Visit *visit, Continuation again, void *context);

/* The lifetime that a session gets if it asks for none. */
double session_default_ttl(void);
/* `proposed_id` may be NULL. This one may run on an I/O thread. */
void session_open(Job *job, const char *proposed_id, double ttl_s,
                  void (*answer)(const Session *session, void *context), void *context);

typedef struct {
    const char *handle;
    TensorArraySpec spec;
    int64_t flow;
} ArraySummary;

typedef struct {
    VEC(ArraySummary) arrays;
    Names sources;
    int64_t calls;
    size_t bytes;
} SessionSummary;

SessionSummary session_summary(const Visit *visit);
ArraySummary array_summary(const Visit *visit, const char *handle);

typedef enum { PART_ALL, PART_ARRAY, PART_SOURCE, PART_TAPE } SessionPart;

/* `name` is the array's handle or the source. */
void session_remove(const Visit *visit, SessionPart part, const char *name);
