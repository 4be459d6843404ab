#include "server/http/route.h"

#include <ctype.h>
#include <string.h>

#include "ir/support/suggest.h"

static RouteGroup *groups;

void route_group_register(RouteGroup *group)
{
    RouteGroup **end = &groups;
    while (*end)
        end = &(*end)->next;
    *end = group;
}

const RouteGroup *route_groups(void)
{
    return groups;
}

bool route_group_is_offered(const RouteGroup *group)
{
    return !group->is_offered || group->is_offered();
}

static int hex_value(char digit)
{
    return digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10;
}

/* The character that "%XX" stands for, or -1 if the text starts with anything else. */
static int escaped_at(const char *at)
{
    bool is_escape = *at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2]);
    return is_escape ? hex_value(at[1]) * 16 + hex_value(at[2]) : -1;
}

char *url_unescape(Arena *arena, const char *text, size_t length)
{
    char *plain = arena_string(arena, text, length), *out = plain;
    for (const char *at = plain; *at; at++, out++) {
        *out = *at;
        if (escaped_at(at) >= 0) {
            *out = (char)escaped_at(at);
            require(*out != '\0', "the URL holds a NUL character");
            at += 2;
        }
    }
    *out = '\0';
    return plain;
}

/* How many parameters the pattern has, or -1 if the path does not match it. With a request, it
 * gets them. */
static int match(const char *pattern, const char *path, Request *request)
{
    int count = 0;
    while (*pattern) {
        if (*pattern != '{') {
            if (*pattern == *path)
                path++;
            else if (*pattern != '/' && *pattern == escaped_at(path))
                path += 3;
            else
                return -1;
            pattern++;
            continue;
        }
        size_t name_length = strcspn(++pattern, "}"), length = strcspn(path, "/");
        if (length == 0)
            return -1;
        if (request)
            request->parameters[count] =
                (NamedText){arena_string(&request->job.arena, pattern, name_length),
                            url_unescape(&request->job.arena, path, length)};
        count++;
        pattern += name_length + 1;
        path += length;
    }
    return path[*path == '/'] == '\0' ? count : -1;
}

/* The methods that the path takes, or NULL. Their errors are in the form that they share. */
static const char *allowed_methods(Request *request, bool only_offered)
{
    const char *allowed = NULL;
    for (const RouteGroup *group = groups; group; group = group->next) {
        for (const Route *route = group->routes; route < group->routes + group->count; route++) {
            if (match(route->path, request->path, NULL) < 0 ||
                (allowed && strstr(allowed, route->method)) ||
                (only_offered && !route_group_is_offered(group)))
                continue;
            request->errors = !allowed || request->errors == group->errors ? group->errors : NULL;
            allowed = allowed ? arena_printf(&request->job.arena, "%s, %s", allowed, route->method)
                              : route->method;
        }
    }
    return allowed;
}

static _Noreturn void fail_unrouted(Request *request)
{
    const char *allowed = allowed_methods(request, true);
    allowed = allowed ? allowed : allowed_methods(request, false);
    if (allowed) {
        reply_header(request, "Allow", allowed);
        raise_error(ERR_WRONG_METHOD, "%.200s takes %s, not %.20s", request->path, allowed,
                    request->method);
    }
    Suggestions suggestions = {request->path};
    for (const RouteGroup *group = groups; group; group = group->next) {
        const char *prefix = group->errors ? group->errors->prefix : NULL;
        if (prefix && strncmp(request->path, prefix, strlen(prefix)) == 0)
            request->errors = group->errors;
        for (const Route *route = group->routes; route < group->routes + group->count; route++)
            if (route == group->routes || strcmp(route->path, route[-1].path) != 0)
                suggestions_offer(&suggestions, route->path);
    }
    raise_error(ERR_NOT_FOUND, "there is no route %.200s%s", request->path,
                suggestions_phrase(&suggestions));
}

void route_find(Request *request)
{
    const char *only_path = request->site->only_path;
    if (only_path && match(only_path, request->path, NULL) < 0)
        raise_error(ERR_NOT_FOUND, "this port has only %s", only_path);
    const char *method = strcmp(request->method, "HEAD") == 0 ? "GET" : request->method;
    int fewest = MAX_PATH_PARAMETERS + 1;
    for (const RouteGroup *group = groups; group && fewest > 0; group = group->next) {
        for (const Route *route = group->routes; route < group->routes + group->count; route++) {
            if (route->method[0] != method[0])
                continue;
            int count = match(route->path, request->path, NULL);
            if (count >= 0 && count < fewest && strcmp(route->method, method) == 0) {
                fewest = count;
                request->route = route;
                request->errors = group->errors;
            }
        }
    }
    if (!request->route)
        fail_unrouted(request);
    match(request->route->path, request->path, request);
}
