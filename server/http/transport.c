/* The loop is ours because libmicrohttpd's own epoll thread can stall when a full batch of
 * connections is ready at once. */
#include "server/http/transport.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "ir/support/text_file.h"
#include "server/core/admission.h"
#include "server/core/log.h"
#include "server/core/peers.h"
#include "server/core/ports.h"
#include "server/http/connections.h"
#include "server/http/exchange.h"
#include "server/http/request.h"

/* libmicrohttpd clears all of it after each request, and reads into half. */
enum { CONNECTION_MEMORY = 32 << 10 };
enum { MILLISECOND_NS = 1000000 };

/* One reactor's part of one port. */
typedef struct {
    Transport transport;
    struct MHD_Daemon *daemon;
    Connections connections;
    bool has_work; /* that libmicrohttpd left for its next run */
} Share;

typedef struct HttpPort {
    Site site;
    Share shares[MAX_IO_THREADS];
    char start_error[256];
    bool has_started;
    struct HttpPort *next;
} HttpPort;

static HttpPort *ports;
static Watch wants_turn;

static void adopt(void *port, const Arrival *arrival)
{
    Share *share = &((HttpPort *)port)->shares[arrival->reactor];
    connections_offer(&share->connections);
    MHD_add_connection(share->daemon, arrival->fd, (const struct sockaddr *)&arrival->address,
                       arrival->address_length);
}

static int64_t take_turn(void *context)
{
    Share *share = context;
    MHD_run(share->daemon);
    connections_forget_refused(&share->connections);
    connections_rest_handshakes(&share->connections);

    MHD_UNSIGNED_LONG_LONG daemon_ms = INT32_MAX;
    MHD_get_timeout(share->daemon, &daemon_ms);
    share->has_work = daemon_ms == 0;
    return clock_ns() + (int64_t)daemon_ms * MILLISECOND_NS;
}

static bool is_finished(void *share)
{
    return !((const Share *)share)->has_work;
}

/* Once it runs, what libmicrohttpd has to say is of clients' faults. */
static void keep_message(void *context, const char *format, va_list arguments)
{
    HttpPort *port = context;
    if (!port->has_started && !port->start_error[0])
        vsnprintf(port->start_error, sizeof port->start_error, format, arguments);
}

/* We unescape each part of a URL ourselves: done here, %2F would split a name. */
static size_t leave_escaped(void *unused, struct MHD_Connection *mhd, char *text)
{
    (void)unused, (void)mhd;
    return strlen(text);
}

static void start_share(HttpPort *port, int index, struct MHD_OptionItem *tls)
{
    Share *share = &port->shares[index];
    share->connections = (Connections){index, port->site.has_tls};
    unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
                     MHD_USE_ERROR_LOG | (port->site.has_tls ? MHD_USE_TLS : 0);
    /* clang-format off */
    share->daemon = MHD_start_daemon(flags, 0, NULL, NULL, exchange_handle, &port->site,
        MHD_OPTION_EXTERNAL_LOGGER, keep_message, port,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(admission_connection_limit() + SPARE_CONNECTIONS),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
        MHD_OPTION_CONNECTION_TIMEOUT, connections_idle_seconds(),
        MHD_OPTION_NOTIFY_CONNECTION, connections_notify, &share->connections,
        MHD_OPTION_NOTIFY_COMPLETED, exchange_completed, NULL,
        MHD_OPTION_UNESCAPE_CALLBACK, leave_escaped, NULL,
        MHD_OPTION_ARRAY, tls,
        MHD_OPTION_END);
    /* clang-format on */
    port->start_error[strcspn(port->start_error, "\n")] = '\0';
    require(share->daemon, "cannot start the server%s: %s",
            port->site.has_tls ? " with this --tls-cert and --tls-key" : "", port->start_error);
    int epoll_fd = MHD_get_daemon_info(share->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    if (!reactor_watch(reactor_at(index), EPOLL_CTL_ADD, epoll_fd, EPOLLIN, &wants_turn))
        raise_error(ERR_INTERNAL, "cannot set up an event loop: %s", strerror(errno));
    share->transport = (Transport){take_turn, is_finished, share};
    reactor_attach(reactor_at(index), &share->transport);
}

static Listener open_port(Arena *arena, const Endpoint *endpoint, const char *only_path,
                          const char *announcement)
{
    Listener listener = listener_open(arena, endpoint);
    HttpPort *port = ARENA_NEW(arena, HttpPort, 1);
    port->site = (Site){endpoint->host, listener.is_loopback, endpoint->tls_cert, only_path};
    struct MHD_OptionItem tls[4] = {{MHD_OPTION_END}};
    if (endpoint->tls_cert) {
        tls[0] = (struct MHD_OptionItem){MHD_OPTION_HTTPS_MEM_CERT, 0,
                                         (void *)file_read_text(arena, endpoint->tls_cert).bytes};
        tls[1] = (struct MHD_OptionItem){MHD_OPTION_HTTPS_MEM_KEY, 0,
                                         (void *)file_read_text(arena, endpoint->tls_key).bytes};
        tls[2] = (struct MHD_OptionItem){MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES};
    }
    for (int i = 0; i < reactor_count(); i++)
        start_share(port, i, tls);
    port->has_started = true;
    port->next = ports;
    ports = port;
    ports_add(arena, &listener, adopt, port);
    log_line(LOG_INFO, "%s on %s://%s", announcement, endpoint->tls_cert ? "https" : "http",
             listener.authority);
    return listener;
}

void http_open(Arena *arena, const Endpoint *endpoint)
{
    if (!open_port(arena, endpoint, NULL, "listening").is_loopback && !settings.api_key_file)
        log_line(LOG_WARNING, "anyone who can reach this port can use every route, and read the "
                              "models' weights; see --api-key-file and --disable");
}

void http_open_metrics(Arena *arena, const Endpoint *endpoint)
{
    open_port(arena, endpoint, "/metrics", "metrics");
}

void http_close(void)
{
    for (int i = 0; i < reactor_count(); i++) {
        peers_abort(i); /* none may be left suspended */
        for (const HttpPort *port = ports; port; port = port->next)
            MHD_stop_daemon(port->shares[i].daemon);
    }
}
