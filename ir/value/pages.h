/* A decoder's keys and values, as a run sees them. A page holds PAGE_TOKENS neighbouring positions
 * of one sequence: layer after layer, and within a layer head after head. */
#pragma once

#include <stddef.h>
#include <string.h>

enum { PAGE_TOKENS = 64 };

/* Neighbouring rows of a run, which continue one sequence. */
typedef struct {
    float *const *pages; /* up to that of the last row */
    size_t position;     /* of the first row */
    size_t rows;
} CacheSpan;

/* The spans take the run's rows in order. Any rows after them repeat the last, to fill a plan. */
typedef struct {
    const CacheSpan *spans;
    size_t count;
} CacheView;

static inline const CacheView *cache_view_at(const void *handle)
{
    const CacheView *view;
    memcpy(&view, handle, sizeof(void *));
    return view;
}

typedef struct {
    size_t heads, key_heads; /* of queries; of keys and values */
    size_t key_size, value_size;
    size_t window; /* how many keys a query sees, its own included; 0 for all */
    size_t offset; /* of the layer in a page, in floats */
    float scale, softcap;
} CachedLayer;

/* Values are padded to whole vectors of any width. */
static inline size_t page_head_floats(const CachedLayer *layer)
{
    return PAGE_TOKENS * (layer->key_size + (layer->value_size + 15) / 16 * 16);
}

static inline float *page_keys(const CachedLayer *layer, const CacheSpan *span, size_t position,
                               size_t key_head)
{
    return span->pages[position / PAGE_TOKENS] + layer->offset + key_head * page_head_floats(layer);
}

static inline float *page_values(const CachedLayer *layer, const CacheSpan *span, size_t position,
                                 size_t key_head)
{
    return page_keys(layer, span, position, key_head) + PAGE_TOKENS * layer->key_size;
}

static inline size_t first_seen_key(const CachedLayer *layer, size_t position)
{
    return layer->window && position >= layer->window ? position + 1 - layer->window : 0;
}

/* Gives the rows after the spans their results. */
static inline void repeat_last_row(float *rows, size_t filled, size_t count, size_t width)
{
    for (size_t row = filled; row < count; row++)
        memcpy(rows + row * width, rows + (filled - 1) * width, width * sizeof *rows);
}
