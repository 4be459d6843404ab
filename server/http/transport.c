/* The loop is ours because libmicrohttpd's own epoll thread can stall when a full batch of
 * connections is ready at once. So is accepting, which spreads the connections evenly. */
#include "server/http/transport.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "ir/support/text_file.h"
#include "server/core/admission.h"
#include "server/core/lifecycle.h"
#include "server/core/listener.h"
#include "server/core/log.h"
#include "server/http/access.h"
#include "server/http/connections.h"
#include "server/http/exchange.h"

enum {
    /* libmicrohttpd clears all of it after each request, and reads into half. */
    CONNECTION_MEMORY = 32 << 10,
    ACCEPT_BATCH = 16,
    MILLISECOND_NS = 1000000,
    RECHECK_NS = 5 * MILLISECOND_NS,
    ABORT_AGAIN_NS = 1000 * MILLISECOND_NS, /* for the replies of the cancelled */
};

/* One reactor's part. */
typedef struct {
    Transport transport;
    struct MHD_Daemon *daemon;
    Connections *connections;
    int64_t next_abort_ns;
    bool has_work; /* that libmicrohttpd left for its next run */
} Share;

/* A socket on its way to its reactor. */
typedef struct {
    Notice notice;
    Share *share;
    int fd;
    struct sockaddr_storage address;
    socklen_t address_length;
} Arrival;

static Share shares[MAX_IO_THREADS];
static Watch wants_turn;

/* The first reactor accepts. */
static struct {
    int fd;
    bool is_ready, is_paused;
    Watch watch;
    atomic_bool is_closed;
    char start_error[256];
    bool has_started;
} port;

static void adopt(void *context)
{
    Arrival *arrival = context;
    connections_offer(arrival->share->connections);
    MHD_add_connection(arrival->share->daemon, arrival->fd, (struct sockaddr *)&arrival->address,
                       arrival->address_length);
    mem_free(arrival);
}

typedef enum { ACCEPTED, NOBODY_THERE, NO_ROOM } Acceptance;

