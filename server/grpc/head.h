/* What a call's headers say. They come one at a time, and none is kept whole. */
#pragma once

#include "server/core/trace.h"
#include "server/grpc/method.h"

enum { MAX_HEAD_BYTES = 16 << 10 };

typedef enum { ENCODING_NONE, ENCODING_ZLIB, ENCODING_UNKNOWN } Encoding;

/* Start with a zeroed one, and set `arrived_ns`. */
typedef struct {
    int64_t arrived_ns, deadline_ns; /* no deadline is 0 */
    const Method *method;            /* NULL if there is no such */
    char path[128];                  /* cut short if need be */
    char id[MAX_JOB_ID + 1], trace_id[TRACE_ID_LENGTH + 1];
    Encoding encoding;
    bool wants_status;
    const char *key_refusal; /* NULL if its key will do, or the daemon has none */
    size_t bytes;            /* as HTTP/2 counts them */

    /* For head_try_accept. */
    bool is_post, is_grpc, has_key, has_bad_timeout;
} Head;

/* Both strings end in a NUL. */
void head_add(Head *head, String name, String value);

/* Whether the call may go on, once all have come. */
bool head_try_accept(Head *head, Error *err);

/* 200, unless the client does not speak gRPC. */
const char *head_http_status(const Head *head);
