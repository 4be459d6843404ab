#include "server/grpc/status.h"

#include <string.h>

#include "server/grpc/method.h"

Status status_of(const Error *err)
{
    if (!err)
        return STATUS_OK;
    switch (err->kind) {
    case ERR_INVALID:
        return strcmp(error_code(err), MALFORMED_MESSAGE) == 0 ? STATUS_INTERNAL
                                                               : STATUS_INVALID_ARGUMENT;
    case ERR_UNSUPPORTED:
    case ERR_WRONG_METHOD:
        return STATUS_UNIMPLEMENTED;
    case ERR_UNAUTHORIZED:
        return STATUS_UNAUTHENTICATED;
    case ERR_FORBIDDEN:
        return STATUS_PERMISSION_DENIED;
    case ERR_NOT_FOUND:
        return STATUS_NOT_FOUND;
    case ERR_CONFLICT:
        return STATUS_FAILED_PRECONDITION;
    case ERR_TOO_LARGE:
    case ERR_QUOTA:
        return STATUS_RESOURCE_EXHAUSTED;
    case ERR_UNAVAILABLE:
    case ERR_NO_MEMORY:
        return STATUS_UNAVAILABLE;
    case ERR_DEADLINE:
        return STATUS_DEADLINE_EXCEEDED;
    case ERR_CANCELLED:
        return STATUS_CANCELLED;
    default:
        return STATUS_INTERNAL;
    }
}

const char *status_name(Status status)
{
    static const char *const names[STATUS_COUNT] = {
        [STATUS_OK] = "OK",
        [STATUS_CANCELLED] = "CANCELLED",
        [STATUS_INVALID_ARGUMENT] = "INVALID_ARGUMENT",
        [STATUS_DEADLINE_EXCEEDED] = "DEADLINE_EXCEEDED",
        [STATUS_NOT_FOUND] = "NOT_FOUND",
        [STATUS_PERMISSION_DENIED] = "PERMISSION_DENIED",
        [STATUS_RESOURCE_EXHAUSTED] = "RESOURCE_EXHAUSTED",
        [STATUS_FAILED_PRECONDITION] = "FAILED_PRECONDITION",
        [STATUS_UNIMPLEMENTED] = "UNIMPLEMENTED",
        [STATUS_INTERNAL] = "INTERNAL",
        [STATUS_UNAVAILABLE] = "UNAVAILABLE",
        [STATUS_UNAUTHENTICATED] = "UNAUTHENTICATED",
    };
    return names[status];
}

void status_text(char text[MAX_STATUS_TEXT], const Error *err)
{
    const unsigned char *first = (const unsigned char *)err->message;
    for (const unsigned char *at = first; *at; at++) {
        /* A header's value cannot start or end with a space. */
        bool is_plain = *at == ' ' ? at > first && at[1] : *at > ' ' && *at < 0x7F && *at != '%';
        if (is_plain) {
            *text++ = (char)*at;
            continue;
        }
        *text++ = '%';
        *text++ = "0123456789ABCDEF"[*at >> 4];
        *text++ = "0123456789ABCDEF"[*at & 15];
    }
    *text = '\0';
}
