#include "server/http/exchange.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "ir/support/clock.h"
#include "server/codec/number.h"
#include "server/codec/v2.h"
#include "server/core/budgets.h"
#include "server/core/log.h"
#include "server/core/metrics.h"
#include "server/core/scheduler.h"
#include "server/http/access.h"
#include "server/http/compression.h"
#include "server/http/connections.h"
#include "server/http/head.h"
#include "server/http/route.h"

enum { SMALL_BODY = 16 << 10, DRAIN_ALLOWANCE = 64 << 20, STATUS_LIMIT = 600 };

typedef struct {
    Request request; /* first, so that a Request is its Exchange */
    Connection *connection;
    Body body;
    Text error_body;
    size_t discarded;
    bool refused;    /* request.error is the reply, once the body has been read and dropped */
    bool must_close; /* where the next request would start is not certain */
    bool compressed, preflight, submitted;
} Exchange;

static struct {
    uint64_t next_id;
    atomic_int in_flight;
    atomic_bool draining;
    Counter replies[STATUS_LIMIT];
} all;

void exchanges_start(void)
{
    if (getrandom(&all.next_id, sizeof all.next_id, GRND_NONBLOCK) < 0)
        all.next_id = (uint64_t)clock_ns();
}

/* A client that is refused in mid-upload may never read the reply, so we read this much first. */
static size_t drain_limit(void)
{
    return 2 * (size_t)settings.max_body + DRAIN_ALLOWANCE;
}

static void choose_id(Request *request)
{
    const char *given = request_header(request, "X-Request-Id");
    size_t length = 0;
    while (given && given[length] > ' ' && given[length] < 0x7F)
        length++;
    if (length > 0 && length <= MAX_REQUEST_ID && !given[length])
        memcpy(request->id, given, length);
    else
        snprintf(request->id, sizeof request->id, "%016" PRIx64, all.next_id++);
}

typedef struct {
    NamedText *items;
    int count;
} Arguments;

static enum MHD_Result note_argument(void *context, enum MHD_ValueKind kind, const char *name,
                                     const char *value)
{
    (void)kind;
    Arguments *arguments = context;
    if (*name)
        arguments->items[arguments->count++] = (NamedText){name, value ? value : ""};
    return MHD_YES;
}

static void read_query(Request *request)
{
    Arena *arena = &request->arena;
    int count = MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, NULL, NULL);
    if (count <= 0)
        return;
    Arguments raw = {ARENA_NEW(arena, NamedText, count)};
    MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, note_argument, &raw);
    for (const NamedText *item = raw.items; item < raw.items + raw.count; item++) {
        const char *name = url_unescape(arena, item->name, strlen(item->name));
        if (!request->route->lenient)
            field_check_known(name, request->route->query, "the query");
        vec_push(arena, &request->query,
                 (NamedText){name, url_unescape(arena, item->value, strlen(item->value))});
    }
}

static void answer_preflight(Request *request)
{
    const char *headers = request_header_list(request, "Access-Control-Request-Headers");
    reply_bytes(request, NULL, "", 0);
    reply_header(request, "Access-Control-Allow-Methods", "GET, POST, DELETE");
    reply_header(request, "Access-Control-Max-Age", "600");
    if (headers)
        reply_header(request, "Access-Control-Allow-Headers", headers);
}

/* All that the headers can decide. */
static void admit(void *context)
{
    Exchange *exchange = context;
    Request *request = &exchange->request;
    exchange->must_close = true;
    exchange->body.expected = head_read(request);
    exchange->must_close = false;
    exchange->preflight = strcmp(request->method, "OPTIONS") == 0 &&
                          (access_allowed_origin(request) || strcmp(request->path, "*") == 0);
    if (exchange->preflight) {
        answer_preflight(request);
        return;
    }
    route_find(request);
    const Route *route = request->route;
    access_check_origin(request);
    if (!route->open)
        access_check_key(request);
    feature_require(route->feature, route->path);
    read_query(request);
    exchange->compressed = request_is_compressed(request);
    if (exchange->body.expected > (size_t)settings.max_body) {
        Error err;
        body_fail_too_large(&err);
        raise_again(&err);
    }
    const char *header_length = request_header(request, V2_HEADER_LENGTH);
    int64_t offset;
    if (header_length && parse_count(header_length, &offset))
        exchange->body.aligned_from = (size_t)offset;
}

