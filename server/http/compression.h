/* HTTP's names for gzip and deflate, and compressing replies. */
#pragma once

#include "server/http/request.h"

/* Whether it has a Content-Encoding to undo. Raises if that is one we lack. */
bool request_is_compressed(Request *request);

/* Compresses the reply if the client accepts that, unless it is large and barely shrinks. */
void reply_compress(Request *request);
