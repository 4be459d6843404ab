#include "server/http/head.h"

#include <microhttpd.h>
#include <string.h>
#include <strings.h>

#include "ir/support/string.h"

static enum MHD_Result note_header(void *context, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    (void)kind;
    Request *request = context;
    request->headers[request->header_count++] = (NamedText){name, value ? value : ""};
    return MHD_YES;
}

static const char *trimmed(Arena *arena, const char *text)
{
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length > 0 && (text[length - 1] == ' ' || text[length - 1] == '\t'))
        length--;
    return text[length] ? arena_string(arena, text, length) : text;
}

/* libmicrohttpd has framed the body by these fields as they were sent. It accepts some that a proxy
 * in front of us might read differently. */
static size_t read_framing(Request *request)
{
    const char *length = NULL, *coding = NULL;
    bool conflicting = false;
    for (int i = 0; i < request->header_count; i++) {
        const NamedText *header = &request->headers[i];
        const char *name = trimmed(&request->job.arena, header->name);
        if (strcasecmp(name, "Content-Length") == 0) {
            conflicting |= length && strcmp(length, header->value) != 0;
            length = header->value;
        } else if (strcasecmp(name, "Transfer-Encoding") == 0) {
            conflicting |= coding != NULL;
            coding = header->value;
        } else {
            continue;
        }
        require(name == header->name, "%s: a space is not allowed around a header's name", name);
    }
    int64_t count = 0;
    require(!conflicting && !(length && coding),
            "the request's Content-Length and Transfer-Encoding headers conflict");
    require(!coding || strcasecmp(coding, "chunked") == 0,
            "Transfer-Encoding: only chunked is supported, not '%.40s'", coding);
    require(!length || parse_count(length, &count), "Content-Length is not a number");
    return (size_t)count;
}

/* A target in absolute form, as it is sent to proxies, overrides the Host header. */
static void read_target(Request *request)
{
    const char *target = request->path;
    size_t scheme = strncasecmp(target, "http://", 7) == 0    ? 7
                    : strncasecmp(target, "https://", 8) == 0 ? 8
                                                              : 0;
    if (!scheme) {
        request->host = request_header(request, "Host");
        return;
    }
    const char *authority = target + scheme;
    size_t length = strcspn(authority, "/");
    request->path = authority[length] ? authority + length : "/";
    request->host = arena_string(&request->job.arena, authority, length);
    require(length > 0 && *authority != ':', "the request's URL has no host");
    require(!strchr(request->host, '@'), "the request's URL cannot hold a user or a password");
}

size_t head_read(Request *request)
{
    int count = MHD_get_connection_values(request->connection, MHD_HEADER_KIND, NULL, NULL);
    request->headers = ARENA_NEW(&request->job.arena, NamedText, MAX(count, 1));
    MHD_get_connection_values(request->connection, MHD_HEADER_KIND, note_header, request);
    size_t body_length = read_framing(request);
    for (int i = 0; i < request->header_count; i++)
        request->headers[i].value = trimmed(&request->job.arena, request->headers[i].value);
    read_target(request);
    return body_length;
}