static void run_handler(Request *request)
{
    Exchange *exchange = (Exchange *)request;
    Error err;
    if (exchange->compressed && !body_try_inflate(&exchange->body, &err))
        raise_again(&err);
    request->body = body_bytes(&exchange->body);
    request->body_length = exchange->body.length;
    request->route->handler(request);
}

static bool starts_here(const Exchange *exchange)
{
    enum { SMALL_COPY = 1 << 20 }; /* binary tensors are at most copied */
    const Body *body = &exchange->body;
    RouteStart start = exchange->request.route->start;
    size_t text =
        body->aligned_from && body->length <= SMALL_COPY && exchange->request.route->takes_binary
            ? body->aligned_from
            : body->length;
    return !exchange->compressed && start != ROUTE_WORKER && text <= SMALL_BODY;
}

static void add_headers(const Exchange *exchange, struct MHD_Response *response)
{
    const Request *request = &exchange->request;
    const Reply *reply = &request->reply;
    if (reply->content_type)
        MHD_add_response_header(response, "Content-Type", reply->content_type);
    MHD_add_response_header(response, "X-Request-Id", request->id);
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    for (int i = 0; i < reply->header_count; i++)
        MHD_add_response_header(response, reply->headers[i].name, reply->headers[i].value);
    const char *origin = access_allowed_origin(request);
    if (origin) {
        MHD_add_response_header(response, "Access-Control-Allow-Origin", origin);
        MHD_add_response_header(response, "Access-Control-Expose-Headers", "*");
        MHD_add_response_header(response, "Vary", "Origin");
    }
    if (exchange->must_close || all.draining)
        MHD_add_response_header(response, "Connection", "close");
}

