#include "server/http/connections.h"

#include <gnutls/gnutls.h>
#include <math.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "server/core/peers.h"

enum { PROBE_DELAY_NS = 50 * 1000 * 1000 };

struct Connection {
    Peer peer; /* first, so that a Peer is its Connection */
    struct MHD_Connection *mhd;
    Connections *set;
    int fd;
    int64_t due_ns; /* when to close it, or to probe it if it waits */
    Job *waiting_for;
    bool shakes_hands; /* or has not been seen to finish */
    bool is_suspended, is_untimed, can_probe;
    bool has_sent_all; /* the client has closed its side, or both */
    Watch watch;
};

static atomic_int open_count;

Reactor *connection_reactor(const Connection *connection)
{
    return reactor_at(connection->peer.reactor);
}

int connections_open(void)
{
    return open_count;
}

void connections_offer(Connections *set)
{
    set->offered++;
}

void connections_forget_refused(Connections *set)
{
    if (set->offered == 0)
        return;
    peers_unassign(set->reactor, set->offered);
    set->offered = 0;
}

unsigned connections_idle_seconds(void)
{
    return (unsigned)MIN(ceil(settings.idle_timeout), 86400);
}

/* For the first of these events, or an error. */
static void watch_for(Connection *connection, uint32_t events)
{
    reactor_watch(connection_reactor(connection), EPOLL_CTL_MOD, connection->fd,
                  events | EPOLLONESHOT, &connection->watch);
}

static void suspend(Connection *connection)
{
    MHD_suspend_connection(connection->mhd);
    connection->is_suspended = true;
}

/* On resuming, libmicrohttpd reads first, and at the end of the stream it drops the reply. But it
 * asks for the reply before that if the connection has a timeout of its own, such as none. */
static void set_untimed(Connection *connection, bool untimed)
{
    if (connection->is_untimed != untimed)
        MHD_set_connection_option(connection->mhd, MHD_CONNECTION_OPTION_TIMEOUT,
                                  untimed ? 0 : connections_idle_seconds());
    connection->is_untimed = untimed;
}

static void resume(Connection *connection)
{
    if (!connection->is_suspended)
        return;
    connection->is_suspended = false;
    connection->set->handshakes += connection->shakes_hands;
    MHD_resume_connection(connection->mhd);
}

static void end_handshake(Connection *connection)
{
    connection->set->handshakes -= connection->shakes_hands;
    connection->shakes_hands = false;
}

/* libmicrohttpd sees the end of the stream and cleans up. */
static void hang_up(Connection *connection)
{
    peer_closes(&connection->peer);
    resume(connection);
    end_handshake(connection);
    shutdown(connection->fd, SHUT_RDWR);
}

static void allow(Connection *connection, double seconds)
{
    end_handshake(connection);
    connection->due_ns = clock_ns() + (int64_t)(seconds * 1e9);
    peer_rests(&connection->peer);
}

void connection_transfers(Connection *connection)
{
    set_untimed(connection, false);
    allow(connection, settings.read_timeout);
}

/* libmicrohttpd closes it if it stays silent; this is for headers that trickle in. */
void connection_idles(Connection *connection)
{
    set_untimed(connection, false);
    allow(connection, settings.idle_timeout + settings.read_timeout);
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
    job_cancel(connection->waiting_for);
}

static void notice_departure(Connection *connection, uint32_t events)
{
    int64_t soon_ns = clock_ns() + PROBE_DELAY_NS;
    connection->has_sent_all = true;
    if (!connection->peer.is_closing)
        peers_tend_by(connection->peer.reactor, soon_ns);
    if (!connection->waiting_for)
        return;
    if (events & (EPOLLHUP | EPOLLERR)) {
        job_cancel(connection->waiting_for);
        return;
    }
    watch_for(connection, 0);
    connection->due_ns = soon_ns;
}

static void take_events(void *context, uint32_t events)
{
    Connection *connection = context;
    if (connection->shakes_hands && connection->is_suspended) {
        resume(connection);
        watch_for(connection, EPOLLRDHUP);
    } else {
        notice_departure(connection, events);
    }
}

