/* The daemon's sessions, and what every call on one goes through. Whatever reads or changes a
 * session must be called from within visit_enter. Where it is given an `answer`, that runs before
 * the change takes effect, and a change whose answer raises is not made. */
#pragma once

#include "ir/support/text.h"
#include "runtime/session/door.h"
#include "runtime/session/weights.h"
#include "server/policies/inference.h"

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
    /* Optional. It waits for its turn in this one's place in the model's queue, and otherwise
     * counts against --max-waits. */
    Inference *inference;

    Entrant entrant;
    bool is_inside;
    Continuation next;
    void *context;
    int64_t until_ns, knocked_ns;
    VEC(struct FlowWait *) waits;
    int waits_over;
    Arena *while_waiting;
} Visit;

Visit *visit_session(Job *job, const char *id);

/* Gives up waiting for other requests once `ms` have passed since the job came. */
void visit_limit_wait(Visit *visit, double ms);

/* In place of job_continue, on a worker. `next` has the session to itself: at once if that is free,
 * and otherwise in session_queue, after a wait that holds no thread. */
void visit_enter(Visit *visit, Continuation next, void *context);

/* Notes the flow to wait for, if any. */
SessionValue visit_await(Visit *visit, Operand operand);

/* Whether its flows have been reached, and then its turn. If not, the continuation must return, and
 * `again` enters when there is news. */
bool visit_is_ready(Visit *visit, Continuation again, void *context);

/* The lifetime that a session gets if it asks for none. */
double session_default_ttl(void);
/* `proposed_id` may be NULL. It may have to free expired sessions, which takes long. */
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
    VEC(const SessionWeights *) weights;
    int64_t calls;
    size_t bytes;
} SessionSummary;

SessionSummary session_summary(const Visit *visit);
ArraySummary array_summary(const Visit *visit, const char *handle);

typedef enum { PART_ALL, PART_ARRAY, PART_SOURCE, PART_TAPE } SessionPart;

/* `name` is the array's handle or the source. */
void session_remove(const Visit *visit, SessionPart part, const char *name);
