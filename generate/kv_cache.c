#include "generate/kv_cache.h"

#include <pthread.h>

#include "ir/support/containers.h"
#include "ir/support/ledger.h"

enum { BUCKETS = 4096, MOST_COMPARED = 4096 /* of a bucket's pages, the latest first */ };

/* What comes before a page's tokens. A serial is never used twice, so it names a whole prefix. */
typedef struct {
    Owner owner;
    uint64_t parent; /* the serial of the page before, or 0 */
} Lineage;

typedef struct Page {
    float *numbers;
    Lineage lineage;
    uint64_t serial;
    int32_t tokens[PAGE_TOKENS];
    int count, holders;
    struct Page *next, **link;  /* in its bucket, once it has tokens */
    struct Page *newer, *older; /* while it is idle */
} Page;

struct KvCache {
    size_t limit, page_bytes;
    PageUse use;
    size_t pages, idle_pages;
    uint64_t last_serial;
    Page *newest, *oldest;
    Page *buckets[BUCKETS];
    KvCache *next;
};

/* Of every cache, as the ledger may empty any from any thread. No budget is charged under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static KvCache *caches;

static size_t charge_of(const KvCache *cache)
{
    return sizeof(Page) + (cache->use == PAGES_COUNTED ? 0 : cache->page_bytes);
}

static size_t most_pages(const KvCache *cache)
{
    return MIN(cache->limit / cache->page_bytes,
               budget_limit(&all_kv_caches) / (sizeof(Page) + cache->page_bytes));
}

static Page **bucket_of(KvCache *cache, const Lineage *lineage)
{
    return &cache->buckets[hash_bytes(0, lineage, sizeof *lineage) % BUCKETS];
}

static void unlist(Page *page)
{
    if (page->link && (*page->link = page->next))
        page->next->link = page->link;
    page->link = NULL;
}

static void list_first(KvCache *cache, Page *page)
{
    unlist(page);
    page->link = bucket_of(cache, &page->lineage);
    if ((page->next = *page->link))
        page->next->link = &page->next;
    *page->link = page;
}

static void hold(KvCache *cache, Page *page)
{
    if (page->holders++ > 0)
        return;
    *(page->newer ? &page->newer->older : &cache->newest) = page->older;
    *(page->older ? &page->older->newer : &cache->oldest) = page->newer;
    cache->idle_pages--;
}

static void free_page(KvCache *cache, Page *page)
{
    unlist(page);
    block_free(page->numbers, cache->page_bytes);
    mem_free(page);
    cache->pages--;
    budget_return(&all_kv_caches, charge_of(cache));
}

static bool evict(KvCache *cache)
{
    Page *page = cache->oldest;
    if (page) {
        hold(cache, page);
        free_page(cache, page);
    }
    return page;
}

/* The page of that lineage, other than `own`, that has most of these tokens, and how many. */
static Page *find(KvCache *cache, const Lineage *lineage, const int32_t *tokens, int count,
                  const Page *own, int *matched)
{
    Page *best = NULL, *page = *bucket_of(cache, lineage);
    *matched = 0;
    for (int i = 0; page && i < MOST_COMPARED && *matched < count; page = page->next, i++) {
        if (page == own || memcmp(&page->lineage, lineage, sizeof *lineage) != 0)
            continue;
        int same = 0;
        while (same < MIN(count, page->count) && page->tokens[same] == tokens[same])
            same++;
        best = same > *matched ? page : best;
        *matched = MAX(*matched, same);
    }
    return best;
}

/* A page that is not full is kept only if no other says as much. */
static void let_go(KvCache *cache, Page *page)
{
    int matched = 0;
    if (!page || --page->holders > 0)
        return;
    if (page->link && page->count < PAGE_TOKENS)
        find(cache, &page->lineage, page->tokens, page->count, page, &matched);
    if (!page->link || matched == page->count) {
        free_page(cache, page);
        return;
    }
    list_first(cache, page);
    page->older = cache->newest;
    page->newer = NULL;
    *(cache->newest ? &cache->newest->newer : &cache->oldest) = page;
    cache->newest = page;
    cache->idle_pages++;
}

