/* Sessions, their tapes and their sources. */
#include "server/routes/native/sessions.h"

#include <inttypes.h>

#include "ir/support/clock.h"
#include "runtime/session/tape.h"
#include "server/core/budgets.h"
#include "server/core/metrics.h"
#include "server/core/scheduler.h"

enum { DEFAULT_FLOW_WAIT_MS = 5000 };

static SessionStore *store;

SessionRequest session_request(Request *request, const char *id, json_t *body)
{
    feature_require(FEATURE_SESSIONS, "sessions");
    id = id ? id : request_parameter(request, "session");
    return (SessionRequest){request, session_find(store, &request->arena, id), body};
}

static void wake(void *request)
{
    request_wake(request);
}

void await_flow(SessionRequest *s, const char *handle, json_t *object)
{
    double ms = timeout_ms_of(object, timeout_ms_of(s->body, DEFAULT_FLOW_WAIT_MS));
    int64_t flow = field_int(object, "flow_in", 0);
    require(flow >= 0, "flow_in is %" PRId64 ", expected 0 or more", flow);
    if (flow == 0)
        return;
    Request *request = s->request;
    FlowWait *wait = ARENA_NEW(&request->arena, FlowWait, 1);
    wait->waiter = (FlowWaiter){handle, flow, wake, request};
    wait->until_ns = request->received_ns + (int64_t)(MIN(ms, 1e12) * 1e6);
    vec_push(&request->arena, &s->waits, wait);
}

bool flows_reached(SessionRequest *s, RequestStep again)
{
    for (; s->reached < s->waits.count; s->reached++) {
        FlowWait *wait = s->waits.items[s->reached];
        if (session_flow_reached(s->session, &s->request->arena, &wait->waiter))
            continue;
        if (clock_ns() >= wait->until_ns)
            raise_error(ERR_DEADLINE, "the flow of array '%s' did not reach %" PRId64 " in time",
                        wait->waiter.handle, wait->waiter.flow);
        request_park(s->request, wait->until_ns, again);
        return false;
    }
    return true;
}

SessionValue slot_from_json(SessionRequest *s, json_t *slot, const char *more, const char *what)
{
    fields_check(value_object(slot, what),
                 arena_printf(&s->request->arena, "%sarray index " FLOW_FIELDS, more), what);
    SessionValue value = {
        .handle = value_string(field_required(slot, "array", what), "array"),
        .index = value_int(field_required(slot, "index", what), "index"),
    };
    await_flow(s, value.handle, slot);
    return value;
}

typedef struct {
    const char *handle;
    Type element;
} ElementType;

static void find_element_type(Transaction *t, void *context)
{
    ElementType *sought = context;
    sought->element = tensor_type(session_array(t, sought->handle)->spec.dtype, UNKNOWN_SHAPE);
}

SessionValue value_from_json(SessionRequest *s, json_t *value, const char *handle, const char *what)
{
    if (json_is_object(value) && field(value, "array"))
        return slot_from_json(s, value, "", what);
    ElementType sought = {handle};
    session_rehearse(s->session, &s->request->arena, find_element_type, &sought);
    return (SessionValue){tensor_from_json(value, &sought.element, what)};
}

json_t *array_to_json(const TensorArray *array)
{
    const TensorArraySpec *spec = &array->spec;
    json_t *object = json_object();
    json_put(object, "handle", json_text(array->name));
    json_put(object, "datatype", json_text(dtype_name(spec->dtype)));
    json_put(object, "size", json_integer(spec->size));
    json_put(object, "dynamic_size", json_boolean(spec->dynamic_size));
    json_put(object, "flow_out", json_integer(array->flow));
    return object;
}

static json_t *session_to_json(const Session *session)
{
    json_t *object = json_object();
    json_put(object, "session", json_text(session->id));
    int64_t whole = (int64_t)MIN(session->ttl_s, 1e15);
    json_put(object, "ttl_s",
             (double)whole == session->ttl_s ? json_integer(whole) : json_number(session->ttl_s));
    return object;
}

static void reply_created(void *context)
{
    Request *request = context;
    reply_json(request, session_to_json(request->state));
}

