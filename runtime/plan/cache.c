#include "runtime/plan/cache.h"

#include <string.h>

#include "ir/support/clock.h"
#include "ir/support/ledger.h"
#include "ir/support/stop.h"

enum { WAITER_POLL_NS = 10000000 };

/* Even with no limit given, sums of a plan's sizes must stay far from overflowing. */
static const size_t largest_budget = (size_t)1 << 38;

/* Its lock comes before any cache's, and nothing is taken from a budget under either. */
static struct {
    pthread_mutex_t lock;
    Cache *first;
    atomic_uint_fast64_t entries_added;
} all = {PTHREAD_MUTEX_INITIALIZER};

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
    pthread_cond_init(&cache->settled, NULL);
    cache->limit = limit;
    cache->buckets = cache->first_buckets;
    cache->bucket_count = FEWEST_CACHE_BUCKETS;

    pthread_mutex_lock(&all.lock);
    cache->link = &all.first;
    if ((cache->next = all.first))
        cache->next->link = &cache->next;
    all.first = cache;
    pthread_mutex_unlock(&all.lock);
}

static void free_buckets(const Cache *cache, CacheEntry **buckets)
{
    if (buckets != cache->first_buckets)
        mem_free((void *)buckets);
}

void cache_destroy(Cache *cache)
{
    pthread_mutex_lock(&all.lock);
    if ((*cache->link = cache->next))
        cache->next->link = cache->link;
    pthread_mutex_unlock(&all.lock);

    for (size_t i = 0; i < cache->bucket_count; i++)
        release_chain(cache->buckets[i]);
    free_buckets(cache, cache->buckets);
    pthread_cond_destroy(&cache->settled);
    pthread_mutex_destroy(&cache->lock);
}

CacheUsage cache_usage(Cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    CacheUsage usage = cache->usage;
    pthread_mutex_unlock(&cache->lock);
    return usage;
}

/* --- The table and the order of use, under the cache's lock --- */

static uint64_t hash_key(CacheKey key)
{
    return hash_bytes(0, key.words, key.count * sizeof *key.words);
}

static CacheEntry **find_link(Cache *cache, CacheKey key, uint64_t hash)
{
    CacheEntry **link = &cache->buckets[hash & (cache->bucket_count - 1)];
    while (*link && ((*link)->hash != hash || (*link)->key.count != key.count ||
                     memcmp((*link)->key.words, key.words, key.count * sizeof *key.words) != 0))
        link = &(*link)->same_bucket;
    return link;
}

/* Without the memory for it, the chains just get longer. */
static void double_buckets(Cache *cache)
{
    size_t count = 2 * cache->bucket_count;
    CacheEntry **buckets = (CacheEntry **)mem_zeroed(count, sizeof(CacheEntry *));
    if (!buckets)
        return;
    for (size_t i = 0; i < cache->bucket_count; i++) {
        for (CacheEntry *entry = cache->buckets[i], *next; entry; entry = next) {
            next = entry->same_bucket;
            entry->same_bucket = buckets[entry->hash & (count - 1)];
            buckets[entry->hash & (count - 1)] = entry;
        }
    }
    free_buckets(cache, cache->buckets);
    cache->buckets = buckets;
    cache->bucket_count = count;
}

static void unlist(Cache *cache, CacheEntry *entry)
{
    *(entry->newer ? &entry->newer->older : &cache->newest) = entry->older;
    *(entry->older ? &entry->older->newer : &cache->oldest) = entry->newer;
}

