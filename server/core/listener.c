#include "server/core/listener.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

static int listen_on(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int yes = 1, no = 0;
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (address->ai_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int reason = errno;
    close(fd);
    errno = reason;
    return -1;
}

struct addrinfo *listener_resolve(Arena *arena, const char *host, int port)
{
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    /* Triton's --grpc-address needs brackets around an IPv6 address. */
    size_t length = strlen(host);
    bool is_bracketed = length > 2 && host[0] == '[' && host[length - 1] == ']';
    const char *bare = is_bracketed ? arena_string(arena, host + 1, length - 2) : host;
    int status = getaddrinfo(bare, arena_printf(arena, "%d", port), &hints, &found);
    require(status == 0 && found, "cannot resolve the address %s: %s", host, gai_strerror(status));
    /* For a name with both kinds of address, more clients can reach the IPv4 one. */
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *other = found; other; other = other->ai_next)
        if (other->ai_family == AF_INET && chosen->ai_family != AF_INET)
            chosen = other;
    struct addrinfo copy = *chosen;
    struct sockaddr_storage address;
    memcpy(&address, chosen->ai_addr, chosen->ai_addrlen);
    freeaddrinfo(found);
    copy.ai_addr = arena_copy(arena, &address, 1, sizeof address);
    return arena_copy(arena, &copy, 1, sizeof copy);
}

Listener listener_open(Arena *arena, const Endpoint *endpoint)
{
    require(!endpoint->tls_cert == !endpoint->tls_key, "--tls-cert and --tls-key go together");
    int fd = listen_on(listener_resolve(arena, endpoint->host, endpoint->port));
    require(fd >= 0, "cannot listen on %s port %d: %s", endpoint->host, endpoint->port,
            strerror(errno));
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    char host[NI_MAXHOST] = "", bound_port[NI_MAXSERV] = "";
    getsockname(fd, (struct sockaddr *)&address, &length);
    getnameinfo((struct sockaddr *)&address, length, host, sizeof host, bound_port,
                sizeof bound_port, NI_NUMERICHOST | NI_NUMERICSERV);
    return (Listener){
        fd, arena_printf(arena, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, bound_port),
        strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0};
}
