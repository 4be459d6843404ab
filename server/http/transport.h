/* The HTTP ports: each has a libmicrohttpd daemon on every reactor. */
#pragma once

#include "server/core/listener.h"

/* These open a port, log its address, and attach to the reactors. */
void http_open(Arena *arena, const Endpoint *endpoint);
void http_open_metrics(Arena *arena, const Endpoint *endpoint); /* with no other route */

void http_close(void); /* once the reactors have finished */
