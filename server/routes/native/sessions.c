/* Sessions, their tapes and their sources. */
#include "server/routes/native/sessions.h"

typedef struct {
    Request *request;
    Visit *visit;
    const Value *body;
    SessionHandler handler;
} Entry;

static void call_handler(void *context)
{
    const Entry *entry = context;
    entry->handler(entry->request, entry->visit, entry->body);
}

void enter_named_session(Request *request, SessionHandler handler)
{
    Visit *visit = visit_session(&request->job, request_parameter(request, "session"));
    const Value *body = request->route->body ? request_json(request) : NULL;
    if (body && field(body, "timeout_ms"))
        visit_limit_wait(visit, timeout_ms_of(body, 0));
    Entry *entry = ARENA_NEW(&request->job.arena, Entry, 1);
    *entry = (Entry){request, visit, body, handler};
    visit_enter(visit, call_handler, entry);
}

SlotAddress address_from_json(const Value *body, const Value *object, const char *handle,
                              int64_t index)
{
    return (SlotAddress){handle, index, field_int(object, "flow_in", 0),
                         timeout_ms_of(object, timeout_ms_of(body, DEFAULT_FLOW_WAIT_MS))};
}

SlotAddress slot_from_json(const Value *body, const Value *slot, const char *more, const char *what)
{
    fields_check(slot, arena_printf(json_arena(), "%sarray index " FLOW_FIELDS, more), what);
    const char *handle = value_string(field(slot, "array"), "array");
    return address_from_json(body, slot, handle, value_int(field(slot, "index"), "index"));
}

Operand operand_from_json(const Visit *visit, const Value *body, const Value *value,
                          const char *handle, const char *what)
{
    if (field(value, "array"))
        return (Operand){.slot = slot_from_json(body, value, "", what)};
    Type element = tensor_type(array_summary(visit, handle).spec.dtype, UNKNOWN_SHAPE);
    return (Operand){tensor_from_json(value, &element, what)};
}

json_t *array_to_json(const ArraySummary *array)
{
    return json_pack("{so ss sI sb sI}", "handle", json_text(array->handle), "datatype",
                     dtype_name(array->spec.dtype), "size", (json_int_t)array->spec.size,
                     "dynamic_size", array->spec.dynamic_size, "flow_out", (json_int_t)array->flow);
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

static void reply_created(const Session *session, void *request)
{
    reply_json(request, session_to_json(session));
}

static void create_session(Request *request)
{
    double ttl_s = field_number(request_json(request), "ttl_s", session_default_ttl());
    session_open(&request->job, request_header(request, "Inferd-Session"), ttl_s, reply_created,
                 request);
}

static json_t *weights_to_json(const SessionWeights *own)
{
    const ServedModel *served = own->callee.owner;
    return json_pack("{so so sI sI}", "model", json_text(served->name), "version",
                     json_text(served->version), "step", (json_int_t)own->learner.step,
                     "parameters", (json_int_t)weight_set_size(&own->learner.overlay->set));
}

SESSION_HANDLER(get_session)
{
    SessionSummary summary = session_summary(visit);
    json_t *reply = session_to_json(visit->session), *arrays = json_array();
    for (int i = 0; i < summary.arrays.count; i++)
        json_add(arrays, array_to_json(&summary.arrays.items[i]));
    json_put(reply, "arrays", arrays);
    json_put(reply, "sources", names_to_json(summary.sources));
    json_t *weights = json_array();
    for (int i = 0; i < summary.weights.count; i++)
        json_add(weights, weights_to_json(summary.weights.items[i]));
    if (summary.weights.count > 0)
        json_put(reply, "weights", weights);
    json_put(reply, "calls", json_integer(summary.calls));
    json_put(reply, "bytes", json_integer((json_int_t)summary.bytes));
    reply_json(request, reply);
}

/* The reply comes first, so that one which cannot be made deletes nothing. */
static void delete_part(Request *request, const Visit *visit, SessionPart part, const char *name)
{
    reply_json(request, json_object());
    session_remove(visit, part, name);
}

SESSION_HANDLER(delete_session)
{
    delete_part(request, visit, PART_ALL, NULL);
}

SESSION_HANDLER(delete_array)
{
    delete_part(request, visit, PART_ARRAY, request_parameter(request, "array"));
}

SESSION_HANDLER(delete_tape)
{
    delete_part(request, visit, PART_TAPE, NULL);
}

SESSION_HANDLER(delete_source)
{
    delete_part(request, visit, PART_SOURCE, request_parameter(request, "source"));
}

static const Route routes[] = {
    {"POST", "/sessions", create_session, ROUTE_SESSION, FEATURE_SESSIONS, .body = "ttl_s?:number",
     .reply = "session:string ttl_s:number", .summary = "Start a session"},
    {"GET", "/sessions/{session}", get_session, ROUTE_SESSION, FEATURE_SESSIONS,
     .reply = "session:string ttl_s:number arrays:[object] sources:[string] calls:integer "
              "bytes:integer weights?:[object]",
     .summary = "What a session holds"},
    {"DELETE", "/sessions/{session}", delete_session, ROUTE_SESSION, FEATURE_SESSIONS,
     .summary = "End a session"},
    {"DELETE", "/sessions/{session}/arrays/{array}", delete_array, ROUTE_SESSION, FEATURE_SESSIONS,
     .summary = "Close an array"},
    {"DELETE", "/sessions/{session}/tape", delete_tape, ROUTE_SESSION, FEATURE_SESSIONS,
     .summary = "Forget the recorded calls"},
    {"DELETE", "/sessions/{session}/sources/{source}", delete_source, ROUTE_SESSION,
     FEATURE_SESSIONS, .summary = "Free a gradient source and its arrays"},
};
ROUTE_GROUP(routes, .tag = "sessions")
