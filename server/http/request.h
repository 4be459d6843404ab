/* One HTTP request, from its last byte to its reply.
 *
 * It is served by a chain of steps, the route's handler first. A step runs under attempt() and in
 * the request's JsonScope. It ends in one of three ways: it sets a reply, it raises (the error is
 * the reply), or it names the next step (server/core/scheduler.h). Steps of one request never
 * overlap, but each may run on another thread. What must be undone at the end goes in arena_defer.
 */
#pragma once

#include "ir/support/text.h"
#include "server/codec/document.h"

typedef struct Request Request;
typedef struct Route Route;
typedef struct Lane Lane;
typedef void (*RequestStep)(Request *request);

enum { MAX_PATH_PARAMETERS = 4, MAX_REPLY_HEADERS = 6, MAX_REQUEST_ID = 64 };

typedef struct {
    const char *name, *value;
} NamedText;

typedef struct {
    int status; /* 0 until there is a reply */
    const char *content_type;
    const void *bytes;
    size_t length;
    NamedText headers[MAX_REPLY_HEADERS];
    int header_count;
} Reply;

/* The scheduler's own. */
typedef struct {
    RequestStep next;
    Lane *lane;       /* where `next` runs; NULL if it is to park first */
    Lane *waiting_in; /* whose list it is on */
    int64_t wake_ns;
    Request *before, *after;
    bool woken;
} Ticket;

struct Request {
    Arena arena; /* bounded by the memory limit of one run */
    void *state; /* the handler's, to carry from step to step */

    const Route *route;
    const char *method, *path;
    const char *host; /* of its target, or else its Host header; may be NULL */
    char id[MAX_REQUEST_ID + 1];
    const char *body; /* decompressed, and followed by a NUL */
    size_t body_length;
    int64_t received_ns, deadline_ns; /* no deadline is 0 */
    atomic_bool cancelled;            /* the client has gone */
    bool on_io_thread;                /* so this step must neither block nor take long */

    Reply reply;
    Error error; /* behind a reply that is not 200 */
    /* Called once the reply is known, whatever it is. It must not raise. */
    void (*finished)(void *context);
    void *finished_context;

    /* The rest is the server's own. */
    Budget budget;
    JsonScope json;
    NamedText parameters[MAX_PATH_PARAMETERS];
    VEC(NamedText) query;
    NamedText *headers;
    int header_count;
    struct MHD_Connection *connection;
    Ticket ticket;
};

/* {name} of the route's path, unescaped; NULL if this route has none. */
const char *request_parameter(const Request *request, const char *name);
/* Without the space around it, or NULL. A list may come on several lines, which are joined. */
const char *request_header(const Request *request, const char *name);
const char *request_header_list(Request *request, const char *name);

const char *request_query(const Request *request, const char *name); /* the last, or NULL */
Names request_query_all(Request *request, const char *name);
/* Raises unless it is a whole number from 0. */
int64_t request_query_int(const Request *request, const char *name, int64_t fallback);

/* The body as an object (an empty body is {}), its keys checked against the route's. */
json_t *request_json(Request *request);

/* Brings the deadline forward to `seconds` after the request came. */
void request_limit_time(Request *request, double seconds);
/* The `timeout_ms` of a body or a part of it, or else `fallback`. Raises if it is negative. */
double timeout_ms_of(json_t *object, double fallback);
/* Limits the time by the body's `timeout_ms`, if it has one. */
void request_read_timeout(Request *request, json_t *body);
/* Raises if the deadline has passed or the client has gone. */
void request_check_alive(const Request *request);

/* These reply with status 200. Bytes and headers must live as long as the request. */
void reply_json(Request *request, const json_t *value);
void reply_bytes(Request *request, const char *content_type, const void *bytes, size_t length);
void reply_text(Request *request, const char *content_type, Text *text); /* takes the text */
void reply_header(Request *request, const char *name, const char *value);

#define OUT_OF_MEMORY_BODY "{\"error\":\"out of memory\",\"code\":\"out_of_memory\"}\n"

/* Makes request->error the reply, whose bytes the caller frees with `body`. Never raises. */
void reply_error(Request *request, Text *body);