/* libmicrohttpd waits for an edge after a short read, so it misses an end of the stream that came
 * with the last bytes. This makes another edge, and loses none of them. */
static void repeat_end_of_stream(const Connection *connection)
{
    shutdown(connection->fd, SHUT_RD);
}

void connection_waits(Connection *connection, Job *job, bool can_probe)
{
    connection->waiting_for = job;
    connection->can_probe = can_probe;
    connection->due_ns = INT64_MAX;
    peer_waits(&connection->peer);
    set_untimed(connection, true);
    suspend(connection);
    if (connection->has_sent_all)
        watch_for(connection, EPOLLRDHUP);
}

void connection_resumes(Connection *connection)
{
    if (!connection->waiting_for)
        return;
    connection->waiting_for = NULL;
    resume(connection);
    allow(connection, settings.read_timeout);
}

static void rest_handshake(Connection *connection)
{
    gnutls_session_t session =
        MHD_get_connection_info(connection->mhd, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
    char *agreed = gnutls_session_get_desc(session); /* NULL until the handshake is over */
    if (agreed) {
        gnutls_free(agreed);
        end_handshake(connection);
        return;
    }
    connection->set->handshakes--;
    suspend(connection);
    watch_for(connection, gnutls_record_get_direction(session) ? EPOLLOUT : EPOLLIN);
}

static void tend(Peer *peer, int64_t now_ns)
{
    Connection *connection = (Connection *)peer;
    if (connection->due_ns <= now_ns)
        (connection->waiting_for ? probe : hang_up)(connection);
    else if (connection->has_sent_all && !connection->waiting_for)
        repeat_end_of_stream(connection);
}

/* One that waits has its job cancelled, and goes once it has sent that reply. */
static void dismiss(Peer *peer)
{
    Connection *connection = (Connection *)peer;
    if (connection->waiting_for)
        job_cancel(connection->waiting_for);
    else
        hang_up(connection);
}

static const PeerKind http_peer = {tend, dismiss, dismiss};

void connections_rest_handshakes(Connections *set)
{
    for (Peer *peer = NULL;
         set->handshakes > 0 && (peer = peers_resting_before(set->reactor, peer));) {
        Connection *c = (Connection *)peer;
        if (peer->kind == &http_peer && c->set == set && c->shakes_hands && !c->is_suspended)
            rest_handshake(c);
    }
}

static Connection *add_connection(Connections *set, struct MHD_Connection *mhd)
{
    Connection *connection = mem_zeroed(1, sizeof *connection);
    if (!connection)
        return NULL;
    /* None is on offer if a run that was interrupted left it for the next. */
    if (set->offered > 0) {
        set->offered--;
        peers_unassign(set->reactor, 1);
    }
    peer_open(&connection->peer, &http_peer, set->reactor);
    open_count++;
    connection->mhd = mhd;
    connection->set = set;
    connection->fd = MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    /* libmicrohttpd does not time a handshake that is at rest. */
    double seconds =
        set->has_tls ? MIN(settings.read_timeout, settings.idle_timeout) : settings.read_timeout;
    connection->due_ns = clock_ns() + (int64_t)(seconds * 1e9);
    connection->shakes_hands = set->has_tls;
    set->handshakes += connection->shakes_hands;
    connection->watch = (Watch){take_events, connection};
    reactor_watch(connection_reactor(connection), EPOLL_CTL_ADD, connection->fd,
                  EPOLLRDHUP | EPOLLONESHOT, &connection->watch);
    return connection;
}

void connections_notify(void *set, struct MHD_Connection *mhd, void **context,
                        enum MHD_ConnectionNotificationCode code)
{
    Connection *connection = *context;
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = add_connection(set, mhd);
    } else if (connection) {
        end_handshake(connection);
        peer_free(&connection->peer);
        open_count--;
        mem_free(connection);
    }
}

Connection *connection_of(struct MHD_Connection *mhd)
{
    return MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}
