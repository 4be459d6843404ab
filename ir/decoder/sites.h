/* Finds a decoder's attention by what it computes.
 *
 * A site is a stretch of the graph whose shapes grow with the past. Three values enter it and one
 * leaves. Its scale, soft cap and window are read off by giving it chosen numbers, and it must then
 * give what CachedAttention gives on random ones. */
#pragma once

#include "ir/decoder/probe.h"
#include "ir/value/pages.h"

typedef struct {
    int heads[3]; /* the places of its queries, keys and values */
    CachedLayer layer;
} Site;

typedef struct {
    const Site **ending_at; /* by place; mostly NULL */
    bool *is_inside;        /* by place */
    size_t page_floats;
} Sites;

/* Raises with what does not fit, if anything else reads the past. */
Sites sites_find(Probes *p);
