/* The gRPC methods. A file in server/grpc/methods/ lists its own and registers them:
 *
 *     static const Method methods[] = {{"/package.Service/GetThing", get_thing}};
 *     METHOD_GROUP(methods)
 *
 * Each message that a client sends is a job, whose first continuation is the handler. The job
 * either sets a reply or fails, and then its error is the call's status. */
#pragma once

#include "ir/support/containers.h"
#include "ir/support/text.h"
#include "server/core/admission.h"

/* status.c has the status for each kind of error: ERR_UNSUPPORTED is UNIMPLEMENTED. ERR_INVALID
 * with this code is for bytes that cannot be parsed, which gRPC calls INTERNAL. */
#define MALFORMED_MESSAGE "malformed_message"

typedef struct Method Method;

typedef struct {
    Job job; /* first, so that a Job is its Message */
    const Method *method;
    String bytes; /* without the prefix, and inflated; they last as long as the job */
    /* The encoded reply is these pieces in order. They are sent from where they are, so they must
     * outlast the cleanups of the job's arena. */
    VEC(String) reply;
    bool wants_status; /* the call has the header `triton_grpc_error: true` */
    void *context;     /* the handler's own, for reply_error */
} Message;

/* Where the handler runs, as for a route. */
typedef enum {
    METHOD_WORKER,
    METHOD_SMALL_MESSAGE, /* on the I/O thread if the message is small */
    METHOD_IMMEDIATE,     /* on the I/O thread, under any load */
    METHOD_MONITOR,       /* on a worker, under any load */
} MethodStart;

struct Method {
    const char *path;
    void (*handler)(Message *message);
    MethodStart start;
    bool open; /* needs no key */
    /* Any number of messages go each way. A handler starts only when that of the message before has
     * returned, their jobs then overlap, and the replies leave in the order of the requests. */
    bool streams;
    /* Optional, for a stream. Makes a failed job's error its reply, in `out`, and returns true; or
     * returns false, which ends the call with that status. It runs on the I/O thread, after the
     * cleanups, and perhaps with no handler before it. Never raises. */
    bool (*reply_error)(const Message *message, Text *out);
};

/* Whether it answers under any load. That is charged to no limit, so it takes one small message. */
bool method_is_probe(const Method *method);
enum { MAX_PROBE_BYTES = 4 << 10 };

typedef struct MethodGroup {
    const Method *methods;
    size_t count;
    struct MethodGroup *next;
} MethodGroup;

void method_group_register(MethodGroup *group);
const MethodGroup *method_groups(void);

#define METHOD_GROUP(table)                                         \
    __attribute__((constructor)) static void register_##table(void) \
    {                                                               \
        static MethodGroup group = {table, COUNT_OF(table)};        \
        method_group_register(&group);                              \
    }
