#include "server/http/exchange.h"

#include <string.h>

#include "server/codec/v2.h"
#include "server/core/body.h"
#include "server/core/budgets.h"
#include "server/core/lifecycle.h"
#include "server/core/peers.h"
#include "server/core/scheduler.h"
#include "server/http/access.h"
#include "server/http/compression.h"
#include "server/http/connections.h"
#include "server/http/head.h"
#include "server/http/report.h"
#include "server/http/route.h"
#include "server/http/stream.h"

enum {
    SMALL_REQUEST_BYTES = 16 << 10,
    DRAIN_ALLOWANCE = 64 << 20,
    CHUNK_BYTES = 16 << 10,
};

typedef struct {
    Request request;        /* first, so that a Job is its Exchange */
    Connection *connection; /* NULL once it has closed */
    Reactor *reactor;
    Body body;
    Text error_body;
    size_t discarded; /* of a body that has been refused, or that its route has no use for */
    bool must_close;  /* where the next request would start is not certain */
    bool is_large;    /* its body, as it came or as it inflates */
    bool compressed, preflight;

    bool submitted, has_ended;
    Notice ended;

    Stream stream;
    Notice wrote;
    atomic_bool is_wrote_posted;
    bool is_streaming;
    size_t streamed;
} Exchange;

static void free_exchange(Exchange *exchange)
{
    if (exchange->is_streaming) {
        exchange->request.reply.length = exchange->streamed;
        report_request(&exchange->request);
    }
    body_free(&exchange->body);
    report_in_flight(-1);
    admission_close(&exchange->request.job);
    text_free(&exchange->error_body);
    stream_free(&exchange->stream);
    mem_free(exchange);
}

static void take_output(void *context)
{
    Exchange *exchange = context;
    exchange->is_wrote_posted = false;
    exchange->is_streaming = true;
    if (exchange->connection)
        connection_resumes(exchange->connection);
}

static void take_end(void *context)
{
    Exchange *exchange = context;
    exchange->has_ended = true;
    if (exchange->connection)
        connection_resumes(exchange->connection);
    else
        free_exchange(exchange);
}

static bool sink_write(Job *job, String piece)
{
    Exchange *exchange = (Exchange *)job;
    bool has_room = stream_write(&exchange->stream, piece);
    if (!atomic_exchange(&exchange->is_wrote_posted, true))
        reactor_post(exchange->reactor, &exchange->wrote);
    return has_room;
}

static void sink_end(Job *job)
{
    Exchange *exchange = (Exchange *)job;
    body_free(&exchange->body);
    reactor_post(exchange->reactor, &exchange->ended);
}

static const Sink sink = {sink_write, sink_end};

/* A client that is refused in mid-upload may never read the reply, so we read this much first. */
static size_t drain_limit(void)
{
    return 2 * (size_t)settings.max_body + DRAIN_ALLOWANCE;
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
    Arena *arena = &request->job.arena;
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
    arena_expect(&request->job.arena, SMALL_REQUEST_BYTES);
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
    exchange->compressed = request_is_compressed(request) && route->body;
    if (exchange->body.expected > budgets_body_limit()) {
        Error err;
        body_fail_too_large(&err);
        raise_again(&err);
    }
    const char *header_length = request_header(request, V2_HEADER_LENGTH);
    int64_t offset;
    if (header_length && parse_count(header_length, &offset))
        exchange->body.aligned_from = (size_t)offset;
}

static void run_handler(void *context)
{
    Exchange *exchange = context;
    Request *request = &exchange->request;
    Error err;
    if (exchange->compressed &&
        !body_try_inflate(&exchange->body, exchange->is_large ? SIZE_MAX : LARGE_BODY, &err)) {
        if (err.kind != ERR_NOT_QUICK)
            raise_again(&err);
        exchange->is_large = true;
        job_continue(&request->job, &bulk_queue, run_handler, exchange);
        return;
    }
    request->body = body_bytes(&exchange->body);
    request->body_length = exchange->body.length;
    admission_count_body(&request->job, request->body_length);
    request->route->handler(request);
}

/* Where the handler runs; NULL for here. */
static Queue *first_queue(const Exchange *exchange)
{
    const Body *body = &exchange->body;
    const Route *route = exchange->request.route;
    if (exchange->is_large)
        return &bulk_queue;
    if (route->start == ROUTE_SESSION)
        return &session_queue;
    if (exchange->compressed)
        return &general_queue;
    if (route->start == ROUTE_MONITOR)
        return &monitor_queue;
    /* Binary tensors are at most copied. */
    size_t text = body->aligned_from && route->takes_binary ? body->aligned_from : body->length;
    return route->start == ROUTE_WORKER || text > SMALL_BODY ? &general_queue : NULL;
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
    if (exchange->must_close || daemon_state() != STATE_SERVING)
        MHD_add_response_header(response, "Connection", "close");
}

