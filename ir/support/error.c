#include "ir/support/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Trap {
    jmp_buf landing;
    Error *err;
    struct Trap *outer;
} Trap;

static _Thread_local Trap *innermost;

static void record(Error *err, ErrorKind kind, const char *code, const char *format, va_list args)
{
    /* The arguments may quote the message that is being replaced. */
    char message[sizeof err->message];
    if (vsnprintf(message, sizeof message, format, args) >= (int)sizeof message)
        memcpy(message + sizeof message - 4, "...", 4);
    memcpy(err->message, message, strlen(message) + 1);
    err->kind = kind;
    err->code = code;
}

#define RECORD(err, kind, code, format)        \
    do {                                       \
        va_list args;                          \
        va_start(args, format);                \
        record(err, kind, code, format, args); \
        va_end(args);                          \
    } while (0)

bool fail(Error *err, ErrorKind kind, const char *format, ...)
{
    RECORD(err, kind, NULL, format);
    return false;
}

bool fail_coded(Error *err, ErrorKind kind, const char *code, const char *format, ...)
{
    RECORD(err, kind, code, format);
    return false;
}

bool fail_within(Error *err, const char *format, ...)
{
    Error place;
    RECORD(&place, err->kind, NULL, format);
    /* A very long name must not push the cause out of the message. */
    return fail_coded(err, err->kind, err->code, "%.500s: %s", place.message, err->message);
}

const char *error_code(const Error *err)
{
    static const char *const codes[] = {
        [ERR_INTERNAL] = "internal",
        [ERR_INVALID] = "bad_request",
        [ERR_UNSUPPORTED] = "unsupported",
        [ERR_UNAUTHORIZED] = "unauthorized",
        [ERR_FORBIDDEN] = "forbidden",
        [ERR_NOT_FOUND] = "not_found",
        [ERR_WRONG_METHOD] = "method_not_allowed",
        [ERR_CONFLICT] = "conflict",
        [ERR_TOO_LARGE] = "too_large",
        [ERR_QUOTA] = "quota_exceeded",
        [ERR_UNAVAILABLE] = "unavailable",
        [ERR_DEADLINE] = "deadline_exceeded",
        [ERR_CANCELLED] = "cancelled",
        [ERR_NO_MEMORY] = "out_of_memory",
        [ERR_NOT_QUICK] = "internal",
    };
    return err->code ? err->code : codes[err->kind];
}

bool attempt(void (*body)(void *context), void *context, Error *err)
{
    Trap trap;
    trap.err = err;
    trap.outer = innermost;
    innermost = &trap;
    if (_setjmp(trap.landing)) {
        innermost = trap.outer;
        return false;
    }
    body(context);
    innermost = trap.outer;
    return true;
}

void raise_again(const Error *err)
{
    if (!innermost) {
        fprintf(stderr, "inferd: error raised outside attempt(): %s\n", err->message);
        abort();
    }
    if (innermost->err != err)
        *innermost->err = *err;
    _longjmp(innermost->landing, 1);
}

void raise_error(ErrorKind kind, const char *format, ...)
{
    Error err;
    RECORD(&err, kind, NULL, format);
    raise_again(&err);
}

void raise_coded(ErrorKind kind, const char *code, const char *format, ...)
{
    Error err;
    RECORD(&err, kind, code, format);
    raise_again(&err);
}
