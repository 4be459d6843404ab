/* A listening socket on --host. */
#pragma once

#include "ir/support/arena.h"

typedef struct {
    int fd;                /* does not block */
    const char *authority; /* as in a URL: "[::1]:8000" */
    bool is_loopback;
} Listener;

struct addrinfo *listener_resolve(Arena *arena, int port);
Listener listener_open(Arena *arena, int port);
