#include "ir/ops/attention/cached_attention.h"

#include <math.h>

#include "ir/ops/shared/arguments.h"

enum { QUERY, KEY, VALUE, CACHE };

Expr *ir_cached_attention(Builder *b, const CachedLayer *layer, Expr *const heads[3], Expr *cache)
{
    const Attrs *attrs = ATTRS(
        b, INT_ATTR("heads", (int64_t)layer->heads),
        INT_ATTR("key_heads", (int64_t)layer->key_heads),
        INT_ATTR("key_size", (int64_t)layer->key_size),
        INT_ATTR("value_size", (int64_t)layer->value_size),
        INT_ATTR("window", (int64_t)layer->window), INT_ATTR("offset", (int64_t)layer->offset),
        FLOAT_ATTR("scale", layer->scale), FLOAT_ATTR("softcap", layer->softcap));
    return CALL_WITH(b, CachedAttention, attrs, heads[QUERY], heads[KEY], heads[VALUE], cache);
}

CachedLayer cached_layer_of(const Attrs *attrs)
{
    return (CachedLayer){
        (size_t)attr_int(attrs, "heads", 0),    (size_t)attr_int(attrs, "key_heads", 0),
        (size_t)attr_int(attrs, "key_size", 0), (size_t)attr_int(attrs, "value_size", 0),
        (size_t)attr_int(attrs, "window", 0),   (size_t)attr_int(attrs, "offset", 0),
        attr_float(attrs, "scale", 1),          attr_float(attrs, "softcap", 0)};
}

static void cached_infer(const Infer *call)
{
    CachedLayer layer = cached_layer_of(call->attrs);
    int64_t rows = infer_shape_of_rank(call, QUERY, 2).dims[0];
    infer_require_shape(call, QUERY, SHAPE(rows, (int64_t)(layer.heads * layer.key_size)));
    infer_require_shape(call, KEY, SHAPE(rows, (int64_t)(layer.key_heads * layer.key_size)));
    infer_require_shape(call, VALUE, SHAPE(rows, (int64_t)(layer.key_heads * layer.value_size)));
    call->results[0].shape = SHAPE(rows, (int64_t)(layer.heads * layer.value_size));
}

static float *key_at(const CachedLayer *layer, const CacheSpan *span, size_t position, size_t head)
{
    return page_keys(layer, span, position, head) + position % PAGE_TOKENS * layer->key_size;
}

static float *value_at(const CachedLayer *layer, const CacheSpan *span, size_t position,
                       size_t head)
{
    return page_values(layer, span, position, head) + position % PAGE_TOKENS * layer->value_size;
}

static void attend_one(const CachedLayer *layer, const CacheSpan *span, size_t position,
                       size_t head, const float *query, double *scores, float *out)
{
    size_t first = first_seen_key(layer, position);
    size_t key_head = head * layer->key_heads / layer->heads;
    stop_check((int64_t)((position + 1 - first) * (layer->key_size + layer->value_size)));
    double peak = -INFINITY, total = 0;
    for (size_t at = first; at <= position; at++) {
        const float *key = key_at(layer, span, at, key_head);
        double score = 0;
        for (size_t i = 0; i < layer->key_size; i++)
            score += (double)query[i] * key[i];
        score *= layer->scale;
        scores[at] = layer->softcap ? layer->softcap * tanh(score / layer->softcap) : score;
        peak = fmax(peak, scores[at]);
    }
    for (size_t at = first; at <= position; at++)
        total += scores[at] = exp(scores[at] - peak);
    for (size_t i = 0; i < layer->value_size; i++) {
        double sum = 0;
        for (size_t at = first; at <= position; at++)
            sum += scores[at] * value_at(layer, span, at, key_head)[i];
        out[i] = (float)(sum / total);
    }
}

void attend_to_cache(Arena *scratch, const CachedLayer *layer, const CacheView *view, size_t rows,
                     const float *const heads[3], float *out)
{
    size_t row = 0, key_size = layer->key_size, value_size = layer->value_size;
    for (const CacheSpan *span = view->spans; span < view->spans + view->count; span++) {
        double *scores = ARENA_NEW(scratch, double, span->position + span->rows);
        for (size_t at = span->position; at < span->position + span->rows; at++, row++) {
            for (size_t h = 0, i = row * layer->key_heads; h < layer->key_heads; h++, i++) {
                memcpy(key_at(layer, span, at, h), heads[KEY] + i * key_size,
                       key_size * sizeof(float));
                memcpy(value_at(layer, span, at, h), heads[VALUE] + i * value_size,
                       value_size * sizeof(float));
            }
            for (size_t h = 0, i = row * layer->heads; h < layer->heads; h++, i++)
                attend_one(layer, span, at, h, heads[QUERY] + i * key_size, scores,
                           out + i * value_size);
        }
    }
    repeat_last_row(out, row, rows, layer->heads * value_size);
}

static void cached_eval(const Eval *call)
{
    CachedLayer layer = cached_layer_of(call->attrs);
    const float *heads[] = {call->args[QUERY]->data, call->args[KEY]->data,
                            call->args[VALUE]->data};
    attend_to_cache(call->host->scratch, &layer, cache_view_at(call->args[CACHE]->data),
                    (size_t)call->results[0].shape.dims[0], heads, call->results[0].data);
}

DEFINE_OP(CachedAttention, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"query", DT_SET(DT_F32)}, {"key", LIKE_ARG(QUERY)},
                       {"value", LIKE_ARG(QUERY)}, {"cache", DT_SET(DT_U64)}),
          .attrs = ATTR_SPECS({"heads", ATTR_INT, true}, {"key_heads", ATTR_INT, true},
                              {"key_size", ATTR_INT, true}, {"value_size", ATTR_INT, true},
                              {"window", ATTR_INT}, {"offset", ATTR_INT}, {"scale", ATTR_FLOAT},
                              {"softcap", ATTR_FLOAT}),
          .infer = cached_infer, .eval = cached_eval);
