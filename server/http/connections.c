#include "server/http/connections.h"

#include <gnutls/gnutls.h>
#include <math.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "server/core/admission.h"

enum {
    SWEEP_NS = 250 * 1000 * 1000,
    PROBE_DELAY_NS = 50 * 1000 * 1000,
    FIRST_REQUEST_NS = 100 * 1000 * 1000,
    /* Newcomers that are kept however many wait, so that a probe is answered. */
    RESERVED_PLACES = SPARE_CONNECTIONS / 4,
};

typedef struct {
    Connection *oldest, *newest;
} ConnectionList;

struct Connection {
    struct MHD_Connection *mhd;
    Connections *set;
    int fd;
    int64_t changed_ns;
    int64_t due_ns; /* when to close it, or to probe it if it waits */
    Job *waiting_for;
    bool is_new;       /* no request has begun */
    bool shakes_hands; /* or has not been seen to finish */
    bool is_suspended, is_untimed, can_probe, closing;
    bool has_sent_all; /* the client has closed its side, or both */
    Watch watch;
    ConnectionList *list;
    Connection *older, *newer;
};

struct Connections {
    _Alignas(64) ConnectionList closable, waiting; /* one that is closing is on neither */
    int64_t next_sweep_ns;
    int handshakes; /* that are not at rest */
    int offered;    /* of those arriving */

    /* Other threads read these. */
    atomic_int count, arriving;
    atomic_int_fast64_t oldest_ns; /* of the closable; 0 if there is none */
};

static Connections sets[MAX_IO_THREADS];

static struct {
    atomic_int open, closing, waiting;
} all;

Connections *connections_of(int reactor_index)
{
    return &sets[reactor_index];
}

static Reactor *reactor_of(const Connections *set)
{
    return reactor_at((int)(set - sets));
}

Reactor *connection_reactor(const Connection *connection)
{
    return reactor_of(connection->set);
}

int connections_open(void)
{
    return all.open;
}

bool connections_may_wait(void)
{
    return all.waiting < admission_connection_limit();
}

int connections_assign(void)
{
    int best = 0;
    for (int i = 1; i < reactor_count(); i++)
        if (sets[i].count + sets[i].arriving < sets[best].count + sets[best].arriving)
            best = i;
    sets[best].arriving++;
    all.open++;
    return best;
}

void connections_offer(Connections *set)
{
    set->offered++;
}

void connections_forget_refused(Connections *set)
{
    if (set->offered == 0)
        return;
    all.open -= set->offered;
    set->arriving -= set->offered;
    set->offered = 0;
}

unsigned connections_idle_seconds(void)
{
    return (unsigned)MIN(ceil(settings.idle_timeout), 86400);
}

/* To the end of the list, or with NULL to none. */
static void move_to(Connection *connection, ConnectionList *list)
{
    ConnectionList *old = connection->list;
    if (old) {
        *(connection->older ? &connection->older->newer : &old->oldest) = connection->newer;
        *(connection->newer ? &connection->newer->older : &old->newest) = connection->older;
    }
    connection->list = list;
    if (list) {
        connection->older = list->newest;
        connection->newer = NULL;
        *(list->newest ? &list->newest->newer : &list->oldest) = connection;
        list->newest = connection;
    }
    const Connection *oldest = connection->set->closable.oldest;
    atomic_store_explicit(&connection->set->oldest_ns, oldest ? oldest->changed_ns : 0,
                          memory_order_relaxed);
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
    all.closing += !connection->closing;
    connection->closing = true;
    move_to(connection, NULL);
    resume(connection);
    end_handshake(connection);
    shutdown(connection->fd, SHUT_RDWR);
}

