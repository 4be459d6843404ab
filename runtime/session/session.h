/* A session: one client's arrays, gradient sources, tape and weights. Any thread may use one,
 * always through a transaction. Everything here raises, unless it says otherwise. */
#pragma once

#include <pthread.h>

#include "ir/support/containers.h"
#include "ir/value/tensor_array.h"

enum { MAX_SESSION_ID = 64, MAX_SESSION_NAME = 64 };

typedef struct {
    int64_t sessions, arrays, slots, calls; /* in all, in a session, in an array, on a tape */
    size_t session_bytes, total_bytes;
} SessionLimits;

/* The entries of both lists are shared blocks, oldest first. */
typedef struct ArrayEntry {
    struct ArrayEntry *next;
    TensorArray *array;
    TensorArray *forward; /* of a gradient array */
    uint64_t hash;        /* of the handle */
} ArrayEntry;

/* A source that is going backward, or has gone. */
typedef struct Source {
    struct Source *next;
    bool deleted;
    atomic_bool abandoned; /* by a pass that failed; the next transaction removes it */
    char name[MAX_SESSION_NAME + 1];
} Source;

/* Someone who waits for an array's flow. Set the first four and zero the rest. */
typedef struct FlowWaiter {
    const char *handle;
    int64_t flow;
    void (*wake)(void *context); /* called under the session's waits_lock */
    void *context;

    struct Session *session;
    TensorArray *array;
    struct FlowWaiter *next, **link;
} FlowWaiter;

typedef struct Session {
    char id[MAX_SESSION_ID + 1];
    double ttl_s;
    const SessionLimits *limits;
    Budget budget;

    pthread_mutex_t lock;
    atomic_bool ended;
    ArrayEntry *arrays;
    Source *sources;
    struct RecordedCall *tape; /* the last call */
    int64_t call_count;

    /* Never held for long, so a request that ends waits for no other. It is taken after `lock`. */
    pthread_mutex_t waits_lock;
    FlowWaiter *waiters;
    struct SessionWeights *weights;
    struct Turn *last_turn;
    struct Entrant *last_entrant;
    int newcomers;

    /* The store's, under its lock. */
    struct SessionStore *store;
    struct Session *next;
    bool listed;
    int users;
    int64_t expires_ns;
} Session;

typedef struct {
    Journal journal;
    Session *session;
} Transaction;

typedef void (*TransactionBody)(Transaction *t, void *context);

/* Runs `body` alone on the session. If it raises, nothing has changed. What it reads lives in
 * `arena`, which must not outlive the caller's hold on the session. */
void session_apply(Session *session, Arena *arena, TransactionBody body, void *context);
/* The same, but nothing changes either way: it shows whether the body would succeed. */
void session_rehearse(Session *session, Arena *arena, TransactionBody body, void *context);

void session_require_alive(const Session *session);

/* Frees what the session holds and wakes its waiters. Never raises. */
void session_end(Session *session);

/* Whether the flow has been reached. If not, `wake` is called once asking again is worthwhile. */
bool session_flow_reached(Session *session, Arena *arena, FlowWaiter *waiter);

/* Whether it has only letters, digits and the `others`, and between `shortest` and `longest`. */
bool is_plain_name(const char *name, const char *others, size_t shortest, size_t longest);

TensorArray *session_array(Transaction *t, const char *handle);
TensorArray *session_create_array(Transaction *t, const char *name, const TensorArraySpec *spec);
void session_close_array(Transaction *t, const char *handle);

/* Finds or makes the accumulator `name@source`. */
TensorArray *session_gradient(Transaction *t, TensorArray *forward, const char *source,
                              const Shape *prepend);

/* Every source that has an array or has gone backward. */
Names session_sources(Transaction *t);
/* Marks a source as gone backward. NULL takes the first free one of gradients, gradients_1, ... */
Source *session_claim_source(Transaction *t, const char *name);
void session_delete_source(Transaction *t, const char *name);

/* A tensor, or with a handle the slot that holds one. */
typedef struct {
    Tensor tensor;
    const char *handle;
    int64_t index;
} SessionValue;

Tensor session_value(Transaction *t, const SessionValue *value);
