/* gzip and deflate, for bodies and replies. */
#pragma once

#include "server/http/body.h"
#include "server/http/request.h"

/* Whether it has a Content-Encoding to undo. Raises if that is one we lack. */
bool request_is_compressed(Request *request);

/* Replaces the body with what it inflates to. If that is more than `most` bytes, it fails with
 * ERR_NOT_QUICK. A failure leaves the body as it was. */
bool body_try_inflate(Body *body, size_t most, Error *err);

/* Compresses the reply if the client accepts that, unless it is large and barely shrinks. */
void reply_compress(Request *request);
