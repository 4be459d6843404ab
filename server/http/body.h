/* A request's body as it arrives, within the limits on one body and on all. Nothing raises. */
#pragma once

#include "ir/support/memory.h"

typedef struct {
    char *memory;
    size_t length, capacity;
    size_t expected;     /* the declared length, or 0 */
    size_t aligned_from; /* the offset of the tensor bytes, which are placed so as to be aligned */
} Body;

bool body_fail_too_large(Error *err);
bool body_try_append(Body *body, const char *bytes, size_t length, Error *err);
const char *body_bytes(const Body *body); /* followed by a NUL */
void body_free(Body *body);