static void list_as_newest(Cache *cache, CacheEntry *entry)
{
    entry->used_at = atomic_load_explicit(&all.entries_added, memory_order_relaxed);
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

/* Chains it before `evicted`, to be released outside the lock. */
static CacheEntry *evict(Cache *cache, CacheEntry *entry, CacheEntry *evicted)
{
    unlist(cache, entry);
    entry->newer = entry->older = NULL;
    *find_link(cache, entry->key, entry->hash) = entry->same_bucket;
    entry->same_bucket = evicted;
    cache->usage.bytes -= entry->bytes;
    cache->usage.count--;
    cache->usage.evictions++;
    return entry;
}

/* --- Giving memory back to the ledger --- */

static size_t held_by_all(void)
{
    return all_plans.used + all_variants.used;
}

static bool evict_idle(Cache *cache, uint64_t last_used_by)
{
    pthread_mutex_lock(&cache->lock);
    CacheEntry *entry = cache->oldest;
    while (entry && entry->used_at <= last_used_by && entry->references > 1)
        entry = entry->newer;
    entry = entry && entry->used_at <= last_used_by ? evict(cache, entry, NULL) : NULL;
    pthread_mutex_unlock(&cache->lock);
    bool evicted = entry != NULL;
    release(entry);
    return evicted;
}

/* Each sweep takes entries of half the age, which is near enough to one LRU for all models. */
static bool give_back(size_t bytes)
{
    size_t held = held_by_all(), goal = held - MIN(held, bytes);
    bool gave = false;
    pthread_mutex_lock(&all.lock);
    uint64_t now = all.entries_added, age = now;
    do {
        age /= 2;
        for (Cache *cache = all.first; cache && held_by_all() > goal; cache = cache->next)
            while (held_by_all() > goal && evict_idle(cache, now - age))
                gave = true;
    } while (age && held_by_all() > goal);
    pthread_mutex_unlock(&all.lock);
    return gave;
}

__attribute__((constructor)) static void offer_to_ledger(void)
{
    static Reclaimer reclaimer = {held_by_all, give_back};
    ledger_add_reclaimer(&reclaimer);
}

/* --- Finding and making entries --- */

CacheEntry *cache_find(Cache *cache, CacheKey key, Arena *holder)
{
    uint64_t hash = hash_key(key);
    pthread_mutex_lock(&cache->lock);
    CacheEntry *entry = *find_link(cache, key, hash);
    entry = entry && entry->filled ? retain(entry) : NULL;
    touch(cache, entry);
    pthread_mutex_unlock(&cache->lock);
    if (entry)
        arena_defer(holder, release, entry);
    return entry;
}

static Budget *account_under(const CacheEntry *parent)
{
    return parent && parent->budget.parent != &all_variants ? &all_plans : &all_variants;
}

static CacheEntry *new_entry(CacheEntry *parent, Budget *account, Arena *holder)
{
    CacheEntry *entry = mem_zeroed(1, sizeof *entry);
    if (!entry)
        raise_error(ERR_NO_MEMORY, "out of memory");
    entry->parent = retain(parent);
    arena_defer(holder, release, retain(entry));
    const Budget *outer = holder->budget;
    entry->budget = (Budget){outer ? outer->what : "one run",
                             outer ? MIN(outer->limit, largest_budget) : largest_budget,
                             ERR_TOO_LARGE, account, .copied = parent ? parent->budget.copied : 0};
    entry->arena.budget = &entry->budget;
    entry->b = builder_in(&entry->arena);
    return entry;
}

CacheEntry *cache_entry_new(CacheEntry *parent, Arena *holder)
{
    return new_entry(parent, account_under(parent), holder);
}

/* Puts the empty entry in the table. If its key is taken, waits a little and returns false. */
static bool claim(Cache *cache, CacheEntry *entry)
{
    pthread_mutex_lock(&cache->lock);
    CacheEntry **link = find_link(cache, entry->key, entry->hash);
    bool claimed = !*link;
    if (claimed)
        *link = retain(entry);
    else if (!(*link)->filled)
        condition_wait_until(&cache->settled, &cache->lock, clock_ns() + WAITER_POLL_NS);
    pthread_mutex_unlock(&cache->lock);
    return claimed;
}

static void withdraw(Cache *cache, CacheEntry *entry)
{
    pthread_mutex_lock(&cache->lock);
    *find_link(cache, entry->key, entry->hash) = entry->same_bucket;
    pthread_cond_broadcast(&cache->settled);
    pthread_mutex_unlock(&cache->lock);
    release(entry);
}

static void publish(Cache *cache, CacheEntry *entry)
{
    entry->bytes = sizeof *entry + entry->budget.used;
    entry->budget.limit = largest_budget; /* its children may pack its weights */
    if (!entry->pinned) {
        Budget *account = account_under(entry->parent);
        budget_move(entry->budget.parent, account, entry->budget.used);
        entry->budget.parent = account;
    }
    all.entries_added++;
    CacheEntry *evicted = NULL;
    pthread_mutex_lock(&cache->lock);
    entry->filled = true;
    if (!entry->pinned) {
        list_as_newest(cache, entry);
        touch(cache, entry->parent);
        cache->usage.bytes += entry->bytes;
        cache->usage.count++;
        while (cache->usage.bytes > cache->limit && cache->oldest != entry)
            evicted = evict(cache, cache->oldest, evicted);
        if (cache->usage.count > cache->bucket_count)
            double_buckets(cache);
    }
    pthread_cond_broadcast(&cache->settled);
    pthread_mutex_unlock(&cache->lock);
    release_chain(evicted);
}

typedef struct {
    const CacheFiller *filler;
    CacheEntry *entry;
} Filling;

static void fill(void *context)
{
    const Filling *filling = context;
    filling->filler->fill(filling->entry, filling->filler->context);
}

CacheEntry *cache_fill(Cache *cache, CacheKey key, const CacheFiller *filler, Arena *holder)
{
    /* Compiling goes on past a stop, or a client with a short timeout would never get its answer.
     * So it does not begin after one. */
    stop_check(STOP_PERIOD);
    /* What a model compiles as it loads must not be refused because of others' traffic. */
    bool is_loading = budget_is_within(holder->budget, &all_models);
    CacheEntry *entry =
        new_entry(filler->parent, is_loading ? &all_models : account_under(filler->parent), holder);
    entry->pinned = filler->pinned;
    entry->key =
        (CacheKey){arena_copy(&entry->arena, key.words, key.count, sizeof *key.words), key.count};
    entry->hash = hash_key(key);
    while (!claim(cache, entry)) {
        CacheEntry *found = cache_find(cache, key, holder);
        if (found)
            return found;
        stop_check(STOP_PERIOD);
    }
    Error err;
    if (!builder_attempt(&entry->b, fill, &(Filling){filler, entry}, &err)) {
        withdraw(cache, entry);
        raise_again(&err);
    }
    publish(cache, entry);
    return entry;
}