static size_t held_by_all(void)
{
    size_t bytes = 0;
    pthread_mutex_lock(&lock);
    for (const KvCache *cache = caches; cache; cache = cache->next)
        bytes += cache->idle_pages * charge_of(cache);
    pthread_mutex_unlock(&lock);
    return bytes;
}

static bool give_back(size_t bytes)
{
    size_t given = 0;
    pthread_mutex_lock(&lock);
    for (KvCache *cache = caches; cache; cache = cache->next)
        while (given < bytes && evict(cache))
            given += charge_of(cache);
    pthread_mutex_unlock(&lock);
    return given > 0;
}

__attribute__((constructor)) static void offer_to_ledger(void)
{
    static Reclaimer reclaimer = {held_by_all, give_back};
    ledger_add_reclaimer(&reclaimer);
}

static void destroy(void *context)
{
    KvCache *cache = context, **link = &caches;
    pthread_mutex_lock(&lock);
    while (evict(cache))
        continue;
    while (*link != cache)
        link = &(*link)->next;
    *link = cache->next;
    pthread_mutex_unlock(&lock);
}

KvCache *kv_cache_new(Arena *arena, size_t limit, size_t page_bytes, PageUse use)
{
    KvCache *cache = ARENA_NEW(arena, KvCache, 1);
    cache->limit = limit;
    cache->page_bytes = MAX(page_bytes, 1);
    cache->use = use;
    pthread_mutex_lock(&lock);
    cache->next = caches;
    caches = cache;
    pthread_mutex_unlock(&lock);
    arena_defer(arena, destroy, cache);
    return cache;
}

KvUsage kv_cache_usage(KvCache *cache)
{
    pthread_mutex_lock(&lock);
    size_t bytes = cache->page_bytes, most = most_pages(cache);
    KvUsage usage = {most * bytes, (cache->pages - cache->idle_pages) * bytes,
                     cache->idle_pages * bytes, (int64_t)MIN(most, INT32_MAX) * PAGE_TOKENS};
    pthread_mutex_unlock(&lock);
    return usage;
}

bool kv_cache_has_rivals(const KvCache *cache)
{
    bool has_rivals = false;
    pthread_mutex_lock(&lock);
    for (const KvCache *other = caches; other; other = other->next)
        has_rivals |= other != cache && other->pages > other->idle_pages;
    pthread_mutex_unlock(&lock);
    return has_rivals;
}

/* Freed pages go to the allocator's spares, so the next has its memory mapped already. */
static Page *try_new_page(KvCache *cache, Error *err)
{
    pthread_mutex_lock(&lock);
    while (cache->pages >= most_pages(cache) && evict(cache))
        continue;
    pthread_mutex_unlock(&lock);
    while (!budget_try_take(&all_kv_caches, charge_of(cache), err))
        if (!give_back(charge_of(cache)))
            return NULL;
    Page *page = mem_zeroed(1, sizeof *page);
    if (page && cache->use != PAGES_COUNTED && !(page->numbers = block_alloc(cache->page_bytes))) {
        mem_free(page);
        page = NULL;
    }
    if (!page) {
        budget_return(&all_kv_caches, charge_of(cache));
        fail(err, ERR_NO_MEMORY, "out of memory");
        return NULL;
    }
    page->holders = 1;
    pthread_mutex_lock(&lock);
    page->serial = ++cache->last_serial;
    cache->pages++;
    pthread_mutex_unlock(&lock);
    return page;
}

static Lineage lineage_at(const Chain *chain, int index)
{
    return (Lineage){chain->owner, index ? chain->pages[index - 1]->serial : 0};
}

static void put(KvCache *cache, Chain *chain, int index, Page *page)
{
    if (index < chain->page_count)
        let_go(cache, chain->pages[index]);
    chain->pages[index] = page;
    chain->numbers[index] = page->numbers;
    chain->page_count = MAX(chain->page_count, index + 1);
}

