/* A probe for images that have no curl. */
#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/commands/command.h"
#include "server/core/listener.h"

enum { TIMEOUT_S = 5 };

static int health(Arena *arena)
{
    if (strcmp(settings.host, "0.0.0.0") == 0 || strcmp(settings.host, "::") == 0)
        settings.host = "127.0.0.1";
    const struct addrinfo *address = listener_resolve(arena, settings.host, (int)settings.port);
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval timeout = {TIMEOUT_S};
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    require(connect(fd, address->ai_addr, address->ai_addrlen) == 0,
            "cannot connect to %s port %d: %s", settings.host, (int)settings.port, strerror(errno));
    if (settings.tls_cert) {
        puts("listening");
        return close(fd);
    }
    const char *state = settings.live ? "live" : "ready";
    const char *request = arena_printf(arena, "GET /v2/health/%s HTTP/1.0\r\n\r\n", state);
    char reply[sizeof "HTTP/1.1 200"] = "";
    bool answered = send(fd, request, strlen(request), MSG_NOSIGNAL) > 0 &&
                    recv(fd, reply, sizeof reply - 1, MSG_WAITALL) == sizeof reply - 1;
    close(fd);
    require(answered, "no answer from %s port %d", settings.host, (int)settings.port);
    const char *status = reply + strlen("HTTP/1.1 ");
    require(strcmp(status, "200") == 0, "not %s (status %s)", state, status);
    puts(state);
    return 0;
}

COMMAND("health", FOR_HEALTH, "", "Exit with 0 if a running daemon is ready, else with 1.", health,
        "It reads the same variables and file as 'serve'. With TLS it only connects.\n")
