#include "server/service/sessions.h"

#include <inttypes.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "runtime/session/store.h"
#include "runtime/session/tape.h"
#include "server/core/admission.h"
#include "server/core/budgets.h"
#include "server/core/metrics.h"

typedef struct FlowWait {
    FlowWaiter waiter;
    int64_t until_ns;
} FlowWait;

static SessionStore *store;

void sessions_start(void)
{
    SessionLimits limits = {
        .sessions = settings.max_sessions,
        .arrays = settings.max_arrays,
        .slots = settings.max_array_slots,
        .calls = settings.max_tape_calls,
        .session_bytes = budgets_session_limit(),
        .total_bytes = budgets_sessions_limit(),
    };
    Error err;
    store = session_store_try_new(&limits, &err);
    if (!store)
        raise_again(&err);
}

void sessions_expire(void)
{
    session_store_expire(store);
}

void sessions_write_metrics(Text *out)
{
    SessionStats stats = session_store_stats(store);
    metric_single(out, "inferd_sessions", "gauge", "Live sessions", (double)stats.live);
    metric_single(out, "inferd_session_bytes", "gauge", "Memory that sessions hold",
                  (double)stats.bytes);
    metric_single(out, "inferd_sessions_created_total", "counter", "Sessions created",
                  (double)stats.created);
    metric_single(out, "inferd_sessions_expired_total", "counter",
                  "Sessions that ended by being idle", (double)stats.expired);
}

void sessions_stop(void)
{
    session_store_free(store);
    store = NULL;
}

static void wake(void *job)
{
    job_wake(job);
}

Visit *visit_session(Job *job, const char *id)
{
    feature_require(FEATURE_SESSIONS, "sessions");
    Visit *visit = ARENA_NEW(&job->arena, Visit, 1);
    *visit = (Visit){job, session_find(store, &job->arena, id), {.wake = wake, .context = job}};
    return visit;
}

SessionValue visit_await(Visit *visit, Operand operand)
{
    const SlotAddress *slot = &operand.slot;
    Job *job = visit->job;
    require(slot->flow >= 0, "flow_in is %" PRId64 ", expected 0 or more", slot->flow);
    if (slot->flow > 0) {
        FlowWait *wait = ARENA_NEW(&job->arena, FlowWait, 1);
        wait->waiter = (FlowWaiter){slot->handle, slot->flow, wake, job};
        wait->until_ns = job->received_ns + (int64_t)(MIN(slot->wait_ms, 1e12) * 1e6);
        vec_push(&job->arena, &visit->waits, wait);
    }
    return (SessionValue){operand.tensor, slot->handle, slot->index};
}

/* The first flow that has not been reached, or NULL. */
static const FlowWait *pending_flow(Visit *visit)
{
    for (; visit->waits_over < visit->waits.count; visit->waits_over++) {
        FlowWait *wait = visit->waits.items[visit->waits_over];
        if (!session_flow_reached(visit->session, &visit->job->arena, &wait->waiter))
            return wait;
    }
    return NULL;
}

bool visit_is_ready(Visit *visit, Continuation again, void *context)
{
    Job *job = visit->job;
    const FlowWait *wait = pending_flow(visit);
    if (wait) {
        if (clock_ns() >= wait->until_ns)
            raise_error(ERR_DEADLINE, "the flow of array '%s' did not reach %" PRId64 " in time",
                        wait->waiter.handle, wait->waiter.flow);
        if (!visit->while_waiting)
            admission_count_wait(visit->while_waiting = arena_child(&job->arena));
        job_park(job, wait->until_ns, &session_queue, again, context);
        return false;
    }
    if (visit->while_waiting)
        arena_free(visit->while_waiting);
    if (visit->turn.writes.count + visit->turn.reads.count == 0 ||
        session_turn_reached(visit->session, &job->arena, &visit->turn))
        return true;
    job_park(job, INT64_MAX, &session_queue, again, context);
    return false;
}

double session_default_ttl(void)
{
    return MIN(settings.session_ttl, settings.max_session_ttl);
}

static void delete_if_set(void *context)
{
    Session **session = context;
    if (*session)
        session_delete(*session);
}

void session_open(Job *job, const char *proposed_id, double ttl_s,
                  void (*answer)(const Session *session, void *context), void *context)
{
    require(ttl_s > 0, "ttl_s is %g, expected a positive number of seconds", ttl_s);
    if (ttl_s > settings.max_session_ttl)
        raise_error(ERR_QUOTA, "ttl_s is %g, past the limit of %g", ttl_s,
                    settings.max_session_ttl);
    Session **unanswered = ARENA_NEW(&job->arena, Session *, 1);
    *unanswered = session_create(store, &job->arena, proposed_id, ttl_s);
    arena_defer(&job->arena, delete_if_set, unanswered);
    answer(*unanswered, context);
    *unanswered = NULL;
}

static ArraySummary summary_of(Arena *arena, const TensorArray *array)
{
    return (ArraySummary){arena_printf(arena, "%s", array->name), array->spec, array->flow};
}

static void summarize_session(Transaction *t, void *context)
{
    SessionSummary *summary = context;
    const Session *session = t->session;
    for (const ArrayEntry *entry = session->arrays; entry; entry = entry->next)
        vec_push(t->journal.arena, &summary->arrays, summary_of(t->journal.arena, entry->array));
    summary->sources = session_sources(t);
    summary->calls = session->call_count;
    summary->bytes = session->budget.used;
}

SessionSummary session_summary(const Visit *visit)
{
    SessionSummary summary = {0};
    session_rehearse(visit->session, &visit->job->arena, summarize_session, &summary);
    return summary;
}

static void summarize_array(Transaction *t, void *context)
{
    ArraySummary *summary = context;
    *summary = summary_of(t->journal.arena, session_array(t, summary->handle));
}

ArraySummary array_summary(const Visit *visit, const char *handle)
{
    ArraySummary summary = {handle};
    session_rehearse(visit->session, &visit->job->arena, summarize_array, &summary);
    return summary;
}

typedef struct {
    SessionPart part;
    const char *name;
} Removal;

static void remove_part(Transaction *t, void *context)
{
    const Removal *removal = context;
    if (removal->part == PART_ARRAY)
        session_close_array(t, removal->name);
    else if (removal->part == PART_SOURCE)
        session_delete_source(t, removal->name);
    else
        session_clear_tape(t);
}

void session_remove(const Visit *visit, SessionPart part, const char *name)
{
    if (part == PART_ALL)
        session_delete(visit->session);
    else
        session_apply(visit->session, &visit->job->arena, remove_part, &(Removal){part, name});
}
