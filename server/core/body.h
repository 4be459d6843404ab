/* A request's body as it arrives, within the limits on one body and on all. Nothing raises. */
#pragma once

#include "ir/support/memory.h"

typedef struct {
    char *memory;
    size_t length, capacity;
    size_t expected;     /* the declared length, or 0 */
    size_t aligned_from; /* the offset of the tensor bytes, which are placed so as to be aligned */
    size_t uncharged;    /* so many bytes count against no budget, so that a probe gets through */
} Body;

/* Up to the first, an I/O thread may read a body. Past the second, it is for the bulk queue. */
enum { SMALL_BODY = 16 << 10, LARGE_BODY = 1 << 20 };

bool body_fail_too_large(Error *err);
bool body_try_append(Body *body, const char *bytes, size_t length, Error *err);
/* The same, for bytes of several requests, to which the limit on one does not apply. */
bool body_try_keep(Body *body, const char *bytes, size_t length, Error *err);
const char *body_bytes(const Body *body); /* followed by a NUL */
void body_free(Body *body);

/* Replaces the body with what it inflates to, as gzip or deflate. If that is more than `most`
 * bytes, it fails with ERR_NOT_QUICK. A failure leaves the body as it was. */
bool body_try_inflate(Body *body, size_t most, Error *err);
