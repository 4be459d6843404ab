/* The HTTP port: a libmicrohttpd daemon on each reactor, and the accepting that feeds them. */
#pragma once

#include "ir/support/arena.h"

/* Opens the port, logs its address, and attaches to the reactors. */
void http_open(Arena *arena);
void http_close(void); /* once they have finished */
