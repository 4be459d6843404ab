#include "server/core/peers.h"

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "server/core/admission.h"
#include "server/core/lifecycle.h"
#include "server/core/reactor.h"

enum {
    MILLISECOND_NS = 1000000,
    TEND_NS = 250 * MILLISECOND_NS,
    TEND_AT_THE_END_NS = 5 * MILLISECOND_NS,
    ABORT_AGAIN_NS = 1000 * MILLISECOND_NS, /* for the replies of the cancelled */
    FIRST_REQUEST_NS = 100 * MILLISECOND_NS,
    /* Newcomers that are kept however many wait, so that a probe is answered. */
    RESERVED_PLACES = SPARE_CONNECTIONS / 4,
};

typedef TAILQ_HEAD(PeerList, Peer) PeerList;

/* One reactor's. */
typedef struct {
    _Alignas(64) PeerList resting, waiting; /* the oldest first */
    Transport transport;
    int64_t next_tend_ns, next_abort_ns;
    DaemonState tended_in;

    /* Other threads read these. */
    atomic_int count, arriving;
    atomic_int_fast64_t oldest_ns; /* of the resting; 0 if there is none */
} Peers;

static Peers sets[MAX_IO_THREADS];

static struct {
    atomic_int open, closing, waiting;
} all;

bool peers_have_room(void)
{
    return all.open < admission_connection_limit() + SPARE_CONNECTIONS;
}

void peers_require_place(void)
{
    if (all.waiting >= admission_connection_limit())
        raise_error(ERR_UNAVAILABLE,
                    "as many requests are being served as --max-connections allows");
}

int peers_assign(void)
{
    int best = 0;
    for (int i = 1; i < reactor_count(); i++)
        if (sets[i].count + sets[i].arriving < sets[best].count + sets[best].arriving)
            best = i;
    sets[best].arriving++;
    all.open++;
    return best;
}

void peers_unassign(int reactor, int count)
{
    all.open -= count;
    sets[reactor].arriving -= count;
}

/* To the end of the list, or with NULL to none. */
static void move_to(Peer *peer, PeerList *list)
{
    Peers *set = &sets[peer->reactor];
    int more_waiting = (list == &set->waiting) - (peer->list == &set->waiting);
    if (more_waiting)
        all.waiting += more_waiting;
    if (peer->list)
        TAILQ_REMOVE(peer->list, peer, link);
    peer->list = list;
    if (list)
        TAILQ_INSERT_TAIL(list, peer, link);
    const Peer *oldest = TAILQ_FIRST(&set->resting);
    atomic_store_explicit(&set->oldest_ns, oldest ? oldest->changed_ns : 0, memory_order_relaxed);
}

void peer_rests(Peer *peer)
{
    peer->is_new = false;
    peer->changed_ns = clock_ns();
    move_to(peer, peer->is_closing ? NULL : &sets[peer->reactor].resting);
}

void peer_open(Peer *peer, const PeerKind *kind, int reactor)
{
    *peer = (Peer){kind, reactor};
    peer_rests(peer);
    peer->is_new = true;
    sets[reactor].count++;
    all.open++;
}

void peer_waits(Peer *peer)
{
    move_to(peer, &sets[peer->reactor].waiting);
}

void peer_closes(Peer *peer)
{
    all.closing += !peer->is_closing;
    peer->is_closing = true;
    move_to(peer, NULL);
}

void peer_free(Peer *peer)
{
    move_to(peer, NULL);
    sets[peer->reactor].count--;
    all.open--;
    all.closing -= peer->is_closing;
}

Peer *peers_resting_before(int reactor, const Peer *peer)
{
    return peer ? TAILQ_PREV(peer, PeerList, link) : TAILQ_LAST(&sets[reactor].resting, PeerList);
}

void peers_tend_by(int reactor, int64_t due_ns)
{
    sets[reactor].next_tend_ns = MIN(sets[reactor].next_tend_ns, due_ns);
}

static bool is_crowded(void)
{
    int limit = admission_connection_limit();
    return all.open - all.closing > MAX(limit, all.waiting + MIN(limit, RESERVED_PLACES));
}

/* Past the limit, the connection that has been idle longest goes, whichever reactor has it. */
static void make_room(Peers *set)
{
    while (is_crowded()) {
        const Peers *owner = NULL;
        int64_t oldest_ns = INT64_MAX;
        for (const Peers *other = sets; other < sets + reactor_count(); other++) {
            int64_t changed_ns = other->oldest_ns;
            if (changed_ns && changed_ns < oldest_ns) {
                owner = other;
                oldest_ns = changed_ns;
            }
        }
        if (!owner)
            return;
        if (owner != set) {
            reactor_wake(reactor_at((int)(owner - sets)));
            return;
        }
        Peer *oldest = TAILQ_FIRST(&set->resting);
        oldest->kind->evict(oldest);
    }
}

static void tend_each(const PeerList *list, int64_t now_ns)
{
    for (Peer *peer = TAILQ_FIRST(list), *newer; peer; peer = newer) {
        newer = TAILQ_NEXT(peer, link);
        peer->kind->tend(peer, now_ns);
    }
}

static void abort_each(const PeerList *list)
{
    for (Peer *peer = TAILQ_FIRST(list), *newer; peer; peer = newer) {
        newer = TAILQ_NEXT(peer, link);
        peer->kind->abort(peer);
    }
}

void peers_abort(int reactor)
{
    abort_each(&sets[reactor].waiting);
    abort_each(&sets[reactor].resting);
}

static int64_t take_turn(void *context)
{
    Peers *set = context;
    int64_t now_ns = clock_ns();
    DaemonState state = daemon_state();
    make_room(set);
    if (now_ns >= set->next_tend_ns || state != set->tended_in) {
        set->next_tend_ns = now_ns + (state >= STATE_CLOSING ? TEND_AT_THE_END_NS : TEND_NS);
        set->tended_in = state;
        tend_each(&set->resting, now_ns);
        tend_each(&set->waiting, now_ns);
    }
    if (state == STATE_ABORTING && now_ns >= set->next_abort_ns) {
        peers_abort((int)(set - sets));
        set->next_abort_ns = now_ns + ABORT_AGAIN_NS;
    }
    return set->next_tend_ns;
}

/* Whether one was accepted a moment ago, and its first request may be on the way. */
static bool expects_request(const Peers *set)
{
    int64_t since_ns = clock_ns() - FIRST_REQUEST_NS;
    for (const Peer *peer = TAILQ_LAST(&set->resting, PeerList);
         peer && peer->changed_ns > since_ns; peer = TAILQ_PREV(peer, PeerList, link))
        if (peer->is_new)
            return true;
    return set->arriving > 0;
}

static bool is_finished(void *set)
{
    return admission_jobs_open() == 0 && !expects_request(set);
}

void peers_start(void)
{
    for (int i = 0; i < reactor_count(); i++) {
        Peers *set = &sets[i];
        TAILQ_INIT(&set->resting);
        TAILQ_INIT(&set->waiting);
        set->transport = (Transport){take_turn, is_finished, set};
        reactor_attach(reactor_at(i), &set->transport);
    }
}
