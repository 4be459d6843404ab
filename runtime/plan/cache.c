#include "runtime/plan/cache.h"

#include <string.h>

/* Even with no limit given, sums of a plan's sizes must stay far from overflowing. */
static const size_t largest_budget = (size_t)1 << 38;

static void release(void *context)
{
    for (CacheEntry *entry = context, *parent;
         entry && atomic_fetch_sub(&entry->references, 1) == 1; entry = parent) {
        parent = entry->parent;
        arena_free(&entry->arena);
        mem_free(entry);
    }
}

static CacheEntry *retain(CacheEntry *entry)
{
    if (entry)
        atomic_fetch_add(&entry->references, 1);
    return entry;
}

static void release_chain(CacheEntry *entry)
{
    for (CacheEntry *next; entry; entry = next) {
        next = entry->same_bucket;
        release(entry);
    }
}

void cache_init(Cache *cache, size_t limit)
{
    pthread_mutex_init(&cache->lock, NULL);
    cache->limit = limit;
}

void cache_destroy(Cache *cache)
{
    for (size_t i = 0; i < CACHE_BUCKETS; i++)
        release_chain(cache->buckets[i]);
    pthread_mutex_destroy(&cache->lock);
}

CacheUsage cache_usage(Cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    CacheUsage usage = cache->usage;
    pthread_mutex_unlock(&cache->lock);
    return usage;
}

static uint64_t hash_key(CacheKey key)
{
    return hash_bytes(0, key.words, key.count * sizeof *key.words);
}

static CacheEntry **find_link(Cache *cache, CacheKey key, uint64_t hash)
{
    CacheEntry **link = &cache->buckets[hash % CACHE_BUCKETS];
    while (*link && ((*link)->hash != hash || (*link)->key.count != key.count ||
                     memcmp((*link)->key.words, key.words, key.count * sizeof *key.words) != 0))
        link = &(*link)->same_bucket;
    return link;
}

static void unlist(Cache *cache, CacheEntry *entry)
{
    *(entry->newer ? &entry->newer->older : &cache->newest) = entry->older;
    *(entry->older ? &entry->older->newer : &cache->oldest) = entry->newer;
}

static void list_as_newest(Cache *cache, CacheEntry *entry)
{
    entry->newer = NULL;
    entry->older = cache->newest;
    *(cache->newest ? &cache->newest->newer : &cache->oldest) = entry;
    cache->newest = entry;
}

/* Parents count as used after their children, so that none outstays what it points into. */
static void touch(Cache *cache, CacheEntry *entry)
{
    for (; entry && !entry->pinned; entry = entry->parent) {
        if (!entry->newer && cache->newest != entry)
            continue; /* evicted */
        unlist(cache, entry);
        list_as_newest(cache, entry);
    }
}

CacheEntry *cache_find(Cache *cache, CacheKey key, Arena *holder)
{
    uint64_t hash = hash_key(key);
    pthread_mutex_lock(&cache->lock);
    CacheEntry *entry = retain(*find_link(cache, key, hash));
    touch(cache, entry);
    pthread_mutex_unlock(&cache->lock);
    if (entry)
        arena_defer(holder, release, entry);
    return entry;
}

CacheEntry *cache_entry_new(CacheKey key, CacheEntry *parent, Arena *holder)
{
    CacheEntry *entry = mem_zeroed(1, sizeof *entry);
    if (!entry)
        raise_error(ERR_NO_MEMORY, "out of memory");
    entry->parent = retain(parent);
    arena_defer(holder, release, retain(entry));
    const Budget *outer = holder->budget;
    entry->budget.what = outer ? outer->what : "one run";
    entry->budget.limit = outer ? MIN(outer->limit, largest_budget) : largest_budget;
    entry->budget.kind = ERR_TOO_LARGE;
    entry->arena.budget = &entry->budget;
    entry->b = builder_in(&entry->arena);
    entry->key =
        (CacheKey){arena_copy(&entry->arena, key.words, key.count, sizeof *key.words), key.count};
    entry->hash = hash_key(key);
    return entry;
}

/* Returns the evicted entries, chained, to be released outside the lock. */
static CacheEntry *make_room(Cache *cache, const CacheEntry *spared)
{
    CacheEntry *evicted = NULL;
    while (cache->usage.bytes > cache->limit && cache->oldest && cache->oldest != spared) {
        CacheEntry *entry = cache->oldest;
        unlist(cache, entry);
        entry->newer = entry->older = NULL;
        *find_link(cache, entry->key, entry->hash) = entry->same_bucket;
        entry->same_bucket = evicted;
        evicted = entry;
        cache->usage.bytes -= entry->bytes;
        cache->usage.count--;
        cache->usage.evictions++;
    }
    return evicted;
}

CacheEntry *cache_add(Cache *cache, CacheEntry *entry, Arena *holder)
{
    entry->bytes = sizeof *entry + entry->arena.bytes + weight_store_bytes(entry->b.weights);
    pthread_mutex_lock(&cache->lock);
    CacheEntry **link = find_link(cache, entry->key, entry->hash);
    CacheEntry *earlier = retain(*link), *evicted = NULL;
    if (!earlier)
        *link = retain(entry);
    if (!earlier && !entry->pinned) {
        list_as_newest(cache, entry);
        touch(cache, entry->parent);
        cache->usage.bytes += entry->bytes;
        cache->usage.count++;
        evicted = make_room(cache, entry);
    }
    pthread_mutex_unlock(&cache->lock);
    release_chain(evicted);
    if (earlier)
        arena_defer(holder, release, earlier);
    return earlier ? earlier : entry;
}
