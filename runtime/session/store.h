/* The live sessions, by id. Any thread may use it. */
#pragma once

#include "runtime/session/session.h"

enum { MIN_SESSION_ID = 22 };

typedef struct SessionStore SessionStore;

SessionStore *session_store_try_new(const SessionLimits *limits, Error *err);
void session_store_free(SessionStore *store); /* once nobody holds a session */

/* These two raise. The session stays in memory, and is not idle, until `holder` is freed. */
Session *session_create(SessionStore *store, Arena *holder, const char *proposed_id, double ttl_s);
Session *session_find(SessionStore *store, Arena *holder, const char *id);

/* Those who still hold it find that it has ended. */
void session_delete(Session *session);

/* Ends the sessions that have been idle too long. */
void session_store_expire(SessionStore *store);

typedef struct {
    int64_t live;
    uint64_t created, expired;
    size_t bytes;
} SessionStats;

SessionStats session_store_stats(SessionStore *store);
