/* Causal attention over a paged cache. A row's bits depend on its own sequence alone: not on the
 * other rows, on how its prompt was divided, or on the threads. */
#pragma once

#include "ir/value/pages.h"

typedef struct {
    const CachedLayer *layer;
    const CacheView *view;
    size_t rows;
    const float *query, *key, *value; /* each [rows, heads * size] */
    float *out;
    float *shared;   /* paged_shared_floats() */
    char *workspace; /* paged_worker_floats() for each worker */
    size_t workspace_stride;
} PagedAttention;

size_t paged_shared_floats(const CachedLayer *layer, size_t rows);
size_t paged_worker_floats(const CachedLayer *layer);

/* Adds the rows' keys and values to their pages, and attends, on the pool. */
void paged_attention(const PagedAttention *a);