static void create_session(Request *request)
{
    double ttl = field_number(request_json(request), "ttl_s",
                              MIN(settings.session_ttl, settings.max_session_ttl));
    require(ttl > 0, "ttl_s is %g, expected a positive number of seconds", ttl);
    if (ttl > settings.max_session_ttl)
        raise_error(ERR_QUOTA, "ttl_s is %g, past the limit of %g", ttl, settings.max_session_ttl);
    const char *proposed = request_header(request, "Inferd-Session");
    Session *session = request->state = session_create(store, &request->arena, proposed, ttl);
    Error err;
    if (attempt(reply_created, request, &err))
        return;
    session_delete(session);
    raise_again(&err);
}

static void describe(Transaction *t, void *context)
{
    const Session *session = t->session;
    json_t *reply = context, *arrays = json_array();
    for (const ArrayEntry *entry = session->arrays; entry; entry = entry->next)
        json_add(arrays, array_to_json(entry->array));
    json_put(reply, "arrays", arrays);
    json_put(reply, "sources", names_to_json(session_sources(t)));
    json_put(reply, "calls", json_integer(session->call_count));
    json_put(reply, "bytes", json_integer((json_int_t)atomic_load(&session->budget.used)));
}

static void get_session(Request *request)
{
    Session *session = session_request(request, NULL, NULL).session;
    json_t *reply = session_to_json(session);
    session_rehearse(session, &request->arena, describe, reply);
    reply_json(request, reply);
}

static void delete_session(Request *request)
{
    Session *session = session_request(request, NULL, NULL).session;
    reply_json(request, json_object());
    session_delete(session);
}

static void delete_part(Transaction *t, void *request)
{
    const char *source = request_parameter(request, "source");
    const char *handle = request_parameter(request, "array");
    if (source)
        session_delete_source(t, source);
    else if (handle)
        session_close_array(t, handle);
    else
        session_clear_tape(t);
    reply_json(request, json_object());
}

static void delete_from_session(Request *request)
{
    session_apply(session_request(request, NULL, NULL).session, &request->arena, delete_part,
                  request);
}

static bool start(Error *err)
{
    SessionLimits limits = {
        .sessions = settings.max_sessions,
        .arrays = settings.max_arrays,
        .slots = settings.max_array_slots,
        .calls = settings.max_tape_calls,
        .session_bytes = budgets_session_limit(),
        .total_bytes = budgets_sessions_limit(),
    };
    store = session_store_try_new(&limits, err);
    return store != NULL;
}

static void tick(void)
{
    session_store_expire(store);
}

static void metrics(Text *out)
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

static void stop(void)
{
    session_store_free(store);
    store = NULL;
}

static const Route routes[] = {
    {"POST", "/sessions", create_session, ROUTE_SMALL_BODY, FEATURE_SESSIONS,
     .body = "ttl_s?:number", .reply = "session:string ttl_s:number", .summary = "Start a session"},
    {"GET", "/sessions/{session}", get_session, ROUTE_WORKER, FEATURE_SESSIONS,
     .reply = "session:string ttl_s:number arrays:[object] sources:[string] calls:integer "
              "bytes:integer",
     .summary = "What a session holds"},
    {"DELETE", "/sessions/{session}", delete_session, ROUTE_WORKER, FEATURE_SESSIONS,
     .summary = "End a session"},
    {"DELETE", "/sessions/{session}/arrays/{array}", delete_from_session, ROUTE_WORKER,
     FEATURE_SESSIONS, .summary = "Close an array"},
    {"DELETE", "/sessions/{session}/tape", delete_from_session, ROUTE_WORKER, FEATURE_SESSIONS,
     .summary = "Forget the recorded calls"},
    {"DELETE", "/sessions/{session}/sources/{source}", delete_from_session, ROUTE_WORKER,
     FEATURE_SESSIONS, .summary = "Free a gradient source and its arrays"},
};
ROUTE_GROUP(routes, .tag = "sessions", .start = start, .tick = tick, .metrics = metrics,
            .stop = stop)
