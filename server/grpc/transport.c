#include "server/grpc/transport.h"

#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "server/core/log.h"
#include "server/core/peers.h"
#include "server/core/ports.h"
#include "server/grpc/channel.h"
#include "server/grpc/report.h"
#include "server/grpc/socket.h"

enum {
    /* What one connection may read, and write, before the others have their turn. */
    BUFFER_BYTES = 256 << 10,
    /* A client answers data with frames of its own. Were we gone, those would draw a reset, which
     * can take the end of a reply with it. So we close once it has been quiet for this long. */
    LINGER_NS = 100 * 1000 * 1000,
};

typedef struct Share Share;

typedef struct Connection {
    Peer peer; /* first, so that a Peer is its Connection */
    Share *share;
    Socket socket;
    Channel *channel; /* NULL once it is over, and the socket lingers */
    Watch watch;
    uint32_t events;
    Text unsent; /* what the socket did not take */
    size_t unsent_from;
    int64_t due_ns; /* for the client to take that, or to go if it lingers; or 0 */
    int64_t active_ns;
    bool waits, is_aborted, is_listed;
    struct Connection *next;
} Connection;

/* One reactor's part. */
struct Share {
    Transport transport;
    const Tls *tls;
    char *buffer;
    Connection *listed; /* for the next turn, which alone writes and frees */
    int count;
};

static void list(void *context)
{
    Connection *connection = context;
    if (connection->is_listed)
        return;
    connection->is_listed = true;
    connection->next = connection->share->listed;
    connection->share->listed = connection;
}

static void hang_up(Connection *connection)
{
    peer_closes(&connection->peer);
    list(connection);
}

static void free_connection(Connection *connection)
{
    if (connection->channel)
        channel_close(connection->channel);
    socket_close(&connection->socket);
    text_free(&connection->unsent);
    peer_free(&connection->peer);
    connection->share->count--;
    report_connections(-1);
    mem_free(connection);
}

static void start_read_timeout(Connection *connection)
{
    connection->due_ns = clock_ns() + (int64_t)(settings.read_timeout * 1e9);
}

static void take_events(void *context, uint32_t events)
{
    Connection *connection = context;
    list(connection);
    if (events == EPOLLOUT && !connection->socket.shakes_hands)
        return;
    char *buffer = connection->share->buffer;
    ssize_t length = socket_read(&connection->socket, buffer, BUFFER_BYTES);
    if (length < 0)
        hang_up(connection);
    else if (!connection->channel)
        connection->active_ns = clock_ns();
    else if (length > 0)
        channel_feed(connection->channel, buffer, (size_t)length);
}

/* These two return false if the connection is lost. */

static bool write_unsent(Connection *connection)
{
    Text *unsent = &connection->unsent;
    ssize_t sent = socket_write(&connection->socket, unsent->bytes + connection->unsent_from,
                                unsent->length - connection->unsent_from);
    if (sent < 0)
        return false;
    connection->unsent_from += (size_t)sent;
    if (connection->unsent_from == unsent->length) {
        text_free(unsent);
        connection->unsent_from = 0;
        connection->due_ns = 0;
    }
    return true;
}

static bool write_output(Connection *connection)
{
    if (connection->unsent.length > 0 && !write_unsent(connection))
        return false;
    char *buffer = connection->share->buffer;
    size_t length =
        connection->unsent.length > 0 ? 0 : channel_fill(connection->channel, buffer, BUFFER_BYTES);
    ssize_t sent = length > 0 ? socket_write(&connection->socket, buffer, length) : 0;
    if (sent < 0)
        return false;
    if ((size_t)sent < length) {
        text_append(&connection->unsent, buffer + sent, length - (size_t)sent);
        start_read_timeout(connection);
    }
    return !connection->unsent.failed;
}

static void linger(Connection *connection)
{
    channel_close(connection->channel);
    connection->channel = NULL;
    socket_finish(&connection->socket);
    start_read_timeout(connection);
    if (connection->waits)
        peer_rests(&connection->peer);
}

static void keep_place(Connection *connection)
{
    bool waits = channel_waits_for_job(connection->channel);
    int64_t active_ns = channel_active_ns(connection->channel);
    if (waits && !connection->waits)
        peer_waits(&connection->peer);
    else if (!waits && (connection->waits || active_ns != connection->active_ns))
        peer_rests(&connection->peer);
    connection->waits = waits;
    connection->active_ns = active_ns;
}

