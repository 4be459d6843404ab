/* The open connections of all ports: their number, their share of the reactors, and which of them
 * goes when there are too many. Only a connection's own reactor may touch it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

typedef struct Peer Peer;

/* A transport's hooks. Each may change the peer that it is given, and no other. */
typedef struct {
    void (*tend)(Peer *peer, int64_t now_ns); /* a few times a second, for its time limits */
    void (*evict)(Peer *peer);                /* its place is needed: calls peer_closes */
    void (*abort)(Peer *peer);                /* each second, once the time to drain is over */
} PeerKind;

struct Peer {
    const PeerKind *kind;
    int reactor;
    bool is_closing;

    /* This file's own. */
    bool is_new;
    int64_t changed_ns;
    struct PeerList *list;
    TAILQ_ENTRY(Peer) link;
};

/* Attaches to the reactors, ahead of the transports. */
void peers_start(void);

/* These three are for any thread. */
bool peers_have_room(void);
/* Counts a socket that was just accepted, and picks its reactor. */
int peers_assign(void);
/* Raises unless the limit leaves room for one more that is waiting for a job. */
void peers_require_place(void);

/* So many assigned sockets are about to be opened as peers, or were lost. */
void peers_unassign(int reactor, int count);

void peer_open(Peer *peer, const PeerKind *kind, int reactor);
/* It has just done something, and waits for no job: it is now the last to be evicted. */
void peer_rests(Peer *peer);
/* It waits for a job, and cannot be evicted. */
void peer_waits(Peer *peer);
/* It is on its way out, and its place counts as free. */
void peer_closes(Peer *peer);
void peer_free(Peer *peer);

/* Those at rest, from the newest: start with NULL. */
Peer *peers_resting_before(int reactor, const Peer *peer);

/* Brings the next tending forward. It is for a Watch, which runs before the turn. */
void peers_tend_by(int reactor, int64_t due_ns);
void peers_abort(int reactor);
