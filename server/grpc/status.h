/* How a call ends. */
#pragma once

#include "ir/support/error.h"

typedef enum {
    STATUS_OK,
    STATUS_CANCELLED,
    STATUS_INVALID_ARGUMENT = 3,
    STATUS_DEADLINE_EXCEEDED,
    STATUS_NOT_FOUND,
    STATUS_PERMISSION_DENIED = 7,
    STATUS_RESOURCE_EXHAUSTED,
    STATUS_FAILED_PRECONDITION,
    STATUS_UNIMPLEMENTED = 12,
    STATUS_INTERNAL,
    STATUS_UNAVAILABLE,
    STATUS_UNAUTHENTICATED = 16,
    STATUS_COUNT,
} Status;

Status status_of(const Error *err); /* NULL is OK */
const char *status_name(Status status);

/* Clients drop a call whose trailers pass 8 KB, so this holds for any error's message. */
enum { MAX_STATUS_TEXT = 3 * sizeof(((Error *)0)->message) };

/* The message as `grpc-message` has it. */
void status_text(char text[MAX_STATUS_TEXT], const Error *err);
