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
    ROUTE_SESSION,    /* on a worker that may wait for a session's lock */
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
    bool open;         /* needs no key */
    bool lenient;      /* unknown keys and query parameters are ignored */
    bool empty_reply;  /* it has no body at all */
    bool takes_binary; /* tensors may follow the JSON of its body */

    /* These make /openapi.json, and `query` and `body` also decide what a request may hold. Each
     * is like "model?:string inputs:{Tensor} outputs?:[string]", where ? marks what is optional.
     * A type is string, integer, number, boolean, object, any, Tensor, [type] for a list, or
     * {type} for an object with any keys. A `reply` of "[]" followed by fields is a list. */
    const char *query, *body, *reply;
    const char *reply_type; /* if it is not JSON */
    const char *summary;
};

typedef struct RouteGroup {
    const Route *routes;
    size_t count;
    const char *tag;
    struct RouteGroup *next;
} RouteGroup;

void route_group_register(RouteGroup *group);
const RouteGroup *route_groups(void);

#define ROUTE_GROUP(table, ...)                                          \
    __attribute__((constructor)) static void register_##table(void)      \
    {                                                                    \
        static RouteGroup group = {table, COUNT_OF(table), __VA_ARGS__}; \
        route_group_register(&group);                                    \
    }

/* Sets the request's route and parameters from its method and still escaped path. Raises. */
void route_find(Request *request);

/* Undoes percent-encoding. Raises on a NUL. */
char *url_unescape(Arena *arena, const char *text, size_t length);