static bool watch_for(Connection *connection, uint32_t events)
{
    bool is_same = events == connection->events;
    connection->events = events;
    return is_same || reactor_watch(reactor_at(connection->peer.reactor), EPOLL_CTL_MOD,
                                    connection->socket.fd, events, &connection->watch);
}

/* Returns whether the connection goes on. */
static bool serve(Connection *connection)
{
    Channel *channel = connection->channel;
    if (connection->peer.is_closing || !channel)
        return !connection->peer.is_closing;
    channel_work(channel);
    if (!write_output(connection))
        return false;
    keep_place(connection);
    bool has_unsent = connection->unsent.length > 0;
    if (!has_unsent && channel_is_over(channel)) {
        linger(connection);
        return watch_for(connection, EPOLLIN);
    }
    bool writes = has_unsent || channel_has_more(channel) || socket_is_stuck(&connection->socket);
    return watch_for(connection,
                     (writes ? EPOLLOUT : 0) | (channel_is_backed_up(channel) ? 0 : EPOLLIN));
}

static int64_t take_turn(void *context)
{
    Share *share = context;
    for (Connection *connection; (connection = share->listed);) {
        share->listed = connection->next;
        connection->is_listed = false;
        if (!serve(connection))
            free_connection(connection);
    }
    return INT64_MAX;
}

static bool is_finished(void *share)
{
    return ((const Share *)share)->count == 0;
}

static void tend(Peer *peer, int64_t now_ns)
{
    Connection *connection = (Connection *)peer;
    Channel *channel = connection->channel;
    if (connection->due_ns && now_ns >= connection->due_ns) {
        hang_up(connection);
    } else if (channel) {
        channel_tend(channel, now_ns);
        if (channel_has_more(channel) || channel_is_over(channel))
            list(connection);
    } else if (socket_has_unsent(&connection->socket)) {
        connection->active_ns = now_ns;
    } else if (now_ns - connection->active_ns >= LINGER_NS) {
        hang_up(connection);
    }
}

static void evict(Peer *peer)
{
    Connection *connection = (Connection *)peer;
    if (connection->channel) {
        channel_evict(connection->channel);
        write_output(connection);
    }
    hang_up(connection);
}

/* Its client has until the next time to take the statuses. */
static void abort_calls(Peer *peer)
{
    Connection *connection = (Connection *)peer;
    if (connection->is_aborted)
        hang_up(connection);
    else if (connection->channel)
        channel_abort(connection->channel);
    connection->is_aborted = true;
    list(connection);
}

static const PeerKind grpc_peer = {tend, evict, abort_calls};

static void adopt(void *shares, const Arrival *arrival)
{
    Share *share = (Share *)shares + arrival->reactor;
    Reactor *reactor = reactor_at(arrival->reactor);
    peers_unassign(arrival->reactor, 1);
    Connection *connection = mem_zeroed(1, sizeof *connection);
    if (!connection) {
        close(arrival->fd);
        return;
    }
    peer_open(&connection->peer, &grpc_peer, arrival->reactor);
    connection->share = share;
    share->count++;
    report_connections(1);
    connection->watch = (Watch){take_events, connection};
    connection->events = EPOLLIN;
    connection->channel = channel_open(reactor, list, connection);
    if (!socket_open(&connection->socket, arrival->fd, share->tls) || !connection->channel ||
        !reactor_watch(reactor, EPOLL_CTL_ADD, arrival->fd, EPOLLIN, &connection->watch))
        free_connection(connection);
}

void grpc_open(Arena *arena, const Endpoint *endpoint)
{
    Listener listener = listener_open(arena, endpoint);
    const Tls *tls = tls_load(arena, endpoint);
    Share *shares = ARENA_NEW(arena, Share, reactor_count());
    for (int i = 0; i < reactor_count(); i++) {
        shares[i] = (Share){
            {take_turn, is_finished, &shares[i]}, tls, arena_buffer(arena, BUFFER_BYTES, 1)};
        reactor_attach(reactor_at(i), &shares[i].transport);
    }
    ports_add(arena, &listener, adopt, shares);
    log_line(LOG_INFO, "gRPC on %s", listener.authority);
    if (!listener.is_loopback && !settings.api_key_file && !endpoint->tls_client_ca)
        log_line(LOG_WARNING,
                 "anyone who can reach the gRPC port can call every method; see --api-key-file");
}
