/* A connected socket that does not block, in plain text or under TLS. */
#pragma once

#include <gnutls/gnutls.h>
#include <sys/types.h>

#include "server/core/listener.h"

typedef struct Tls Tls;

/* Reads the endpoint's files, or raises. NULL if it has no TLS. */
Tls *tls_load(Arena *arena, const Endpoint *endpoint);

typedef struct {
    int fd;
    gnutls_session_t tls; /* or NULL */
    bool shakes_hands;
} Socket;

/* Takes the descriptor. Close it even if this fails. */
bool socket_open(Socket *socket, int fd, const Tls *tls);
void socket_close(Socket *socket);

/* Both return how many bytes moved, which may be none, or -1 if the connection is lost. After a
 * short write, the next must start with the bytes that were left. */
enum { LEAST_READ = 16 << 10 };
ssize_t socket_read(Socket *socket, char *into, size_t room);
ssize_t socket_write(Socket *socket, const char *bytes, size_t length);

/* Whether the handshake, which reading carries on, waits for room to write. */
bool socket_is_stuck(const Socket *socket);

/* We will write no more, and reading no longer decrypts. */
void socket_finish(Socket *socket);
bool socket_has_unsent(const Socket *socket); /* that the other side has not acknowledged */
