/* A decoder's pages of keys and values. A full page never changes, and every sequence that starts
 * with its tokens shares it. One that nobody holds stays for reuse until its memory is wanted.
 *
 * One thread at a time uses a cache, but for its figures. Only making one raises. */
#pragma once

#include <stdint.h>

#include "ir/support/arena.h"
#include "ir/value/pages.h"

typedef struct KvCache KvCache;

/* Cached prefixes are shared only between equal owners. */
typedef struct {
    uint8_t bytes[32];
    const void *weights; /* stands for those that computed them; NULL for the model's own */
} Owner;

typedef enum {
    PAGES_SHARED,
    PAGES_PRIVATE,
    PAGES_COUNTED, /* they stand for memory that is elsewhere */
} PageUse;

KvCache *kv_cache_new(Arena *arena, size_t limit, size_t page_bytes, PageUse use);

/* One sequence's tokens, and the pages that it holds for them. */
typedef struct {
    Owner owner;
    int32_t *tokens;
    int length, done;    /* of the tokens; and of those, how many the pages have */
    struct Page **pages; /* like `numbers`, with room for the most tokens that it may come to */
    float **numbers;
    int page_count;
} Chain;

static inline int pages_for(int tokens)
{
    return (tokens + PAGE_TOKENS - 1) / PAGE_TOKENS;
}

/* Gives it pages for all its tokens. If there are too few, it holds what it held before. */
bool chain_try_reserve(KvCache *cache, Chain *chain, Error *err);
/* For one that has reserved: takes over what others have computed, short of its last token. */
void chain_catch_up(KvCache *cache, Chain *chain);
/* A run has written so many more tokens. */
void chain_advance(KvCache *cache, Chain *chain, int count);
void chain_release(KvCache *cache, Chain *chain);

typedef struct {
    size_t limit, used, idle; /* in bytes; the limit is the ledger's too */
    int64_t most_tokens;
} KvUsage;

KvUsage kv_cache_usage(KvCache *cache);
bool kv_cache_has_rivals(const KvCache *cache); /* other caches whose pages are in use */
