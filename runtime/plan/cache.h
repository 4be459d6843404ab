/* What a model has compiled, by key: a thread-safe LRU that is bounded in bytes. All caches are
 * charged to the ledger, and give up their idle entries when it is short. */
#pragma once

#include <pthread.h>

#include "ir/graph/builder.h"

typedef struct {
    const int64_t *words;
    size_t count;
} CacheKey;

typedef struct CacheEntry {
    Builder b;     /* in the entry's own memory */
    void *payload; /* likewise */

    Arena arena;
    Budget budget;
    CacheKey key;
    uint64_t hash;
    size_t bytes;
    uint64_t used_at; /* by the count of entries added to any cache */
    atomic_int references;
    bool pinned, filled;
    struct CacheEntry *parent; /* whose memory the payload may point into */
    struct CacheEntry *newer, *older, *same_bucket;
} CacheEntry;

enum { FEWEST_CACHE_BUCKETS = 8 };

typedef struct {
    size_t count, bytes;
    uint64_t evictions;
} CacheUsage;

typedef struct Cache {
    pthread_mutex_t lock;
    pthread_cond_t settled; /* an entry has been filled, or has failed */
    size_t limit;
    CacheUsage usage;
    CacheEntry *newest, *oldest;
    CacheEntry **buckets, *first_buckets[FEWEST_CACHE_BUCKETS];
    size_t bucket_count;
    struct Cache *next, **link; /* among all caches */
} Cache;

void cache_init(Cache *cache, size_t limit);
void cache_destroy(Cache *cache);
CacheUsage cache_usage(Cache *cache);

/* How to make an entry. */
typedef struct {
    void (*fill)(CacheEntry *entry, void *context); /* sets its payload; may raise */
    void *context;
    CacheEntry *parent; /* may be NULL */
    bool pinned;        /* part of the model: never evicted, and outside the limit */
} CacheFiller;

/* An entry that is returned stays alive until `holder` is reset or freed. All of these raise. */
CacheEntry *cache_find(Cache *cache, CacheKey key, Arena *holder);

/* After cache_find has missed: makes the entry, in as much memory as `holder`'s budget allows.
 * While another thread is making it this one waits, and heeds its own Stop. If that thread fails,
 * this one tries for itself. */
CacheEntry *cache_fill(Cache *cache, CacheKey key, const CacheFiller *filler, Arena *holder);

/* An empty entry that is in no cache. */
CacheEntry *cache_entry_new(CacheEntry *parent, Arena *holder);
