/* What a model has compiled, by key: a thread-safe LRU that is bounded in bytes. */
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
    atomic_int references;
    bool pinned;
    struct CacheEntry *parent; /* whose memory the payload may point into */
    struct CacheEntry *newer, *older, *same_bucket;
} CacheEntry;

enum { CACHE_BUCKETS = 4096 };

typedef struct {
    size_t count, bytes;
    uint64_t evictions;
} CacheUsage;

typedef struct {
    pthread_mutex_t lock;
    size_t limit;
    CacheUsage usage;
    CacheEntry *newest, *oldest;
    CacheEntry *buckets[CACHE_BUCKETS];
} Cache;

void cache_init(Cache *cache, size_t limit);
void cache_destroy(Cache *cache);
CacheUsage cache_usage(Cache *cache);

/* An entry that is returned stays alive until `holder` is reset or freed. All of these raise. */
CacheEntry *cache_find(Cache *cache, CacheKey key, Arena *holder);

/* An empty entry to fill. Filling it may take as much memory as `holder`'s budget allows. */
CacheEntry *cache_entry_new(CacheKey key, CacheEntry *parent, Arena *holder);

/* Adds a filled entry, or returns the one that another thread added meanwhile. A pinned entry is
 * never evicted, and does not count against the limit. */
CacheEntry *cache_add(Cache *cache, CacheEntry *entry, Arena *holder);
