/* The loop is ours because libmicrohttpd's own epoll thread can stall when a full batch of
 * connections is ready at once. */
#include "server/http/transport.h"

#include <errno.h>
#include <math.h>
#include <netdb.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "ir/support/clock.h"
#include "ir/support/text_file.h"
#include "server/core/log.h"
#include "server/core/scheduler.h"
#include "server/http/access.h"
#include "server/http/connections.h"
#include "server/http/exchange.h"
#include "server/http/route.h"

enum {
    /* libmicrohttpd clears all of it after each request, and reads into half. */
    CONNECTION_MEMORY = 32 << 10,
    SPARE_CONNECTIONS = 32, /* accepted past the limit, while others are being closed */
    SPARE_FILES = 64,
    EVENT_BATCH = 64,
    SECOND_NS = 1000000000,
    MILLISECOND_NS = 1000000,
};

static struct {
    struct MHD_Daemon *daemon;
    int listener, epoll_fd, wake_fd, signal_fd;
    atomic_bool told_to_stop;
    int64_t close_port_ns, abort_ns; /* set when draining begins */
    bool port_closed;
    char start_error[256];
} loop;

static sigset_t handled_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    return signals;
}

void transport_block_signals(void)
{
    sigset_t signals = handled_signals();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
}

static void wake_loop(void)
{
    eventfd_write(loop.wake_fd, 1);
}

void transport_shut_down(void)
{
    loop.told_to_stop = true;
    wake_loop();
}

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

struct addrinfo *transport_resolve(Arena *arena)
{
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    int status =
        getaddrinfo(settings.host, arena_printf(arena, "%d", (int)settings.port), &hints, &found);
    require(status == 0 && found, "--host %s: %s", settings.host, gai_strerror(status));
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

static void announce(void)
{
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getsockname(loop.listener, (struct sockaddr *)&address, &length);
    getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    bool loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
    bool is_v6 = strchr(host, ':');
    access_set_loopback(loopback);
    log_line(LOG_INFO, "listening on %s://%s%s%s:%s", settings.tls_cert ? "https" : "http",
             is_v6 ? "[" : "", host, is_v6 ? "]" : "", port);
    if (!loopback && !settings.api_key_file)
        log_line(LOG_WARNING, "anyone who can reach this port can use every route, and read the "
                              "models' weights; see --api-key-file and --disable");
}

static unsigned connection_limit(void)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    rlim_t reserved = SPARE_CONNECTIONS + SPARE_FILES;
    rlim_t wanted = (rlim_t)settings.max_connections + reserved;
    files.rlim_cur = MAX(files.rlim_cur, MIN(wanted, files.rlim_max));
    setrlimit(RLIMIT_NOFILE, &files);
    if (files.rlim_cur >= wanted)
        return (unsigned)settings.max_connections;
    unsigned limit = (unsigned)(MAX(files.rlim_cur, reserved + 2) - reserved);
    log_line(LOG_WARNING, "the limit on open files allows only %u connections", limit);
    return limit;
}

/* Once it runs, what libmicrohttpd has to say is of clients' faults. */
static void keep_message(void *unused, const char *format, va_list arguments)
{
    (void)unused;
    if (!loop.daemon && !loop.start_error[0])
        vsnprintf(loop.start_error, sizeof loop.start_error, format, arguments);
}

/* We unescape each part of a URL ourselves: done here, %2F would split a name. */
static size_t leave_escaped(void *unused, struct MHD_Connection *mhd, char *text)
{
    (void)unused, (void)mhd;
    return strlen(text);
}

static void start_daemon(Arena *arena)
{
    unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_ERROR_LOG;
    struct MHD_OptionItem tls[4] = {{MHD_OPTION_END}};
    require(!settings.tls_cert == !settings.tls_key, "--tls-cert and --tls-key go together");
    if (settings.tls_cert) {
        flags |= MHD_USE_TLS;
        tls[0] = (struct MHD_OptionItem){MHD_OPTION_HTTPS_MEM_CERT, 0,
                                         (void *)file_read_text(arena, settings.tls_cert).bytes};
        tls[1] = (struct MHD_OptionItem){MHD_OPTION_HTTPS_MEM_KEY, 0,
                                         (void *)file_read_text(arena, settings.tls_key).bytes};
        tls[2] = (struct MHD_OptionItem){MHD_OPTION_HTTPS_PRIORITIES, 0,
                                         "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"};
    }
    unsigned limit = connection_limit();
    connections_start(loop.epoll_fd, limit);
    /* clang-format off */
    loop.daemon = MHD_start_daemon(flags, 0, NULL, NULL, exchange_handle, NULL,
        MHD_OPTION_EXTERNAL_LOGGER, keep_message, NULL,
        MHD_OPTION_LISTEN_SOCKET, loop.listener,
        MHD_OPTION_CONNECTION_LIMIT, limit + SPARE_CONNECTIONS,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)MIN(ceil(settings.idle_timeout), 86400),
        MHD_OPTION_NOTIFY_CONNECTION, connections_notify, NULL,
        MHD_OPTION_NOTIFY_COMPLETED, exchange_completed, NULL,
        MHD_OPTION_UNESCAPE_CALLBACK, leave_escaped, NULL,
        MHD_OPTION_ARRAY, tls,
        MHD_OPTION_END);
    /* clang-format on */
    loop.start_error[strcspn(loop.start_error, "\n")] = '\0';
    require(loop.daemon, "cannot start the server%s: %s",
            settings.tls_cert ? " with this --tls-cert and --tls-key" : "", loop.start_error);
}

