/* One line to stderr for each event, as text or JSON. Any thread may log, and nothing raises. */
#pragma once

#include "ir/support/error.h"

typedef enum { LOG_ERROR, LOG_WARNING, LOG_INFO } LogLevel;

/* Control characters are escaped, so a message may quote users' text. */
void log_line(LogLevel level, const char *format, ...) PRINTF_LIKE(2);

typedef struct {
    const char *key;
    const char *text; /* NULL for a number */
    double number;
} LogField;

/* Written whatever --log-level says. */
void log_fields(LogLevel level, const char *message, const LogField *fields, int count);

/* Why a command failed. As text it has no time or level, as a person is likely reading. */
void log_last_words(const char *message);
