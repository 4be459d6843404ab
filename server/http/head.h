/* A request's target and header fields, as RFC 9110 and RFC 9112 say to read them. */
#pragma once

#include "server/http/request.h"

/* Fills the request's headers and host, and makes its path of the whole target. Returns the
 * length that it gives for its body, or 0. Raises if the target is malformed, or if it is not
 * certain where the body ends. */
size_t head_read(Request *request);
