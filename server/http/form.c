/* libmicrohttpd has a reader of forms, but it cannot tell an empty part from a part that starts at
 * the end of its buffer, and it refuses the forms of .NET and curl's lists of files. */
#include "server/http/form.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "ir/support/stop.h"

#define MALFORMED "the form is malformed, or ends before its last boundary"

enum { LONGEST_BOUNDARY = 256 };

typedef struct {
    Arena *arena;
    const FormPart **end; /* of the list */
} Form;

static bool is_at(const char *at, const char *end, const char *text)
{
    return (size_t)(end - at) >= strlen(text) && strncasecmp(at, text, strlen(text)) == 0;
}

/* Copies a word or a quoted string. Browsers do not escape a backslash, so most stand as they are.
 */
static const char *read_value(const char *at, char *to)
{
    if (*at != '"') {
        size_t length = strcspn(at, "; \t");
        *(char *)mempcpy(to, at, length) = '\0';
        return at + length;
    }
    for (at++; *at && *at != '"'; *to++ = *at++)
        at += at[0] == '\\' && (at[1] == '"' || at[1] == '\\');
    *to = '\0';
    return at;
}

/* Of a header such as `form-data; name="a"; filename=b`. NULL if it has none, or is NULL. */
static const char *parameter(Arena *arena, const char *header, const char *key)
{
    char *value = header ? arena_buffer(arena, strlen(header) + 1, 1) : NULL;
    for (const char *at = header; at && (at = strchr(at, ';'));) {
        at += 1 + strspn(at + 1, " \t");
        size_t length = strcspn(at, "=;");
        bool is_wanted = length == strlen(key) && strncasecmp(at, key, length) == 0;
        at = read_value(at + length + (at[length] == '='), value);
        if (is_wanted)
            return value;
    }
    return NULL;
}

/* The value if the line is that header's, or else `other`. */
static const char *header_value(Arena *arena, const char *line, const char *end, const char *name,
                                const char *other)
{
    if (!is_at(line, end, name))
        return other;
    line += strlen(name);
    line += strspn(line, " \t");
    return arena_string(arena, line, (size_t)(end - line));
}

static void read_parts(Form *form, const char *type, String body, const char *outer_name);

static void read_part(Form *form, const char *at, const char *end, const char *outer_name)
{
    Arena *arena = form->arena;
    const char *disposition = NULL, *type = NULL;
    while (at < end) {
        const char *line = at, *line_end = memmem(at, (size_t)(end - at), "\r\n", 2);
        require(line_end, MALFORMED);
        stop_check(line_end - line);
        at = line_end + 2;
        if (line == line_end)
            break;
        disposition = header_value(arena, line, line_end, "Content-Disposition:", disposition);
        type = header_value(arena, line, line_end, "Content-Type:", type);
    }
    const char *name = outer_name ? outer_name : parameter(arena, disposition, "name");
    require(name, "a part of the form has no name");
    String bytes = {at, (size_t)(end - at)};
    if (!outer_name && type && is_at(type, type + strlen(type), "multipart/mixed")) {
        read_parts(form, type, bytes, name);
        return;
    }
    bytes.bytes = arena_string(arena, bytes.bytes, bytes.length);
    FormPart *part = ARENA_NEW(arena, FormPart, 1);
    *part = (FormPart){name, parameter(arena, disposition, "filename"), type, bytes};
    *form->end = part;
    form->end = &part->next;
}

/* Where a part starts, if what follows a boundary is the end of its line. */
static const char *after_line(const char *at, const char *end)
{
    while (at < end && (*at == ' ' || *at == '\t'))
        at++;
    return is_at(at, end, "\r\n") ? at + 2 : NULL;
}

static void read_parts(Form *form, const char *type, String body, const char *outer_name)
{
    const char *boundary = parameter(form->arena, type, "boundary");
    require(boundary && *boundary && strlen(boundary) <= LONGEST_BOUNDARY,
            "the Content-Type of a form needs a boundary of 1 to %d characters; leave that header "
            "to the client that writes the form",
            LONGEST_BOUNDARY);
    const char *mark = arena_printf(form->arena, "--%s", boundary);
    const char *end = body.bytes + body.length, *part = NULL;
    for (const char *at = body.bytes;;) {
        const char *found = memmem(at, (size_t)(end - at), mark, strlen(mark));
        require(found, MALFORMED);
        stop_check(found - at + LONGEST_BOUNDARY);
        at = found + strlen(mark);
        bool starts_line =
            found == body.bytes || (found - body.bytes >= 2 && is_at(found - 2, end, "\r\n"));
        const char *next = after_line(at, end);
        bool is_last = is_at(at, end, "--") && (at + 2 == end || isspace((unsigned char)at[2]));
        if (!starts_line || !(next || is_last))
            continue;
        if (part)
            read_part(form, part, MAX(part, found - 2), outer_name);
        if (!next)
            return;
        at = part = next;
    }
}

const FormPart *form_parts(Arena *arena, const char *content_type, String body)
{
    const FormPart *first = NULL;
    read_parts(&(Form){arena, &first}, content_type, body, NULL);
    return first;
}
