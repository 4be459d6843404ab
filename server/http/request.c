#include "server/http/request.h"

#include <assert.h>
#include <string.h>
#include <strings.h>

#include "ir/support/clock.h"
#include "ir/support/utf8.h"
#include "server/codec/number.h"
#include "server/http/route.h"

const char *request_parameter(const Request *request, const char *name)
{
    for (int i = 0; i < MAX_PATH_PARAMETERS && request->parameters[i].name; i++)
        if (strcmp(request->parameters[i].name, name) == 0)
            return request->parameters[i].value;
    return NULL;
}

const char *request_header(const Request *request, const char *name)
{
    for (int i = 0; i < request->header_count; i++)
        if (strcasecmp(request->headers[i].name, name) == 0)
            return request->headers[i].value;
    return NULL;
}

const char *request_header_list(Request *request, const char *name)
{
    const char *first = NULL;
    Text joined = {0};
    for (const NamedText *header = request->headers;
         header < request->headers + request->header_count; header++) {
        if (strcasecmp(header->name, name) != 0)
            continue;
        if (first)
            text_printf(&joined, "%s, %s", joined.length ? "" : first, header->value);
        else
            first = header->value;
    }
    return joined.length || joined.failed ? text_move(&request->arena, &joined) : first;
}

const char *request_query(const Request *request, const char *name)
{
    for (int i = request->query.count - 1; i >= 0; i--)
        if (strcmp(request->query.items[i].name, name) == 0)
            return request->query.items[i].value;
    return NULL;
}

Names request_query_all(Request *request, const char *name)
{
    VEC(const char *) values = {0};
    for (int i = 0; i < request->query.count; i++)
        if (strcmp(request->query.items[i].name, name) == 0)
            vec_push(&request->arena, &values, request->query.items[i].value);
    return (Names){values.items, values.count};
}

int64_t request_query_int(const Request *request, const char *name, int64_t fallback)
{
    const char *text = request_query(request, name);
    int64_t value = fallback;
    require(!text || parse_count(text, &value), "%s: expected a whole number from 0, got '%s'",
            name, text);
    return value;
}

json_t *request_json(Request *request)
{
    bool is_empty = strspn(request->body, " \t\r\n") == request->body_length;
    json_t *body = is_empty ? json_object() : document_parse(request->body, request->body_length);
    value_object(body, "the body");
    if (!request->route->lenient)
        fields_check(body, request->route->body, "the body");
    return body;
}

void request_limit_time(Request *request, double seconds)
{
    enum { LONGEST_S = 1000000000 };
    int64_t deadline_ns = request->received_ns + (int64_t)(MIN(seconds, LONGEST_S) * 1e9);
    if (request->deadline_ns == 0 || deadline_ns < request->deadline_ns)
        request->deadline_ns = deadline_ns;
}

double timeout_ms_of(json_t *object, double fallback)
{
    double ms = field_number(object, "timeout_ms", fallback);
    require(ms >= 0, "timeout_ms: expected a number from 0, got %g", ms);
    return ms;
}

void request_read_timeout(Request *request, json_t *body)
{
    if (field(body, "timeout_ms"))
        request_limit_time(request, timeout_ms_of(body, 0) / 1e3);
}

void request_check_alive(const Request *request)
{
    if (request->cancelled)
        raise_error(ERR_CANCELLED, "the request was cancelled");
    if (request->deadline_ns && clock_ns() >= request->deadline_ns)
        raise_error(ERR_DEADLINE, "the deadline of %g ms passed before the request could run",
                    (double)(request->deadline_ns - request->received_ns) / 1e6);
}

void reply_bytes(Request *request, const char *content_type, const void *bytes, size_t length)
{
    request->reply.status = 200;
    request->reply.content_type = content_type;
    request->reply.bytes = bytes;
    request->reply.length = length;
}

void reply_json(Request *request, const json_t *value)
{
    size_t length;
    char *text = document_write(value, 1, &length);
    text[length] = '\n';
    reply_bytes(request, "application/json", text, length + 1);
}

void reply_text(Request *request, const char *content_type, Text *text)
{
    size_t length = text->length;
    reply_bytes(request, content_type, text_move(&request->arena, text), length);
}

void reply_header(Request *request, const char *name, const char *value)
{
    assert(request->reply.header_count < MAX_REPLY_HEADERS);
    request->reply.headers[request->reply.header_count++] = (NamedText){name, value};
}

static int status_of(ErrorKind kind)
{
    switch (kind) {
    case ERR_INVALID:
    case ERR_UNSUPPORTED:
        return 400;
    case ERR_UNAUTHORIZED:
        return 401;
    case ERR_FORBIDDEN:
        return 403;
    case ERR_NOT_FOUND:
        return 404;
    case ERR_WRONG_METHOD:
        return 405;
    case ERR_CONFLICT:
        return 409;
    case ERR_TOO_LARGE:
        return 413;
    case ERR_QUOTA:
        return 429;
    case ERR_UNAVAILABLE:
    case ERR_CANCELLED:
    case ERR_NO_MEMORY:
        return 503;
    case ERR_DEADLINE:
        return 504;
    default:
        return 500;
    }
}

void reply_error(Request *request, Text *body)
{
    static const char fallback[] = OUT_OF_MEMORY_BODY;
    text_puts(body, "{\"error\":");
    utf8_quote(body, request->error.message);
    text_printf(body, ",\"code\":\"%s\"}\n", error_code(&request->error));
    reply_bytes(request, "application/json", body->failed ? fallback : body->bytes,
                body->failed ? sizeof fallback - 1 : body->length);
    Reply *reply = &request->reply;
    reply->status = status_of(request->error.kind);
    /* Other headers describe the reply that this replaces; that of a 405 is its Allow. */
    if (reply->status != 405)
        reply->header_count = 0;
    if (reply->status == 401)
        reply_header(request, "WWW-Authenticate", "Bearer");
    if (reply->status == 503)
        reply_header(request, "Retry-After", "1");
}
