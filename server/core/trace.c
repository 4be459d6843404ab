#include "server/core/trace.h"

#include <stdbool.h>
#include <string.h>

enum { PARENT_ID_LENGTH = 16, TRACE_AT = 3, PARENT_AT = 36, FLAGS_AT = 53, END_AT = 55 };

static bool is_hex(const char *at, size_t digits)
{
    return strspn(at, "0123456789abcdef") == digits;
}

static bool is_id(const char *at, size_t digits)
{
    return at[-1] == '-' && is_hex(at, digits) && strspn(at, "0") < digits;
}

/* Versions after 00 may add fields, and there is no ff. */
static bool is_valid(const char *text)
{
    return is_hex(text, 2) && strncmp(text, "ff", 2) != 0 &&
           is_id(text + TRACE_AT, TRACE_ID_LENGTH) && is_id(text + PARENT_AT, PARENT_ID_LENGTH) &&
           text[FLAGS_AT - 1] == '-' && is_hex(text + FLAGS_AT, 2) &&
           (text[END_AT] == '\0' || (text[END_AT] == '-' && strncmp(text, "00", 2) != 0));
}

void trace_id_of(char id[TRACE_ID_LENGTH + 1], const char *traceparent)
{
    *id = '\0';
    if (traceparent && is_valid(traceparent))
        *(char *)mempcpy(id, traceparent + TRACE_AT, TRACE_ID_LENGTH) = '\0';
}
