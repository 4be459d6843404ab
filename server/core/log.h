/* One line to stderr for each event, as text or JSON. Any thread may log, and nothing raises. */
#pragma once

#include "ir/support/error.h"

typedef enum { LOG_ERROR, LOG_WARNING, LOG_INFO } LogLevel;

bool log_is_json(void);

/* Control characters are escaped, so a message may quote users' text. */
void log_line(LogLevel level, const char *format, ...) PRINTF_LIKE(2);

struct Request;
/* A request that failed through our fault; with --log-requests, any. */
void log_request(const struct Request *request);
