/* The listening socket, and the one I/O thread's loop around libmicrohttpd. */
#pragma once

#include "ir/support/arena.h"

/* Call it before any thread starts: the loop takes these signals from a descriptor. */
void transport_block_signals(void);

/* The address of --host and --port. Raises. */
struct addrinfo *transport_resolve(Arena *arena);

/* Opens the port and logs its address. Raises. */
void transport_open(Arena *arena);

/* Serves until SIGTERM, SIGINT or transport_shut_down, lets accepted requests finish, and closes
 * the port. */
void transport_run(void (*on_hangup)(void));

/* As SIGTERM without its delay, from any thread. */
void transport_shut_down(void);
