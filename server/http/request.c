#include "server/http/request.h"

#include <assert.h>
#include <string.h>
#include <strings.h>

#include "ir/support/utf8.h"
#include "server/http/route.h"

/* Takes the text. Its own bytes go with the arena's cleanups, which is before a reply is sent. */
static const char *keep_text(Request *request, Text *text)
{
    size_t length = text->length;
    return arena_string(&request->job.arena, text_move(&request->job.arena, text), length);
}

const char *request_parameter(const Request *request, const char *name)
{
    for (int i = 0; i < MAX_PATH_PARAMETERS && request->parameters[i].name; i++)
        if (strcmp(request->parameters[i].name, name) == 0)
            return request->parameters[i].value;
    return NULL;
}

/* A request looks for a dozen headers, most of which it does not have. */
static bool is_named(const NamedText *header, const char *name)
{
    return (*header->name | ' ') == (*name | ' ') && strcasecmp(header->name, name) == 0;
}

const char *request_header(const Request *request, const char *name)
{
    for (int i = 0; i < request->header_count; i++)
        if (is_named(&request->headers[i], name))
            return request->headers[i].value;
    return NULL;
}

const char *request_header_list(Request *request, const char *name)
{
    const char *first = NULL;
    Text joined = {0};
    for (const NamedText *header = request->headers;
         header < request->headers + request->header_count; header++) {
        if (!is_named(header, name))
            continue;
        if (first)
            text_printf(&joined, "%s, %s", joined.length ? "" : first, header->value);
        else
            first = header->value;
    }
    return joined.length || joined.failed ? keep_text(request, &joined) : first;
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
            vec_push(&request->job.arena, &values, request->query.items[i].value);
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

const Value *request_json(Request *request)
{
    static const Value empty = {VALUE_OBJECT};
    bool is_empty = strspn(request->body, " \t\r\n") == request->body_length;
    const Value *body = is_empty ? &empty : document_parse(request->body, request->body_length);
    value_object(body, "the body");
    if (!request->route->lenient)
        fields_check(body, request->route->body, "the body");
    return body;
}

double timeout_ms_of(const Value *object, double fallback)
{
    double ms = field_number(object, "timeout_ms", fallback);
    require(ms >= 0, "timeout_ms: expected a number from 0, got %g", ms);
    return ms;
}

void request_read_timeout(Request *request, const Value *body)
{
    if (field(body, "timeout_ms"))
        job_limit_time(&request->job, timeout_ms_of(body, 0) / 1e3);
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
    reply_bytes(request, content_type, keep_text(request, text), length);
}

void reply_header(Request *request, const char *name, const char *value)
{
    assert(request->reply.header_count < MAX_REPLY_HEADERS);
    request->reply.headers[request->reply.header_count++] = (NamedText){name, value};
}

void reply_stream(Request *request, const char *content_type)
{
    reply_bytes(request, content_type, "", 0);
    request->method = arena_printf(&request->job.arena, "%s", request->method);
    request->path = arena_printf(&request->job.arena, "%s", request->path);
}

int error_status(ErrorKind kind)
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

static int write_own_error(Text *body, const Request *request, int status)
{
    text_puts(body, "{\"error\":");
    utf8_quote(body, request->job.error.message);
    text_printf(body, ",\"code\":\"%s\"}\n", error_code(&request->job.error));
    return status;
}

void reply_error(Request *request, Text *body)
{
    static const char fallback[] = OUT_OF_MEMORY_BODY;
    int status = error_status(request->job.error.kind);
    int sent = (request->errors ? request->errors->write : write_own_error)(body, request, status);
    reply_bytes(request, "application/json", body->failed ? fallback : body->bytes,
                body->failed ? sizeof fallback - 1 : body->length);
    Reply *reply = &request->reply;
    reply->status = sent;
    /* Other headers describe the reply that this replaces; that of a 405 is its Allow. */
    if (reply->status != 405)
        reply->header_count = 0;
    if (reply->status == 401)
        reply_header(request, "WWW-Authenticate", "Bearer");
    if (status == 503)
        reply_header(request, "Retry-After", "1");
}
