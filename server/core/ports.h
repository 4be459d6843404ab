/* Accepting, for every port. The first reactor does it, spreads the connections evenly, and closes
 * the ports when the daemon does. */
#pragma once

#include <sys/socket.h>

#include "server/core/listener.h"

typedef struct {
    int fd; /* does not block */
    int reactor;
    struct sockaddr_storage address;
    socklen_t address_length;
} Arrival;

/* Runs on the arrival's reactor, before its transports' turns. It takes the socket, which stays
 * counted until peers_unassign. */
typedef void (*Adopt)(void *context, const Arrival *arrival);

/* Attaches to the reactors. Call it before peers_start. */
void ports_start(void);
void ports_add(Arena *arena, const Listener *listener, Adopt adopt, void *context);