/* Events carry the address of their descriptor's variable, or a Connection. */
static void watch(int fd, void *tag)
{
    struct epoll_event event = {EPOLLIN, {.ptr = tag}};
    require(fd >= 0 && epoll_ctl(loop.epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0,
            "cannot set up the event loop: %s", strerror(errno));
}

void transport_open(Arena *arena)
{
    Error err;
    if (!access_try_load_keys(&err))
        raise_again(&err);
    loop.listener = listen_on(transport_resolve(arena));
    require(loop.listener >= 0, "cannot listen on %s port %d: %s", settings.host,
            (int)settings.port, strerror(errno));
    sigset_t signals = handled_signals();
    loop.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    loop.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    loop.signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    watch(loop.wake_fd, &loop.wake_fd);
    watch(loop.signal_fd, &loop.signal_fd);
    exchanges_start();
    start_daemon(arena);
    watch(MHD_get_daemon_info(loop.daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, &loop.daemon);
    for (const RouteGroup *group = route_groups(); group; group = group->next)
        if (group->start && !group->start(&err))
            raise_again(&err);
    if (!scheduler_start(wake_loop, &err))
        raise_again(&err);
    announce();
}

static void begin_draining(double delay)
{
    exchanges_drain();
    loop.close_port_ns = clock_ns() + (int64_t)(delay * 1e9);
    loop.abort_ns = loop.close_port_ns + (int64_t)(settings.drain_timeout * 1e9);
}

static void take_signals(void (*on_hangup)(void))
{
    struct signalfd_siginfo signal;
    while (read(loop.signal_fd, &signal, sizeof signal) == sizeof signal) {
        Error err;
        if (signal.ssi_signo == SIGHUP) {
            if (!access_try_load_keys(&err))
                log_line(LOG_ERROR, "keeping the old keys: %s", err.message);
            on_hangup();
        } else if (exchanges_draining()) {
            loop.close_port_ns = loop.abort_ns = 0;
        } else {
            log_line(LOG_INFO, "shutting down");
            begin_draining(signal.ssi_signo == SIGTERM ? settings.drain_delay : 0);
        }
    }
}

/* Returns whether anything happened. */
static bool wait_for_events(int64_t until_ns, void (*on_hangup)(void))
{
    int64_t wait_ms = MAX(until_ns - clock_ns() + MILLISECOND_NS - 1, 0) / MILLISECOND_NS;
    MHD_UNSIGNED_LONG_LONG daemon_ms = INT64_MAX;
    MHD_get_timeout(loop.daemon, &daemon_ms);
    struct epoll_event events[EVENT_BATCH];
    int count = epoll_wait(loop.epoll_fd, events, EVENT_BATCH,
                           (int)MIN((MHD_UNSIGNED_LONG_LONG)wait_ms, daemon_ms));
    for (int i = 0; i < count; i++) {
        void *tag = events[i].data.ptr;
        eventfd_t ignored;
        if (tag == &loop.wake_fd)
            eventfd_read(loop.wake_fd, &ignored);
        else if (tag == &loop.signal_fd)
            take_signals(on_hangup);
        else if (tag != &loop.daemon)
            connection_event(tag, events[i].events);
    }
    return count > 0 || daemon_ms == 0;
}

/* Connections that the kernel has already accepted are served; later ones are refused. */
static void close_port(void)
{
    struct pollfd backlog = {loop.listener, POLLIN};
    for (int round = 0; round < SOMAXCONN && poll(&backlog, 1, 0) > 0; round++)
        MHD_run(loop.daemon);
    MHD_quiesce_daemon(loop.daemon);
    shutdown(loop.listener, SHUT_RDWR);
    loop.port_closed = true;
}

/* Takes the next step of shutting down, and returns when the one after may be due. */
static int64_t drain(int64_t now_ns)
{
    enum { RECHECK_NS = 10 * MILLISECOND_NS };
    if (now_ns < loop.close_port_ns)
        return loop.close_port_ns;
    if (!loop.port_closed)
        close_port();
    if (now_ns >= loop.abort_ns) {
        connections_abort();
        loop.abort_ns = now_ns + SECOND_NS; /* for the replies of the cancelled */
    }
    bool busy = exchanges_in_flight() > 0 || connections_expect_request(now_ns);
    return busy ? now_ns + RECHECK_NS : 0;
}

void transport_run(void (*on_hangup)(void))
{
    for (int64_t until_ns = 1, tick_ns = 0;;) {
        bool happened = wait_for_events(until_ns, on_hangup);
        if (until_ns == 0 && !happened)
            break;
        int64_t now_ns = clock_ns();
        for (Request *request = scheduler_collect(now_ns, &until_ns); request;
             request = request->ticket.after)
            exchange_resume(request);
        MHD_run(loop.daemon);
        if (now_ns >= tick_ns) {
            tick_ns = now_ns + SECOND_NS;
            for (const RouteGroup *group = route_groups(); group; group = group->next)
                if (group->tick)
                    group->tick();
        }
        int64_t sweep_ns = connections_sweep(now_ns);
        until_ns = MIN(until_ns, sweep_ns);
        if (loop.told_to_stop && !exchanges_draining())
            begin_draining(0);
        int64_t drain_ns = exchanges_draining() ? drain(now_ns) : INT64_MAX;
        until_ns = MIN(until_ns, drain_ns);
    }
    scheduler_stop();
    MHD_stop_daemon(loop.daemon);
    close(loop.listener);
    for (const RouteGroup *group = route_groups(); group; group = group->next)
        if (group->stop)
            group->stop();
    access_free_keys();
}
