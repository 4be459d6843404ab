#include "runtime/session/store.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>

#include "ir/support/clock.h"
#include "ir/support/ledger.h"

enum { MAX_BUCKETS = 1 << 18, DRAWN_ID_LENGTH = 24 };

struct SessionStore {
    SessionLimits limits;
    Budget budget;
    uint64_t hash_seed; /* secret, since clients may choose ids */

    pthread_mutex_t lock;
    SessionStats stats;
    int64_t next_expiry_ns; /* no session expires before it */
    size_t bucket_count;
    Session *buckets[];
};

static bool draw(void *bytes, size_t count)
{
    return getrandom(bytes, count, 0) == (ssize_t)count;
}

SessionStore *session_store_try_new(const SessionLimits *limits, Error *err)
{
    size_t buckets = (size_t)MAX(1, MIN(limits->sessions, MAX_BUCKETS));
    SessionStore *store = mem_zeroed(1, sizeof *store + buckets * sizeof(Session *));
    if (!store) {
        fail(err, ERR_NO_MEMORY, "out of memory for the session store");
        return NULL;
    }
    if (!draw(&store->hash_seed, sizeof store->hash_seed)) {
        fail(err, ERR_INTERNAL, "the system gives no random bytes for session ids");
        mem_free(store);
        return NULL;
    }
    store->limits = *limits;
    store->budget = (Budget){"all sessions", limits->total_bytes, ERR_QUOTA, &all_sessions};
    store->next_expiry_ns = INT64_MAX;
    store->bucket_count = buckets;
    pthread_mutex_init(&store->lock, NULL);
    return store;
}

static void free_session(Session *session)
{
    session_end(session);
    pthread_mutex_destroy(&session->lock);
    pthread_mutex_destroy(&session->waits_lock);
    mem_free(session);
}

static void free_chain(Session *session)
{
    for (Session *next; session; session = next) {
        next = session->next;
        free_session(session);
    }
}

void session_store_free(SessionStore *store)
{
    if (!store)
        return;
    for (size_t i = 0; i < store->bucket_count; i++)
        free_chain(store->buckets[i]);
    pthread_mutex_destroy(&store->lock);
    mem_free(store);
}

/* Takes as long wherever the ids differ, as an id is a secret. */
static bool same_id(const char *a, const char *b, size_t length)
{
    unsigned difference = (unsigned char)a[length];
    for (size_t i = 0; i < length; i++)
        difference |= (unsigned char)(a[i] ^ b[i]);
    return difference == 0;
}

/* The link to the session, or its bucket's empty last one. */
static Session **link_to(SessionStore *store, const char *id)
{
    size_t length = strlen(id);
    Session **link =
        &store->buckets[hash_bytes(store->hash_seed, id, length) % store->bucket_count];
    while (*link && (length > MAX_SESSION_ID || !same_id((*link)->id, id, length)))
        link = &(*link)->next;
    return link;
}

static Session *unlist(SessionStore *store, Session **link)
{
    Session *session = *link;
    assert(session);
    *link = session->next;
    session->listed = false;
    store->stats.live--;
    return session;
}

static bool has_expired(const Session *session, int64_t now)
{
    return session->users == 0 && session->expires_ns <= now;
}

void session_store_expire(SessionStore *store)
{
    int64_t now = clock_ns();
    Session *expired = NULL;
    pthread_mutex_lock(&store->lock);
    bool due = store->next_expiry_ns <= now;
    if (due)
        store->next_expiry_ns = INT64_MAX;
    for (size_t i = 0; due && i < store->bucket_count; i++) {
        for (Session **link = &store->buckets[i]; *link;) {
            if (has_expired(*link, now)) {
                Session *session = unlist(store, link);
                session->next = expired;
                expired = session;
                store->stats.expired++;
                continue;
            }
            if ((*link)->users == 0)
                store->next_expiry_ns = MIN(store->next_expiry_ns, (*link)->expires_ns);
            link = &(*link)->next;
        }
    }
    pthread_mutex_unlock(&store->lock);
    free_chain(expired);
}

