#include "server/http/connections.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "server/core/scheduler.h"

enum {
    SWEEP_NS = 250 * 1000 * 1000,
    PROBE_DELAY_NS = 50 * 1000 * 1000,
    FIRST_REQUEST_NS = 100 * 1000 * 1000,
};

struct Connection {
    struct MHD_Connection *mhd;
    int fd;
    int64_t due_ns;      /* when to close it, or to probe it if it waits */
    int64_t accepted_ns; /* 0 once a request has begun */
    Request *waiting_for;
    bool can_probe, closing;
    Connection *older, *newer;
};

static struct {
    int epoll_fd;
    unsigned limit, closing;
    atomic_uint count;
    Connection *oldest, *newest; /* by when they last changed state */
    int64_t next_sweep_ns;
} all;

void connections_start(int epoll_fd, unsigned limit)
{
    all.epoll_fd = epoll_fd;
    all.limit = limit;
}

unsigned connections_open(void)
{
    return all.count;
}

static void unlink_connection(Connection *connection)
{
    *(connection->older ? &connection->older->newer : &all.oldest) = connection->newer;
    *(connection->newer ? &connection->newer->older : &all.newest) = connection->older;
}

static void link_newest(Connection *connection)
{
    connection->older = all.newest;
    connection->newer = NULL;
    *(all.newest ? &all.newest->newer : &all.oldest) = connection;
    all.newest = connection;
}

/* libmicrohttpd sees the end of the stream and cleans up. */
static void hang_up(Connection *connection)
{
    all.closing += !connection->closing;
    connection->closing = true;
    shutdown(connection->fd, SHUT_RDWR);
}

static void allow(Connection *connection, double seconds)
{
    if (connection->waiting_for)
        epoll_ctl(all.epoll_fd, EPOLL_CTL_DEL, connection->fd, NULL);
    connection->waiting_for = NULL;
    connection->accepted_ns = 0;
    connection->due_ns = clock_ns() + (int64_t)(seconds * 1e9);
    unlink_connection(connection);
    link_newest(connection);
}

void connection_transfers(Connection *connection)
{
    allow(connection, settings.read_timeout);
}

/* libmicrohttpd closes it if it stays silent; this is for headers that trickle in. */
void connection_idles(Connection *connection)
{
    allow(connection, settings.idle_timeout + settings.read_timeout);
}

static void watch(Connection *connection, int operation, uint32_t events)
{
    struct epoll_event event = {events | EPOLLONESHOT, {.ptr = connection}};
    epoll_ctl(all.epoll_fd, operation, connection->fd, &event);
}

void connection_waits(Connection *connection, Request *request, bool can_probe)
{
    connection->waiting_for = request;
    connection->can_probe = can_probe;
    connection->due_ns = INT64_MAX;
    watch(connection, EPOLL_CTL_ADD, EPOLLRDHUP);
}

/* A client that has closed only its sending side looks like one that has gone. An interim reply
 * tells them apart: the first skips it, and the second's host answers with a reset. */
static void probe(Connection *connection)
{
    static const char interim[] = "HTTP/1.1 100 Continue\r\n\r\n";
    connection->due_ns = INT64_MAX;
    if (connection->can_probe && send(connection->fd, interim, sizeof interim - 1,
                                      MSG_NOSIGNAL | MSG_DONTWAIT) == sizeof interim - 1)
        return;
    scheduler_cancel(connection->waiting_for);
}

void connection_event(Connection *connection, uint32_t events)
{
    if (events & (EPOLLHUP | EPOLLERR)) {
        scheduler_cancel(connection->waiting_for);
        return;
    }
    watch(connection, EPOLL_CTL_MOD, 0);
    /* On resuming, libmicrohttpd would read the end of the stream and drop the reply. It asks for
     * the reply first if the connection has a timeout of its own. */
    MHD_set_connection_option(connection->mhd, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    connection->due_ns = clock_ns() + PROBE_DELAY_NS;
    all.next_sweep_ns = MIN(all.next_sweep_ns, connection->due_ns);
}

static void make_room(void)
{
    for (Connection *c = all.oldest; c && all.count - all.closing > all.limit; c = c->newer)
        if (!c->waiting_for)
            hang_up(c);
}

void connections_notify(void *unused, struct MHD_Connection *mhd, void **context,
                        enum MHD_ConnectionNotificationCode code)
{
    (void)unused;
    Connection *connection = *context;
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = connection = mem_zeroed(1, sizeof *connection);
        if (!connection)
            return;
        connection->fd =
            MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        connection->mhd = mhd;
        link_newest(connection);
        connection_transfers(connection);
        connection->accepted_ns = clock_ns();
        all.count++;
        make_room();
    } else if (connection) {
        unlink_connection(connection);
        all.count--;
        all.closing -= connection->closing;
        mem_free(connection);
    }
}

Connection *connection_of(struct MHD_Connection *mhd)
{
    return MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

int64_t connections_sweep(int64_t now_ns)
{
    if (now_ns < all.next_sweep_ns)
        return all.next_sweep_ns;
    all.next_sweep_ns = now_ns + SWEEP_NS;
    for (Connection *c = all.oldest; c; c = c->newer)
        if (c->due_ns <= now_ns)
            (c->waiting_for ? probe : hang_up)(c);
    return all.next_sweep_ns;
}

bool connections_expect_request(int64_t now_ns)
{
    for (const Connection *c = all.newest; c; c = c->older)
        if (c->accepted_ns && now_ns - c->accepted_ns < FIRST_REQUEST_NS)
            return true;
    return false;
}

void connections_abort(void)
{
    for (Connection *c = all.oldest; c; c = c->newer) {
        if (c->waiting_for)
            scheduler_cancel(c->waiting_for);
        else
            hang_up(c);
    }
}