static enum MHD_Result send_reply(Exchange *exchange)
{
    Request *request = &exchange->request;
    const Reply *reply = &request->reply;
    if (exchange->refused || reply->status == 0)
        reply_error(request, &exchange->error_body);
    if (request->finished)
        request->finished(request->finished_context);
    request->finished = NULL;
    counter_add(&all.replies[reply->status], 1);
    log_request(request);
    struct MHD_Response *response = MHD_create_response_from_buffer(
        reply->length, (void *)reply->bytes, MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    add_headers(exchange, response);
    enum MHD_Result result =
        MHD_queue_response(request->connection, (unsigned)reply->status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result refuse_without_memory(struct MHD_Connection *mhd)
{
    static const char body[] = OUT_OF_MEMORY_BODY;
    struct MHD_Response *response =
        MHD_create_response_from_buffer(sizeof body - 1, (void *)body, MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, "Content-Type", "application/json");
    MHD_add_response_header(response, "Retry-After", "1");
    enum MHD_Result result = MHD_queue_response(mhd, MHD_HTTP_SERVICE_UNAVAILABLE, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result begin(struct MHD_Connection *mhd, const char *url, const char *method,
                             void **context)
{
    Connection *connection = connection_of(mhd);
    Exchange *exchange = connection ? mem_zeroed(1, sizeof *exchange) : NULL;
    if (!exchange)
        return refuse_without_memory(mhd);
    *context = exchange;
    all.in_flight++;
    exchange->connection = connection;
    connection_transfers(connection);
    Request *request = &exchange->request;
    request->connection = mhd;
    request->method = method;
    request->path = url;
    request->received_ns = clock_ns();
    request->json.arena = &request->arena;
    /* Until it has a body to work on it takes little, and health must answer when all is used. */
    request->arena.budget = &request->budget;
    request->budget = (Budget){"one request (--max-run-memory)", SIZE_MAX, ERR_TOO_LARGE};
    JsonScope *outer = json_scope();
    json_scope_enter(&request->json);
    exchange->refused = !attempt(admit, exchange, &request->error);
    json_scope_enter(outer);
    choose_id(request);

    /* A reply from this first call closes the connection, so it is only for what cannot wait. */
    bool hopeless = exchange->must_close || exchange->body.expected > drain_limit();
    if (exchange->refused && (hopeless || request_header(request, "Expect")))
        return send_reply(exchange);
    return MHD_YES;
}

static enum MHD_Result receive(Exchange *exchange, const char *bytes, size_t length)
{
    if (!exchange->refused &&
        !body_try_append(&exchange->body, bytes, length, &exchange->request.error)) {
        exchange->refused = true;
        body_free(&exchange->body);
    }
    if (exchange->refused)
        exchange->discarded += length;
    return exchange->discarded <= drain_limit() ? MHD_YES : MHD_NO;
}

static void apply_limits(Request *request)
{
    if (settings.request_timeout > 0)
        request_limit_time(request, settings.request_timeout);
    if (request->route->start == ROUTE_IMMEDIATE)
        return;
    /* What it already holds will be returned to the parent too. */
    for (Budget *parent = &all_jobs; parent; parent = parent->parent)
        atomic_fetch_add(&parent->used, request->budget.used);
    request->budget.limit = budgets_job_limit();
    request->budget.parent = &all_jobs;
}

static enum MHD_Result serve(Exchange *exchange, const char *version)
{
    Request *request = &exchange->request;
    if (exchange->refused || exchange->preflight)
        return send_reply(exchange);
    request->received_ns = clock_ns();
    apply_limits(request);
    if (!starts_here(exchange))
        request_continue(request, NULL, run_handler);
    else if (scheduler_run_here(request, run_handler))
        return send_reply(exchange);
    exchange->submitted = true;
    MHD_suspend_connection(request->connection);
    connection_waits(exchange->connection, request,
                     !settings.tls_cert && strcmp(version, MHD_HTTP_VERSION_1_1) == 0);
    scheduler_submit(request);
    return MHD_YES;
}

enum MHD_Result exchange_handle(void *unused, struct MHD_Connection *mhd, const char *url,
                                const char *method, const char *version, const char *upload,
                                size_t *upload_size, void **context)
{
    (void)unused;
    Exchange *exchange = *context;
    if (!exchange)
        return begin(mhd, url, method, context);
    size_t length = *upload_size;
    *upload_size = 0;
    if (length > 0)
        return receive(exchange, upload, length);
    return exchange->submitted ? send_reply(exchange) : serve(exchange, version);
}

void exchange_resume(Request *request)
{
    connection_transfers(((Exchange *)request)->connection);
    MHD_resume_connection(request->connection);
}

void exchange_completed(void *unused, struct MHD_Connection *mhd, void **context,
                        enum MHD_RequestTerminationCode code)
{
    (void)unused, (void)mhd, (void)code;
    Exchange *exchange = *context;
    if (!exchange)
        return;
    *context = NULL;
    Request *request = &exchange->request;
    if (request->finished)
        request->finished(request->finished_context);
    connection_idles(exchange->connection);
    arena_free(&request->arena);
    body_free(&exchange->body);
    text_free(&exchange->error_body);
    mem_free(exchange);
    all.in_flight--;
}

void exchanges_drain(void)
{
    all.draining = true;
}

bool exchanges_draining(void)
{
    return all.draining;
}

int exchanges_in_flight(void)
{
    return all.in_flight;
}

void exchanges_write_metrics(Text *out)
{
    metric_begin(out, "inferd_http_requests_total", "counter", "Replies, by status.");
    for (int status = 0; status < STATUS_LIMIT; status++) {
        char label[32];
        snprintf(label, sizeof label, "code=\"%d\"", status);
        if (all.replies[status] > 0 || status == 200)
            metric_sample(out, "inferd_http_requests_total", label, (double)all.replies[status]);
    }
    metric_single(out, "inferd_http_connections", "gauge", "Open connections.", connections_open());
    metric_single(out, "inferd_http_requests_in_flight", "gauge",
                  "Requests between their headers and the end of their reply.", all.in_flight);
    metric_single(out, "inferd_request_body_bytes", "gauge", "Memory that holds request bodies.",
                  (double)all_bodies.used);
    metric_single(out, "inferd_request_memory_bytes", "gauge",
                  "Memory of the requests being served.", (double)all_jobs.used);
}
