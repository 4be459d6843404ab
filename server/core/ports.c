#include "server/core/ports.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "server/core/lifecycle.h"
#include "server/core/peers.h"
#include "server/core/reactor.h"

enum { ACCEPT_BATCH = 16, RETRY_NS = 5 * 1000 * 1000 };

typedef struct Port {
    int fd;
    Adopt adopt;
    void *context;
    bool is_ready, is_paused;
    Watch watch;
    struct Port *next;
} Port;

/* A socket on its way to its reactor. */
typedef struct {
    Notice notice;
    const Port *port;
    Arrival arrival;
} Handover;

static Port *ports;
static atomic_bool are_closed;
static Transport transports[MAX_IO_THREADS];

static void hand_over(void *context)
{
    Handover *handover = context;
    handover->port->adopt(handover->port->context, &handover->arrival);
    mem_free(handover);
}

typedef enum { ACCEPTED, NOBODY_THERE, NO_ROOM } Acceptance;

static Acceptance accept_one(const Port *port)
{
    Handover *handover = peers_have_room() ? mem_alloc(sizeof *handover) : NULL;
    if (!handover)
        return NO_ROOM;
    Arrival *arrival = &handover->arrival;
    arrival->address_length = sizeof arrival->address;
    arrival->fd = accept4(port->fd, (struct sockaddr *)&arrival->address, &arrival->address_length,
                          SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (arrival->fd < 0) {
        int reason = errno;
        mem_free(handover);
        return reason == EAGAIN ? NOBODY_THERE : reason == ECONNABORTED ? ACCEPTED : NO_ROOM;
    }
    arrival->reactor = peers_assign();
    handover->port = port;
    handover->notice = (Notice){hand_over, handover};
    if (arrival->reactor == 0)
        hand_over(handover);
    else
        reactor_post(reactor_at(arrival->reactor), &handover->notice);
    return ACCEPTED;
}

/* With no room it stops watching the port, which stays ready, and tries again soon. */
static void accept_some(Port *port, int most)
{
    Acceptance last = ACCEPTED;
    for (int i = 0; i < most && last == ACCEPTED; i++)
        last = accept_one(port);
    if (port->is_paused != (last == NO_ROOM))
        reactor_watch(reactor_at(0), EPOLL_CTL_MOD, port->fd, last == NO_ROOM ? 0 : EPOLLIN,
                      &port->watch);
    port->is_paused = last == NO_ROOM;
    port->is_ready = false;
}

static void note_caller(void *port, uint32_t events)
{
    (void)events;
    ((Port *)port)->is_ready = true;
}

/* Connections that the kernel has already accepted are served; later ones are refused. */
static void close_ports(void)
{
    for (Port *port = ports; port; port = port->next) {
        accept_some(port, SOMAXCONN);
        reactor_watch(reactor_at(0), EPOLL_CTL_DEL, port->fd, 0, NULL);
        close(port->fd);
    }
    are_closed = true;
}

static int64_t take_turn(void *transport)
{
    int64_t due_ns = INT64_MAX;
    if (transport != transports || are_closed)
        return due_ns;
    if (daemon_state() >= STATE_CLOSING) {
        close_ports();
        return due_ns;
    }
    for (Port *port = ports; port; port = port->next) {
        if (port->is_ready || port->is_paused)
            accept_some(port, ACCEPT_BATCH);
        if (port->is_paused)
            due_ns = clock_ns() + RETRY_NS;
    }
    return due_ns;
}

static bool is_finished(void *unused)
{
    (void)unused;
    return are_closed;
}

void ports_start(void)
{
    for (int i = 0; i < reactor_count(); i++) {
        transports[i] = (Transport){take_turn, is_finished, &transports[i]};
        reactor_attach(reactor_at(i), &transports[i]);
    }
}

void ports_add(Arena *arena, const Listener *listener, Adopt adopt, void *context)
{
    Port *port = ARENA_NEW(arena, Port, 1);
    *port = (Port){listener->fd, adopt, context, .watch = {note_caller, port}, .next = ports};
    if (!reactor_watch(reactor_at(0), EPOLL_CTL_ADD, port->fd, EPOLLIN, &port->watch))
        raise_error(ERR_INTERNAL, "cannot set up an event loop: %s", strerror(errno));
    ports = port;
}
