/* The route table. A file in server/routes/ lists its routes and registers them:
 *
 *     static const Route routes[] = {{"GET", "/things/{thing}", get_thing, .summary = "..."}};
 *     ROUTE_GROUP(routes, .tag = "things")
 */
#pragma once

#include "config/settings/settings.h"
#include "server/http/request.h"

/* Where the handler runs. */
typedef enum {
    ROUTE_WORKER,
    ROUTE_SESSION,    /* on a worker of the sessions' own */
    ROUTE_SMALL_BODY, /* on the I/O thread if the body is small, so it takes as long as that */
    /* These two answer under any load: they are charged to no limit, and wait behind no request. */
    ROUTE_IMMEDIATE, /* on the I/O thread: it takes microseconds whatever the daemon holds */
    ROUTE_MONITOR,   /* on a worker */
} RouteStart;

struct Route {
    const char *method, *path;
    void (*handler)(Request *request);
    RouteStart start;
    Feature feature;
    bool open;          /* needs no key */
    bool lenient;       /* unknown keys and query parameters are ignored */
    bool empty_reply;   /* it has no body at all */
    bool takes_binary;  /* tensors may follow the JSON of its body */
    bool takes_file;    /* its body is any bytes, and its `body` is "" */
    bool takes_uploads; /* an image, a CSV file or a form may be its body */

    /* These make /openapi.json, and `query` and `body` also decide what a request may hold. Each
     * is like "model?:string inputs:{Tensor} outputs?:[string]", where ? marks what is optional.
     * A type is string, integer, number, boolean, object, any, Tensor, [type] for a list, or
     * {type} for an object with any keys. A `reply` is fields, "[]" and then a reply for a list of
     * those, or the type of a list. A route with no `body` never sees one. */
    const char *query, *body, *reply;
    const char *reply_type; /* if it is not JSON */
    const char *summary;
};

/* Errors as another server's clients expect them. */
struct ErrorForm {
    /* Writes the job's error, and returns the status to send in place of ours. Never raises. */
    int (*write)(Text *body, const Request *request, int status);
    const char *fields; /* as Route.reply */
    const char *prefix; /* paths that start with it and have no route are answered so too */
};

typedef struct RouteGroup {
    const Route *routes;
    size_t count;
    const char *tag;
    const ErrorForm *errors; /* NULL for our own */
    /* Optional. While the models give the group nothing to do, it still answers, but /openapi.json
     * leaves it out. */
    bool (*is_offered)(void);
    struct RouteGroup *next;
} RouteGroup;

void route_group_register(RouteGroup *group);
const RouteGroup *route_groups(void);
bool route_group_is_offered(const RouteGroup *group); /* raises */

#define ROUTE_GROUP(table, ...)                                          \
    __attribute__((constructor)) static void register_##table(void)      \
    {                                                                    \
        static RouteGroup group = {table, COUNT_OF(table), __VA_ARGS__}; \
        route_group_register(&group);                                    \
    }

/* Sets the request's route, form of errors and parameters from its method and still escaped path.
 * Raises. */
void route_find(Request *request);

/* Undoes percent-encoding. Raises on a NUL. */
char *url_unescape(Arena *arena, const char *text, size_t length);
