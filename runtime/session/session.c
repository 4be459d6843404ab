/* Transactions, and waiting for a flow. */
#include "runtime/session/session.h"

#include "runtime/session/weights.h"

typedef struct {
    Transaction transaction;
    TransactionBody body;
    void *context;
    bool keep;
} Attempt;

void session_require_alive(const Session *session)
{
    if (session->ended)
        raise_error(ERR_NOT_FOUND, "the session has ended");
}

static void run_body(void *context)
{
    Attempt *a = context;
    session_require_alive(a->transaction.session);
    a->body(&a->transaction, a->context);
    if (a->keep)
        journal_settle(&a->transaction.journal);
}

static void enlist(FlowWaiter *waiter)
{
    waiter->link = &waiter->session->waiters;
    waiter->next = *waiter->link;
    if (waiter->next)
        waiter->next->link = &waiter->next;
    *waiter->link = waiter;
}

static void unlist(FlowWaiter *waiter)
{
    if (!waiter->link)
        return;
    *waiter->link = waiter->next;
    if (waiter->next)
        waiter->next->link = waiter->link;
    waiter->link = NULL;
}

static void wake_waiters(Session *session)
{
    pthread_mutex_lock(&session->waits_lock);
    for (FlowWaiter *waiter = session->waiters, *next; waiter; waiter = next) {
        next = waiter->next;
        if (session->ended || waiter->array->closed || waiter->array->flow >= waiter->flow) {
            unlist(waiter);
            waiter->wake(waiter->context);
        }
    }
    pthread_mutex_unlock(&session->waits_lock);
}

static void remove_abandoned_sources(Session *session)
{
    for (Source **link = &session->sources, *source; (source = *link);) {
        if (source->abandoned) {
            *link = source->next;
            shared_release(source);
        } else {
            link = &source->next;
        }
    }
}

static void transact(Session *session, Arena *arena, TransactionBody body, void *context, bool keep)
{
    Attempt a = {{{arena}, session}, body, context, keep};
    Error err;
    pthread_mutex_lock(&session->lock);
    remove_abandoned_sources(session);
    bool succeeded = attempt(run_body, &a, &err);
    if (succeeded && keep) {
        journal_commit(&a.transaction.journal);
        wake_waiters(session);
    } else {
        journal_rollback(&a.transaction.journal);
    }
    pthread_mutex_unlock(&session->lock);
    if (!succeeded)
        raise_again(&err);
}

void session_apply(Session *session, Arena *arena, TransactionBody body, void *context)
{
    transact(session, arena, body, context, true);
}

void session_rehearse(Session *session, Arena *arena, TransactionBody body, void *context)
{
    transact(session, arena, body, context, false);
}

#define RELEASE_LIST(head, link) \
    while (head) {               \
        void *entry = (head);    \
        (head) = (head)->link;   \
        shared_release(entry);   \
    }

void session_end(Session *session)
{
    pthread_mutex_lock(&session->lock);
    session->ended = true;
    wake_waiters(session);
    RELEASE_LIST(session->tape, previous)
    RELEASE_LIST(session->arrays, next)
    RELEASE_LIST(session->sources, next)
    session_release_weights(session);
    pthread_mutex_unlock(&session->lock);
}

static void stop_waiting(void *context)
{
    FlowWaiter *waiter = context;
    pthread_mutex_lock(&waiter->session->waits_lock);
    unlist(waiter);
    pthread_mutex_unlock(&waiter->session->waits_lock);
    shared_release(waiter->array);
}

typedef struct {
    FlowWaiter *waiter;
    bool reached;
} FlowCheck;

static void check_flow(Transaction *t, void *context)
{
    FlowCheck *check = context;
    FlowWaiter *waiter = check->waiter;
    if (!waiter->array)
        waiter->array = shared_retain(&t->journal, session_array(t, waiter->handle));
    if (waiter->array->closed)
        raise_error(ERR_NOT_FOUND, "array '%s' was closed", waiter->handle);
    check->reached = waiter->array->flow >= waiter->flow;
    pthread_mutex_lock(&t->session->waits_lock);
    unlist(waiter);
    if (!check->reached)
        enlist(waiter);
    pthread_mutex_unlock(&t->session->waits_lock);
}

bool session_flow_reached(Session *session, Arena *arena, FlowWaiter *waiter)
{
    if (!waiter->session) {
        waiter->session = session;
        arena_defer(arena, stop_waiting, waiter);
    }
    FlowCheck check = {waiter};
    session_apply(session, arena, check_flow, &check);
    return check.reached;
}
