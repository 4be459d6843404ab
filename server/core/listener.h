/* A listening socket. */
#pragma once

#include "ir/support/arena.h"

/* Where one of the daemon's ports is, and how it is secured. Each file is PEM, or NULL. */
typedef struct {
    const char *host; /* NULL if the port is off */
    int port;
    const char *tls_cert, *tls_key;
    const char *tls_client_ca; /* clients must show a certificate that it signed; only for gRPC */
} Endpoint;

typedef struct {
    Endpoint http, grpc, metrics;
} Endpoints;

typedef struct {
    int fd;                /* does not block */
    const char *authority; /* as in a URL: "[::1]:8000" */
    bool is_loopback;
} Listener;

#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

struct addrinfo *listener_resolve(Arena *arena, const char *host, int port);
Listener listener_open(Arena *arena, const Endpoint *endpoint);