static void release(void *context)
{
    Session *session = context;
    SessionStore *store = session->store;
    int64_t expires_ns = clock_ns() + (int64_t)(MIN(session->ttl_s, 1e9) * 1e9);
    pthread_mutex_lock(&store->lock);
    bool unused = --session->users == 0 && !session->listed;
    session->expires_ns = expires_ns;
    store->next_expiry_ns = MIN(store->next_expiry_ns, expires_ns);
    pthread_mutex_unlock(&store->lock);
    if (unused)
        free_session(session);
}

static void choose_id(char id[MAX_SESSION_ID + 1], const char *proposed)
{
    if (proposed) {
        require(is_plain_name(proposed, "_.~-", MIN_SESSION_ID, MAX_SESSION_ID),
                "a proposed session id must be %d to %d letters, digits, '_', '.', '~' or '-'",
                MIN_SESSION_ID, MAX_SESSION_ID);
        memcpy(id, proposed, strlen(proposed) + 1);
        return;
    }
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    unsigned char random[DRAWN_ID_LENGTH];
    if (!draw(random, sizeof random))
        raise_error(ERR_UNAVAILABLE, "the system gives no random bytes for a session id");
    for (size_t i = 0; i < sizeof random; i++)
        id[i] = digits[random[i] % (sizeof digits - 1)];
}

static bool enlist(SessionStore *store, Session *session, Error *err)
{
    pthread_mutex_lock(&store->lock);
    Session **link = link_to(store, session->id);
    if (*link) {
        fail_coded(err, ERR_CONFLICT, "already_exists", "a session with that id already exists");
    } else if (store->stats.live >= store->limits.sessions) {
        fail(err, ERR_QUOTA, "the server is at its limit of %" PRId64 " sessions",
             store->limits.sessions);
    } else {
        *link = session;
        session->listed = true;
        store->stats.live++;
        store->stats.created++;
    }
    bool listed = session->listed;
    pthread_mutex_unlock(&store->lock);
    return listed;
}

Session *session_create(SessionStore *store, Arena *holder, const char *proposed_id, double ttl_s)
{
    Session fresh = {
        .ttl_s = ttl_s,
        .limits = &store->limits,
        .budget = {"one session", store->limits.session_bytes, ERR_QUOTA, &store->budget},
        .store = store,
        .users = 1,
    };
    choose_id(fresh.id, proposed_id);
    Session *session = mem_alloc(sizeof *session);
    if (!session)
        raise_error(ERR_NO_MEMORY, "out of memory for a session");
    *session = fresh;
    pthread_mutex_init(&session->lock, NULL);
    pthread_mutex_init(&session->waits_lock, NULL);
    arena_defer(holder, release, session);

    Error err;
    if (enlist(store, session, &err))
        return session;
    session_store_expire(store); /* what is in the way may only be waiting to be swept */
    if (!enlist(store, session, &err))
        raise_again(&err);
    return session;
}

Session *session_find(SessionStore *store, Arena *holder, const char *id)
{
    int64_t now = clock_ns();
    pthread_mutex_lock(&store->lock);
    Session *session = *link_to(store, id);
    if (session && has_expired(session, now))
        session = NULL;
    if (session)
        session->users++;
    pthread_mutex_unlock(&store->lock);
    if (!session)
        raise_error(ERR_NOT_FOUND, "there is no such session; it may have expired or been deleted");
    arena_defer(holder, release, session);
    return session;
}

void session_delete(Session *session)
{
    SessionStore *store = session->store;
    pthread_mutex_lock(&store->lock);
    if (session->listed)
        unlist(store, link_to(store, session->id));
    pthread_mutex_unlock(&store->lock);
    session_end(session);
}

SessionStats session_store_stats(SessionStore *store)
{
    pthread_mutex_lock(&store->lock);
    SessionStats stats = store->stats;
    pthread_mutex_unlock(&store->lock);
    stats.bytes = atomic_load(&store->budget.used);
    return stats;
}
