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

/* However short its timeout, a request waits this long for the operations ahead of it. */
enum { LEAST_DOOR_WAIT_NS = 100 * 1000 * 1000 };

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

static void leave(void *entrant)
{
    session_leave(entrant);
}

Visit *visit_session(Job *job, const char *id)
{
    feature_require(FEATURE_SESSIONS, "sessions");
    Visit *visit = ARENA_NEW(&job->arena, Visit, 1);
    *visit = (Visit){job, session_find(store, &job->arena, id), {.wake = wake, .context = job}};
    visit->entrant = (Entrant){visit->session, wake, job};
    visit->until_ns = INT64_MAX;
    arena_defer(&job->arena, leave, &visit->entrant);
    return visit;
}

static int64_t time_after(const Job *job, double ms)
{
    return job->received_ns + (int64_t)(MIN(ms, 1e12) * 1e6);
}

void visit_limit_wait(Visit *visit, double ms)
{
    visit->until_ns = time_after(visit->job, ms);
}

static void park(Visit *visit, int64_t until_ns, Continuation next)
{
    if (clock_ns() >= until_ns)
        raise_error(ERR_DEADLINE, "timeout_ms passed while other requests were using the session");
    job_park(visit->job, until_ns, &session_queue, next, visit);
}

static void knock(void *context)
{
    Visit *visit = context;
    int most = (admission_connection_limit() + 1) / 2;
    DoorState door = session_knock(&visit->entrant, most);
    if (door == DOOR_CROWDED)
        raise_coded(ERR_UNAVAILABLE, "queue_full",
                    "%d requests are waiting for the session, which is half of --max-connections",
                    most);
    if (door == DOOR_BUSY) {
        park(visit, MAX(visit->until_ns, visit->knocked_ns + LEAST_DOOR_WAIT_NS), knock);
        return;
    }
    Error err;
    visit->is_inside = true;
    bool ok = attempt(visit->next, visit->context, &err);
    visit->is_inside = false;
    session_leave(&visit->entrant);
    if (!ok)
        raise_again(&err);
}

static void come_to_door(void *context)
{
    Visit *visit = context;
    visit->knocked_ns = clock_ns();
    knock(visit);
}

void visit_enter(Visit *visit, Continuation next, void *context)
{
    visit->next = next;
    visit->context = context;
    if (visit->is_inside)
        next(context);
    else
        come_to_door(visit);
}

SessionValue visit_await(Visit *visit, Operand operand)
{
    const SlotAddress *slot = &operand.slot;
    Job *job = visit->job;
    require(slot->flow >= 0, "flow_in is %" PRId64 ", expected 0 or more", slot->flow);
    if (slot->flow > 0) {
        FlowWait *wait = ARENA_NEW(&job->arena, FlowWait, 1);
        wait->waiter = (FlowWaiter){slot->handle, slot->flow, wake, job};
        wait->until_ns = time_after(job, slot->wait_ms);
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

static void count_as_waiting(Visit *visit, bool waits)
{
    if (waits && !visit->while_waiting) {
        admission_count_wait(visit->while_waiting = arena_child(&visit->job->arena));
    } else if (!waits && visit->while_waiting) {
        arena_free(visit->while_waiting);
        visit->while_waiting = NULL;
    }
}

bool visit_is_ready(Visit *visit, Continuation again, void *context)
{
    Job *job = visit->job;
    visit->next = again;
    visit->context = context;
    const FlowWait *wait = pending_flow(visit);
    if (wait) {
        if (clock_ns() >= wait->until_ns)
            raise_error(ERR_DEADLINE, "the flow of array '%s' did not reach %" PRId64 " in time",
                        wait->waiter.handle, wait->waiter.flow);
        count_as_waiting(visit, true);
        job_park(job, wait->until_ns, &session_queue, come_to_door, visit);
        return false;
    }
    bool is_ready = visit->turn.writes.count + visit->turn.reads.count == 0 ||
                    session_turn_reached(visit->session, &job->arena, &visit->turn);
    count_as_waiting(visit, !is_ready && !visit->inference);
    if (is_ready)
        return true;
    if (visit->inference)
        inference_reserve(visit->inference);
    park(visit, visit->until_ns, come_to_door);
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
    for (SessionWeights *own = session->weights; own; own = own->next)
        vec_push(t->journal.arena, &summary->weights, shared_hold(t->journal.arena, own));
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
