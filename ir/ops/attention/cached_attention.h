/* CachedAttention(query, key, value, cache): causal attention of some rows over all that their
 * sequences have seen. The first three are [rows, heads * size]. It adds the keys and values to the
 * cache, which is the address of a CacheView, so no shape holds a length. */
#pragma once

#include "ir/graph/builder.h"
#include "ir/value/pages.h"

Expr *ir_cached_attention(Builder *b, const CachedLayer *layer, Expr *const heads[3], Expr *cache);
CachedLayer cached_layer_of(const Attrs *attrs);

/* Its reference, which keeps a head's keys and then its values as plain rows. Raises. */
void attend_to_cache(Arena *scratch, const CachedLayer *layer, const CacheView *view, size_t rows,
                     const float *const heads[3], float *out);
