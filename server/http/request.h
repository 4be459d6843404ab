/* One HTTP request and its reply. The route's handler is the first continuation of its job, and
 * the job either sets a reply or fails, and then its error is the reply. */
#pragma once

#include "ir/support/text.h"
#include "server/codec/document.h"
#include "server/core/admission.h"
#include "server/core/trace.h"

typedef struct Route Route;
typedef struct ErrorForm ErrorForm;

enum { MAX_PATH_PARAMETERS = 4, MAX_REPLY_HEADERS = 6 };

typedef struct {
    const char *name, *value;
} NamedText;

/* The port that a request came to. */
typedef struct {
    const char *host;
    bool is_loopback; /* then a Host that is not ours can only come from DNS rebinding */
    bool has_tls;
    const char *only_path; /* NULL if it has every route */
} Site;

typedef struct {
    int status; /* 0 until there is a reply */
    const char *content_type;
    const void *bytes;
    size_t length;
    NamedText headers[MAX_REPLY_HEADERS];
    int header_count;
} Reply;

typedef struct {
    Job job; /* first, so that a Job is its Request */

    const Route *route;
    const ErrorForm *errors; /* NULL for our own */
    const char *method, *path;
    const char *host; /* of its target, or else its Host header; may be NULL */
    char id[MAX_JOB_ID + 1];
    const char *body; /* decompressed, and followed by a NUL */
    size_t body_length;
    Reply reply;

    /* The transport's own. */
    const Site *site;
    char trace_id[TRACE_ID_LENGTH + 1];
    NamedText parameters[MAX_PATH_PARAMETERS];
    VEC(NamedText) query;
    NamedText *headers;
    int header_count;
    struct MHD_Connection *connection;
} Request;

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
const Value *request_json(Request *request);

/* The `timeout_ms` of a body or a part of it, or else `fallback`. Raises if it is negative. */
double timeout_ms_of(const Value *object, double fallback);
/* Limits the job's time by the body's `timeout_ms`, if it has one. */
void request_read_timeout(Request *request, const Value *body);

/* These reply with status 200. Bytes and headers must outlast the cleanups of the job's arena. */
void reply_json(Request *request, const json_t *value);
void reply_bytes(Request *request, const char *content_type, const void *bytes, size_t length);
void reply_text(Request *request, const char *content_type, Text *text); /* takes the text */
void reply_header(Request *request, const char *name, const char *value);

/* The body is what the job then writes to its sink, in chunks. After the first write the client may
 * go at any time, and the request's headers and query go with it. */
void reply_stream(Request *request, const char *content_type);

#define OUT_OF_MEMORY_BODY "{\"error\":\"out of memory\",\"code\":\"out_of_memory\"}\n"

int error_status(ErrorKind kind);

/* Makes the job's error the reply, whose bytes the caller frees with `body`. Never raises. */
void reply_error(Request *request, Text *body);