static Acceptance accept_one(void)
{
    if (connections_open() >= admission_connection_limit() + SPARE_CONNECTIONS)
        return NO_ROOM;
    Arrival *arrival = mem_alloc(sizeof *arrival);
    if (!arrival)
        return NO_ROOM;
    arrival->address_length = sizeof arrival->address;
    arrival->fd = accept4(port.fd, (struct sockaddr *)&arrival->address, &arrival->address_length,
                          SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (arrival->fd < 0) {
        int reason = errno;
        mem_free(arrival);
        return reason == EAGAIN ? NOBODY_THERE : reason == ECONNABORTED ? ACCEPTED : NO_ROOM;
    }
    int index = connections_assign();
    arrival->share = &shares[index];
    arrival->notice = (Notice){adopt, arrival};
    if (index == 0)
        adopt(arrival);
    else
        reactor_post(reactor_at(index), &arrival->notice);
    return ACCEPTED;
}

/* With no room it stops watching the port, which stays ready, and tries again soon. */
static void accept_some(int most)
{
    Acceptance last = ACCEPTED;
    for (int i = 0; i < most && last == ACCEPTED; i++)
        last = accept_one();
    if (port.is_paused != (last == NO_ROOM))
        reactor_watch(reactor_at(0), EPOLL_CTL_MOD, port.fd, last == NO_ROOM ? 0 : EPOLLIN,
                      &port.watch);
    port.is_paused = last == NO_ROOM;
    port.is_ready = false;
}

static void note_caller(void *unused, uint32_t events)
{
    (void)unused, (void)events;
    port.is_ready = true;
}

static void tend_port(void)
{
    if (daemon_state() < STATE_CLOSING) {
        if (port.is_ready || port.is_paused)
            accept_some(ACCEPT_BATCH);
        return;
    }
    /* Connections that the kernel has already accepted are served; later ones are refused. */
    accept_some(SOMAXCONN);
    reactor_watch(reactor_at(0), EPOLL_CTL_DEL, port.fd, 0, NULL);
    close(port.fd);
    port.is_paused = false;
    port.is_closed = true;
}

static int64_t take_turn(void *context)
{
    Share *share = context;
    bool accepts = share == shares && !port.is_closed;
    if (accepts)
        tend_port();
    int64_t now_ns = clock_ns(), due_ns = connections_sweep(share->connections, now_ns);
    DaemonState state = daemon_state();
    if (state == STATE_ABORTING && now_ns >= share->next_abort_ns) {
        connections_abort(share->connections);
        share->next_abort_ns = now_ns + ABORT_AGAIN_NS;
    }
    MHD_run(share->daemon);
    connections_forget_refused(share->connections);
    connections_rest_handshakes(share->connections);

    MHD_UNSIGNED_LONG_LONG daemon_ms = INT32_MAX;
    MHD_get_timeout(share->daemon, &daemon_ms);
    share->has_work = daemon_ms == 0;
    if (state >= STATE_CLOSING || (accepts && port.is_paused))
        due_ns = MIN(due_ns, now_ns + RECHECK_NS);
    return MIN(due_ns, now_ns + (int64_t)daemon_ms * MILLISECOND_NS);
}

static bool is_finished(void *context)
{
    const Share *share = context;
    return port.is_closed && !share->has_work && admission_jobs_open() == 0 &&
           !connections_expect_request(share->connections, clock_ns());
}

/* Once it runs, what libmicrohttpd has to say is of clients' faults. */
static void keep_message(void *unused, const char *format, va_list arguments)
{
    (void)unused;
    if (!port.has_started && !port.start_error[0])
        vsnprintf(port.start_error, sizeof port.start_error, format, arguments);
}

/* We unescape each part of a URL ourselves: done here, %2F would split a name. */
static size_t leave_escaped(void *unused, struct MHD_Connection *mhd, char *text)
{
    (void)unused, (void)mhd;
    return strlen(text);
}

static void start_share(int index, struct MHD_OptionItem *tls)
{
    Share *share = &shares[index];
    share->connections = connections_of(index);
    unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
                     MHD_USE_ERROR_LOG | (settings.tls_cert ? MHD_USE_TLS : 0);
    /* clang-format off */
    share->daemon = MHD_start_daemon(flags, 0, NULL, NULL, exchange_handle, NULL,
        MHD_OPTION_EXTERNAL_LOGGER, keep_message, NULL,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(admission_connection_limit() + SPARE_CONNECTIONS),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
        MHD_OPTION_CONNECTION_TIMEOUT, connections_idle_seconds(),
        MHD_OPTION_NOTIFY_CONNECTION, connections_notify, share->connections,
        MHD_OPTION_NOTIFY_COMPLETED, exchange_completed, NULL,
        MHD_OPTION_UNESCAPE_CALLBACK, leave_escaped, NULL,
        MHD_OPTION_ARRAY, tls,
        MHD_OPTION_END);
    /* clang-format on */
    port.start_error[strcspn(port.start_error, "\n")] = '\0';
    require(share->daemon, "cannot start the server%s: %s",
            settings.tls_cert ? " with this --tls-cert and --tls-key" : "", port.start_error);
    int epoll_fd = MHD_get_daemon_info(share->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    if (!reactor_watch(reactor_at(index), EPOLL_CTL_ADD, epoll_fd, EPOLLIN, &wants_turn))
        raise_error(ERR_INTERNAL, "cannot set up an event loop: %s", strerror(errno));
    share->transport = (Transport){take_turn, is_finished, share};
    reactor_attach(reactor_at(index), &share->transport);
}

void http_open(Arena *arena)
{
    Listener listener = listener_open(arena, (int)settings.port);
    struct MHD_OptionItem tls[4] = {{MHD_OPTION_END}};
    require(!settings.tls_cert == !settings.tls_key, "--tls-cert and --tls-key go together");
    if (settings.tls_cert) {
        tls[0] = (struct MHD_OptionItem){MHD_OPTION_HTTPS_MEM_CERT, 0,
                                         (void *)file_read_text(arena, settings.tls_cert).bytes};
        tls[1] = (struct MHD_OptionItem){MHD_OPTION_HTTPS_MEM_KEY, 0,
                                         (void *)file_read_text(arena, settings.tls_key).bytes};
        tls[2] = (struct MHD_OptionItem){MHD_OPTION_HTTPS_PRIORITIES, 0,
                                         "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"};
    }
    for (int i = 0; i < reactor_count(); i++)
        start_share(i, tls);
    port.has_started = true;
    port.fd = listener.fd;
    port.watch = (Watch){note_caller};
    if (!reactor_watch(reactor_at(0), EPOLL_CTL_ADD, port.fd, EPOLLIN, &port.watch))
        raise_error(ERR_INTERNAL, "cannot set up an event loop: %s", strerror(errno));

    access_set_loopback(listener.is_loopback);
    log_line(LOG_INFO, "listening on %s://%s", settings.tls_cert ? "https" : "http",
             listener.authority);
    if (!listener.is_loopback && !settings.api_key_file)
        log_line(LOG_WARNING, "anyone who can reach this port can use every route, and read the "
                              "models' weights; see --api-key-file and --disable");
}

void http_close(void)
{
    for (int i = 0; i < reactor_count(); i++) {
        connections_abort(shares[i].connections); /* none may be left suspended */
        MHD_stop_daemon(shares[i].daemon);
    }
}
