/* W3C trace context. */
#pragma once

enum { TRACE_ID_LENGTH = 32 };

/* The trace id of a `traceparent` header. It is empty if that is NULL or not valid. */
void trace_id_of(char id[TRACE_ID_LENGTH + 1], const char *traceparent);
