/* Errors. A function that can fail raises, which unwinds to the innermost attempt(), unless it has
 * `try` in its name: then it returns false or NULL, and fills an Error. Never raise while holding a
 * lock, or memory that no arena owns, or through the frames of a library that holds either. */
#pragma once

#include <stdbool.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, format_index + 1)))

/* Only the server turns a kind into an HTTP status. */
typedef enum {
    ERR_INTERNAL,
    ERR_INVALID,     /* a bad model or request */
    ERR_UNSUPPORTED, /* valid, but beyond what we can do */
    ERR_UNAUTHORIZED,
    ERR_FORBIDDEN,
    ERR_NOT_FOUND,
    ERR_WRONG_METHOD,
    ERR_CONFLICT,
    ERR_TOO_LARGE,
    ERR_QUOTA,
    ERR_UNAVAILABLE, /* worth retrying */
    ERR_DEADLINE,
    ERR_CANCELLED,
    ERR_NO_MEMORY,
    ERR_NOT_QUICK, /* see Run.only_if_quick */
} ErrorKind;

typedef struct {
    ErrorKind kind;
    const char *code;   /* static snake_case text, or NULL for the kind's own */
    char message[2048]; /* may quote users' bytes, so it need not be valid UTF-8 */
} Error;

/* These record the error and return false. */
bool fail(Error *err, ErrorKind kind, const char *format, ...) PRINTF_LIKE(3);
bool fail_coded(Error *err, ErrorKind kind, const char *code, const char *format, ...)
    PRINTF_LIKE(4);
/* Puts "<where>: " before the message. */
bool fail_within(Error *err, const char *format, ...) PRINTF_LIKE(2);

const char *error_code(const Error *err);

/* Runs body(context). Returns false, with *err filled, if it raised. */
bool attempt(void (*body)(void *context), void *context, Error *err);

_Noreturn void raise_error(ErrorKind kind, const char *format, ...) PRINTF_LIKE(2);
_Noreturn void raise_coded(ErrorKind kind, const char *code, const char *format, ...)
    PRINTF_LIKE(3);
_Noreturn void raise_again(const Error *err);

/* Raises ERR_INVALID unless the condition holds. The catcher adds the node's name. */
#define require(condition, ...) \
    (__builtin_expect(!!(condition), 1) ? (void)0 : raise_error(ERR_INVALID, __VA_ARGS__))