/* From the last, so that a prefix outlasts what follows it. */
static void shorten(KvCache *cache, Chain *chain, int page_count)
{
    while (chain->page_count > page_count)
        let_go(cache, chain->pages[--chain->page_count]);
    chain->done = MIN(chain->done, page_count * PAGE_TOKENS);
}

/* Shares the full pages that go on from what it has. Returns one that has only a part of the next
 * page's tokens, if that is more than it has. */
static Page *share_pages(KvCache *cache, Chain *chain, int *matched)
{
    while (cache->use == PAGES_SHARED) {
        int index = chain->done / PAGE_TOKENS, first = index * PAGE_TOKENS;
        Lineage lineage = lineage_at(chain, index);
        Page *page = find(cache, &lineage, chain->tokens + first,
                          MIN(chain->length - 1 - first, PAGE_TOKENS), NULL, matched);
        if (*matched < PAGE_TOKENS)
            return first + *matched > chain->done ? page : NULL;
        hold(cache, page);
        put(cache, chain, index, page);
        chain->done = first + PAGE_TOKENS;
    }
    return NULL;
}

bool chain_try_reserve(KvCache *cache, Chain *chain, Error *err)
{
    int before = chain->page_count, wanted = pages_for(chain->length), matched;
    if (before >= wanted)
        return true;
    pthread_mutex_lock(&lock);
    if (before == 0)
        share_pages(cache, chain, &matched);
    size_t used = cache->pages - cache->idle_pages, most = most_pages(cache);
    pthread_mutex_unlock(&lock);
    bool has_room = used + (size_t)(wanted - chain->page_count) <= most ||
                    fail_coded(err, ERR_UNAVAILABLE, "kv_cache_full",
                               "%d tokens do not fit in the cache, which holds %zu (--kv-cache)",
                               chain->length, most * PAGE_TOKENS);
    while (has_room && chain->page_count < wanted) {
        Page *page = try_new_page(cache, err);
        if ((has_room = page))
            put(cache, chain, chain->page_count, page);
    }
    if (!has_room) {
        pthread_mutex_lock(&lock);
        shorten(cache, chain, before);
        pthread_mutex_unlock(&lock);
    }
    return has_room;
}

/* A page that fills up gives way to its twin, so that one prefix has one serial. */
static void note_tokens(KvCache *cache, Chain *chain, int done)
{
    for (int index = chain->done / PAGE_TOKENS; index < pages_for(done); index++) {
        Page *page = chain->pages[index];
        int first = index * PAGE_TOKENS, count = MIN(done - first, PAGE_TOKENS), matched = 0;
        Lineage lineage = lineage_at(chain, index);
        Page *twin = count == PAGE_TOKENS
                         ? find(cache, &lineage, chain->tokens + first, count, page, &matched)
                         : NULL;
        if (matched == PAGE_TOKENS) {
            hold(cache, twin);
            put(cache, chain, index, twin);
            continue;
        }
        page->lineage = lineage;
        page->count = count;
        memcpy(page->tokens, chain->tokens + first, (size_t)count * sizeof *page->tokens);
        list_first(cache, page);
    }
}

void chain_advance(KvCache *cache, Chain *chain, int count)
{
    pthread_mutex_lock(&lock);
    if (cache->use == PAGES_SHARED)
        note_tokens(cache, chain, chain->done + count);
    pthread_mutex_unlock(&lock);
    chain->done += count;
}

void chain_catch_up(KvCache *cache, Chain *chain)
{
    int matched;
    pthread_mutex_lock(&lock);
    Page *source = share_pages(cache, chain, &matched);
    if (source)
        hold(cache, source);
    pthread_mutex_unlock(&lock);
    if (!source)
        return;
    memcpy(chain->numbers[chain->done / PAGE_TOKENS], source->numbers, cache->page_bytes);
    chain_advance(cache, chain, matched - chain->done % PAGE_TOKENS);
    pthread_mutex_lock(&lock);
    let_go(cache, source);
    pthread_mutex_unlock(&lock);
}

void chain_release(KvCache *cache, Chain *chain)
{
    pthread_mutex_lock(&lock);
    shorten(cache, chain, 0);
    pthread_mutex_unlock(&lock);
}