static enum MHD_Result respond(const Exchange *exchange, struct MHD_Response *response)
{
    if (!response)
        return MHD_NO;
    const Request *request = &exchange->request;
    add_headers(exchange, response);
    enum MHD_Result result =
        MHD_queue_response(request->connection, (unsigned)request->reply.status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result send_reply(Exchange *exchange)
{
    Request *request = &exchange->request;
    const Reply *reply = &request->reply;
    if (request->job.failed || reply->status == 0)
        reply_error(request, &exchange->error_body);
    report_request(request);
    return respond(exchange, MHD_create_response_from_buffer(reply->length, (void *)reply->bytes,
                                                             MHD_RESPMEM_PERSISTENT));
}

/* The status has gone out, so a job that fails can only break off its stream. */
static ssize_t read_chunk(void *context, uint64_t position, char *into, size_t most)
{
    (void)position;
    Exchange *exchange = context;
    Job *job = &exchange->request.job;
    StreamRead read = stream_read(&exchange->stream, into, most);
    if (read.has_room_again)
        job_wake(job);
    if (read.is_broken)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    exchange->streamed += read.length;
    if (read.length > 0)
        connection_transfers(exchange->connection);
    else if (exchange->has_ended)
        return job->failed ? MHD_CONTENT_READER_END_WITH_ERROR : MHD_CONTENT_READER_END_OF_STREAM;
    else
        connection_waits(exchange->connection, job, false);
    return (ssize_t)read.length;
}

static enum MHD_Result send_stream(Exchange *exchange)
{
    return respond(exchange, MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, CHUNK_BYTES,
                                                               read_chunk, exchange, NULL));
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

static enum MHD_Result begin(const Site *site, struct MHD_Connection *mhd, const char *url,
                             const char *method, void **context)
{
    Connection *connection = connection_of(mhd);
    Exchange *exchange = connection ? mem_zeroed(1, sizeof *exchange) : NULL;
    if (!exchange)
        return refuse_without_memory(mhd);
    *context = exchange;
    exchange->connection = connection;
    exchange->reactor = connection_reactor(connection);
    exchange->ended = (Notice){take_end, exchange};
    exchange->wrote = (Notice){take_output, exchange};
    connection_transfers(connection);
    Request *request = &exchange->request;
    request->site = site;
    request->connection = mhd;
    request->method = method;
    request->path = url;
    report_in_flight(1);
    admission_open(&request->job, &sink);
    Arena *outer = ambient_arena_set(&request->job.arena);
    request->job.failed = !attempt(admit, exchange, &request->job.error);
    ambient_arena_set(outer);
    admission_choose_id(request->id, request_header(request, "X-Request-Id"));
    trace_id_of(request->trace_id, request_header(request, "traceparent"));

    /* A reply from this first call closes the connection, so it is only for what cannot wait. */
    bool hopeless = exchange->must_close || exchange->body.expected > drain_limit();
    if (request->job.failed && (hopeless || request_header(request, "Expect")))
        return send_reply(exchange);
    return MHD_YES;
}

static enum MHD_Result receive(Exchange *exchange, const char *bytes, size_t length)
{
    Job *job = &exchange->request.job;
    bool is_wanted = !job->failed && !exchange->preflight && exchange->request.route->body;
    if (is_wanted && !body_try_append(&exchange->body, bytes, length, &job->error)) {
        job->failed = true;
        body_free(&exchange->body);
    }
    if (job->failed || !is_wanted)
        exchange->discarded += length;
    return exchange->discarded <= drain_limit() ? MHD_YES : MHD_NO;
}

static void start_job(void *context)
{
    Exchange *exchange = context;
    Job *job = &exchange->request.job;
    RouteStart start = exchange->request.route->start;
    exchange->is_large = exchange->body.length > LARGE_BODY;
    Queue *queue = first_queue(exchange);
    admission_start_clock(job);
    if (start != ROUTE_IMMEDIATE && start != ROUTE_MONITOR) {
        peers_require_place();
        admission_charge(job);
    }
    if (queue)
        job_continue(job, queue, run_handler, exchange);
    else
        run_handler(exchange);
}

static enum MHD_Result serve(Exchange *exchange, const char *version)
{
    Job *job = &exchange->request.job;
    if (job->failed || exchange->preflight || scheduler_run_here(job, start_job, exchange))
        return send_reply(exchange);
    exchange->submitted = true;
    connection_waits(exchange->connection, job,
                     !exchange->request.site->has_tls &&
                         strcmp(version, MHD_HTTP_VERSION_1_1) == 0);
    scheduler_submit(job);
    return MHD_YES;
}

enum MHD_Result exchange_handle(void *site, struct MHD_Connection *mhd, const char *url,
                                const char *method, const char *version, const char *upload,
                                size_t *upload_size, void **context)
{
    Exchange *exchange = *context;
    if (!exchange)
        return begin(site, mhd, url, method, context);
    size_t length = *upload_size;
    *upload_size = 0;
    if (length > 0)
        return receive(exchange, upload, length);
    if (!exchange->submitted)
        return serve(exchange, version);
    connection_transfers(exchange->connection);
    return exchange->is_streaming ? send_stream(exchange) : send_reply(exchange);
}

void exchange_completed(void *unused, struct MHD_Connection *mhd, void **context,
                        enum MHD_RequestTerminationCode code)
{
    (void)unused, (void)mhd, (void)code;
    Exchange *exchange = *context;
    if (!exchange)
        return;
    *context = NULL;
    connection_idles(exchange->connection);
    exchange->connection = NULL;
    if (exchange->submitted && !exchange->has_ended)
        job_cancel(&exchange->request.job);
    else
        free_exchange(exchange);
}