static void allow(Connection *connection, double seconds)
{
    end_handshake(connection);
    connection->is_new = false;
    connection->changed_ns = clock_ns();
    connection->due_ns = connection->changed_ns + (int64_t)(seconds * 1e9);
    move_to(connection, connection->closing ? NULL : &connection->set->closable);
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
    Connections *set = connection->set;
    int64_t soon_ns = clock_ns() + PROBE_DELAY_NS;
    connection->has_sent_all = true;
    if (!connection->closing)
        set->next_sweep_ns = MIN(set->next_sweep_ns, soon_ns);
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
    all.waiting++;
    connection->waiting_for = job;
    connection->can_probe = can_probe;
    connection->due_ns = INT64_MAX;
    move_to(connection, &connection->set->waiting);
    set_untimed(connection, true);
    suspend(connection);
    if (connection->has_sent_all)
        watch_for(connection, EPOLLRDHUP);
}

void connection_resumes(Connection *connection)
{
    if (!connection->waiting_for)
        return;
    all.waiting--;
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

void connections_rest_handshakes(Connections *set)
{
    for (Connection *c = set->closable.newest; c && set->handshakes > 0; c = c->older)
        if (c->shakes_hands && !c->is_suspended)
            rest_handshake(c);
}

static Connection *add_connection(Connections *set, struct MHD_Connection *mhd)
{
    Connection *connection = mem_zeroed(1, sizeof *connection);
    if (!connection)
        return NULL;
    connection->mhd = mhd;
    connection->set = set;
    connection->fd = MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    /* libmicrohttpd does not time a handshake that is at rest. */
    allow(connection, settings.tls_cert ? MIN(settings.read_timeout, settings.idle_timeout)
                                        : settings.read_timeout);
    connection->is_new = true;
    connection->shakes_hands = settings.tls_cert;
    set->handshakes += connection->shakes_hands;
    connection->watch = (Watch){take_events, connection};
    reactor_watch(reactor_of(set), EPOLL_CTL_ADD, connection->fd, EPOLLRDHUP | EPOLLONESHOT,
                  &connection->watch);
    set->count++;
    if (set->offered > 0) {
        set->offered--;
        set->arriving--;
    } else { /* a run that was interrupted left it for the next */
        all.open++;
    }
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
        move_to(connection, NULL);
        connection->set->count--;
        all.open--;
        all.closing -= connection->closing;
        mem_free(connection);
    }
}

Connection *connection_of(struct MHD_Connection *mhd)
{
    return MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static bool is_crowded(void)
{
    int limit = admission_connection_limit();
    return all.open - all.closing > MAX(limit, all.waiting + MIN(limit, RESERVED_PLACES));
}

/* Past the limit, the connection that has been idle longest goes, whichever reactor has it. */
static void make_room(Connections *set)
{
    while (is_crowded()) {
        const Connections *owner = NULL;
        int64_t oldest_ns = INT64_MAX;
        for (const Connections *other = sets; other < sets + reactor_count(); other++) {
            int64_t changed_ns = other->oldest_ns;
            if (changed_ns && changed_ns < oldest_ns) {
                owner = other;
                oldest_ns = changed_ns;
            }
        }
        if (!owner)
            return;
        if (owner != set) {
            reactor_wake(reactor_of(owner));
            return;
        }
        hang_up(set->closable.oldest);
    }
}

int64_t connections_sweep(Connections *set, int64_t now_ns)
{
    make_room(set);
    if (now_ns < set->next_sweep_ns)
        return set->next_sweep_ns;
    set->next_sweep_ns = now_ns + SWEEP_NS;
    for (Connection *c = set->closable.oldest, *newer; c; c = newer) {
        newer = c->newer;
        if (c->due_ns <= now_ns)
            hang_up(c);
        else if (c->has_sent_all)
            repeat_end_of_stream(c);
    }
    for (Connection *c = set->waiting.oldest; c; c = c->newer)
        if (c->due_ns <= now_ns)
            probe(c);
    return set->next_sweep_ns;
}

bool connections_expect_request(const Connections *set, int64_t now_ns)
{
    for (const Connection *c = set->closable.newest; c && now_ns - c->changed_ns < FIRST_REQUEST_NS;
         c = c->older)
        if (c->is_new)
            return true;
    return set->arriving > 0;
}

void connections_abort(Connections *set)
{
    for (Connection *c = set->waiting.oldest; c; c = c->newer)
        job_cancel(c->waiting_for);
    while (set->closable.oldest)
        hang_up(set->closable.oldest);
}
