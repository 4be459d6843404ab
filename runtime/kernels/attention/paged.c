/* A page holds a head's keys, transposed, and its values as a product's panels, so tiles read them
 * where they lie. Keys are taken in chunks that start at fixed positions. Each chunk has a softmax
 * of its own, and the chunks are merged in order, whichever threads made them. */
#include "runtime/kernels/attention/paged.h"

#include <math.h>

#include "runtime/cpu/cpu.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"
#include "runtime/kernels/product/gemm.h"
#include "runtime/kernels/rows/rows.h"

enum {
    CHUNK_KEYS = 4 * PAGE_TOKENS,
    UNIT_QUERIES = 4 * GEMM_ROWS, /* whose scores for a chunk stay in L1 */
    UNITS_PER_WORKER = 4,         /* with fewer, their chunks are shared out too */
    CHUNKS_PER_WORKER = 32,       /* that are made before any is merged */
};

/* Some rows of one span, and the query heads that share one head of keys. */
typedef struct {
    const CacheSpan *span;
    size_t row, position, tokens, key_head;
    size_t queries; /* the tokens times those heads */
} Unit;

/* What one chunk gives a unit's queries. */
typedef struct {
    float *mixed, *peaks, *sums;
} Partial;

static size_t group_of(const CachedLayer *layer)
{
    return layer->heads / layer->key_heads;
}

static size_t unit_tokens(const CachedLayer *layer)
{
    return size_max(UNIT_QUERIES / group_of(layer), 1);
}

static size_t partial_floats(const CachedLayer *layer, size_t rows)
{
    return round_up(size_min(rows, unit_tokens(layer)) * group_of(layer) * (layer->value_size + 2),
                    16);
}

static Partial partial_at(float *memory, const CachedLayer *layer, const Unit *unit)
{
    float *peaks = memory + unit->queries * layer->value_size;
    return (Partial){memory, peaks, peaks + unit->queries};
}

static size_t totals_floats(const CachedLayer *layer, size_t rows)
{
    return round_up(2 * rows * layer->heads, 16);
}

size_t paged_shared_floats(const CachedLayer *layer, size_t rows)
{
    size_t partials = pool_size() > 1 ? pool_size() * CHUNKS_PER_WORKER : 0;
    return totals_floats(layer, rows) + partials * partial_floats(layer, rows);
}

size_t paged_worker_floats(const CachedLayer *layer)
{
    size_t tokens = unit_tokens(layer);
    return partial_floats(layer, tokens) +
           round_up(tokens * group_of(layer) * (CHUNK_KEYS + layer->key_size), 16);
}

static void store_token(const PagedAttention *a, const CacheSpan *span, size_t position, size_t row)
{
    const CachedLayer *layer = a->layer;
    size_t panel = gemm_kernels()->panel, slot = position % PAGE_TOKENS, size = layer->value_size;
    for (size_t head = 0, i = row * layer->key_heads; head < layer->key_heads; head++, i++) {
        float *keys = page_keys(layer, span, position, head);
        float *values = page_values(layer, span, position, head);
        keys += slot / panel * panel * layer->key_size + slot % panel;
        for (size_t k = 0; k < layer->key_size; k++)
            keys[k * panel] = a->key[i * layer->key_size + k];
        for (size_t column = 0; column < size; column += panel)
            memcpy(values + column * PAGE_TOKENS + slot * panel_width(size, column),
                   a->value + i * size + column, size_min(panel, size - column) * sizeof(float));
    }
}

static size_t units_in(const CachedLayer *layer, const CacheSpan *span)
{
    return divide_up(span->rows, unit_tokens(layer)) * layer->key_heads;
}

static Unit unit_at(const PagedAttention *a, size_t index)
{
    const CachedLayer *layer = a->layer;
    const CacheSpan *span = a->view->spans;
    size_t row = 0;
    for (; index >= units_in(layer, span); span++) {
        index -= units_in(layer, span);
        row += span->rows;
    }
    size_t blocks = size_max(divide_up(span->rows, unit_tokens(layer)), 1);
    size_t skipped = index % blocks * unit_tokens(layer);
    size_t tokens = size_min(unit_tokens(layer), span->rows - skipped);
    return (Unit){span,   row + skipped,  span->position + skipped,
                  tokens, index / blocks, tokens * group_of(layer)};
}

static size_t first_chunk(const CachedLayer *layer, const Unit *unit)
{
    return first_seen_key(layer, unit->position) / CHUNK_KEYS;
}

static size_t chunk_count(const CachedLayer *layer, const Unit *unit)
{
    return divide_up(unit->position + unit->tokens, CHUNK_KEYS) - first_chunk(layer, unit);
}

/* Among all the heads of all rows. */
static size_t query_index(const CachedLayer *layer, const Unit *unit, size_t query)
{
    size_t group = group_of(layer);
    return (unit->row + query / group) * layer->heads + unit->key_head * group + query % group;
}

/* One panel times every query's row of A. The tiles share the fetching of `ahead`. */
static void multiply(GemmTile tile, const float *a, size_t a_stride, size_t queries,
                     const float *ahead)
{
    const float *rows[GEMM_ROWS];
    tile.a = rows;
    tile.taps = 1;
    tile.prefetch = (uintptr_t)ahead;
    tile.prefetch_pitch = ahead ? tile.b_stride * sizeof(float) : 0;
    for (size_t first = 0; first < queries; first += GEMM_ROWS) {
        tile.out.rows = size_min(GEMM_ROWS, queries - first);
        for (size_t r = 0; r < tile.out.rows; r++)
            rows[r] = a + (first + r) * a_stride;
        gemm_kernels()->tile(&tile);
        tile.out.data += GEMM_ROWS * tile.out.stride;
        tile.prefetch_pitch = 0;
    }
}

static void cap_scores(const Block *scores, float cap)
{
    const Program program = {4,
                             {{OPCODE_RESULT, 0},
                              {OPCODE_TANH, 1, {0}},
                              {OPCODE_CONSTANT, 2, .constant = cap},
                              {OPCODE_MUL, 0, {1, 2}}}};
    program_kernels()->run(&program, NULL, scores);
}

static void hide_keys(const CachedLayer *layer, const Unit *unit, const Block *scores, size_t begin)
{
    for (size_t query = 0; query < unit->queries; query++) {
        size_t position = unit->position + query / group_of(layer), end = begin + scores->columns;
        float *row = scores->data + query * scores->stride;
        for (size_t key = begin; key < size_min(first_seen_key(layer, position), end); key++)
            row[key - begin] = -INFINITY;
        for (size_t key = size_max(position + 1, begin); key < end; key++)
            row[key - begin] = -INFINITY;
    }
}

static void attend_chunk(const CachedLayer *layer, const Unit *unit, size_t chunk,
                         const float *queries, float *scores, Partial into)
{
    const CacheSpan *span = unit->span;
    size_t panel = gemm_kernels()->panel, head = unit->key_head, size = layer->value_size;
    size_t first_page = first_seen_key(layer, unit->position) / PAGE_TOKENS * PAGE_TOKENS;
    size_t begin = size_max(chunk * CHUNK_KEYS, first_page), last = unit->position + unit->tokens;
    size_t end = size_min((chunk + 1) * CHUNK_KEYS, last);
    for (size_t key = begin; key < end; key += PAGE_TOKENS) {
        const float *keys = page_keys(layer, span, key, head);
        const float *next = key + PAGE_TOKENS < end
                                ? page_keys(layer, span, key + PAGE_TOKENS, head)
                                : page_values(layer, span, begin, head);
        for (size_t column = 0; column < size_min(PAGE_TOKENS, end - key); column += panel) {
            GemmTile tile = {.depth = layer->key_size,
                             .b = keys + column * layer->key_size,
                             .b_stride = panel,
                             .out = {scores + key - begin + column, CHUNK_KEYS,
                                     .columns = size_min(panel, end - key - column)}};
            multiply(tile, queries, layer->key_size, unit->queries,
                     next + column * layer->key_size);
        }
    }

    Block block = {scores, CHUNK_KEYS, .rows = unit->queries, .columns = end - begin};
    if (layer->softcap)
        cap_scores(&block, layer->softcap);
    hide_keys(layer, unit, &block, begin);
    for (size_t query = 0; query < unit->queries; query++)
        into.peaks[query] = -INFINITY;
    row_kernels()->exponentiate(scores, CHUNK_KEYS, unit->queries, end - begin, into.peaks,
                                into.sums);

    for (size_t key = begin; key < end; key += PAGE_TOKENS) {
        const float *values = page_values(layer, span, key, head);
        const float *next = key + PAGE_TOKENS < end
                                ? page_values(layer, span, key + PAGE_TOKENS, head)
                            : end < last ? page_keys(layer, span, end, head)
                                         : NULL;
        for (size_t column = 0; column < size; column += panel) {
            GemmTile tile = {
                .depth = size_min(PAGE_TOKENS, end - key),
                .b = values + column * PAGE_TOKENS,
                .b_stride = panel_width(size, column),
                .out = {into.mixed + column, size, .columns = size_min(panel, size - column)},
                .accumulate = key > begin};
            multiply(tile, scores + key - begin, CHUNK_KEYS, unit->queries,
                     next ? next + column * PAGE_TOKENS : NULL);
        }
    }
}

/* One copy of this code serves every way of dividing the work, so all round alike. */
__attribute__((noinline)) static void merge(const PagedAttention *a, const Unit *unit, Partial from)
{
    size_t size = a->layer->value_size;
    for (size_t query = 0; query < unit->queries; query++) {
        size_t index = query_index(a->layer, unit, query);
        float *peak = a->shared + 2 * index, *sum = peak + 1, *out = a->out + index * size;
        const float *mixed = from.mixed + query * size;
        if (from.sums[query] == 0) /* it sees no key of this chunk */
            continue;
        float raised = fmaxf(*peak, from.peaks[query]);
        float kept = expf(*peak - raised), added = expf(from.peaks[query] - raised);
        for (size_t i = 0; i < size; i++)
            out[i] = out[i] * kept + mixed[i] * added;
        *sum = *sum * kept + from.sums[query] * added;
        *peak = raised;
    }
}

typedef struct {
    const PagedAttention *a;
    size_t units;
    size_t done, chunks; /* of each unit: those that are merged, and those that are being made */
} Attending;

static float *scratch_of(const PagedAttention *a, size_t worker)
{
    return (float *)(a->workspace + worker * a->workspace_stride);
}

/* Returns where the scores may go, after them. */
static float *gather_queries(const PagedAttention *a, const Unit *unit, float *queries)
{
    const CachedLayer *layer = a->layer;
    for (size_t query = 0; query < unit->queries; query++)
        memcpy(queries + query * layer->key_size,
               a->query + query_index(layer, unit, query) * layer->key_size,
               layer->key_size * sizeof(float));
    row_kernels()->scale_row(queries, unit->queries * layer->key_size,
                             layer->softcap ? layer->scale / layer->softcap : layer->scale);
    return queries + unit->queries * layer->key_size;
}

static void attend_unit(void *context, size_t index, size_t worker)
{
    const PagedAttention *a = ((const Attending *)context)->a;
    const CachedLayer *layer = a->layer;
    Unit unit = unit_at(a, index);
    Partial partial = partial_at(scratch_of(a, worker), layer, &unit);
    float *queries = partial.mixed + partial_floats(layer, unit.tokens);
    float *scores = gather_queries(a, &unit, queries);
    for (size_t i = 0; i < chunk_count(layer, &unit) && !stop_due(unit.queries * CHUNK_KEYS); i++) {
        attend_chunk(layer, &unit, first_chunk(layer, &unit) + i, queries, scores, partial);
        merge(a, &unit, partial);
    }
}

static Partial shared_partial(const Attending *job, const Unit *unit, size_t task)
{
    const PagedAttention *a = job->a;
    return partial_at(a->shared + totals_floats(a->layer, a->rows) +
                          task * partial_floats(a->layer, a->rows),
                      a->layer, unit);
}

static void attend_one_chunk(void *context, size_t task, size_t worker)
{
    const Attending *job = context;
    const CachedLayer *layer = job->a->layer;
    Unit unit = unit_at(job->a, task / job->chunks);
    size_t chunk = job->done + task % job->chunks;
    if (chunk >= chunk_count(layer, &unit))
        return;
    float *queries = scratch_of(job->a, worker), *scores = gather_queries(job->a, &unit, queries);
    attend_chunk(layer, &unit, first_chunk(layer, &unit) + chunk, queries, scores,
                 shared_partial(job, &unit, task));
}

static void attend_by_chunks(Attending *job, size_t most_chunks)
{
    const PagedAttention *a = job->a;
    for (; job->done < most_chunks; job->done += job->chunks) {
        job->chunks =
            size_min(most_chunks - job->done, pool_size() * CHUNKS_PER_WORKER / job->units);
        parallel_for(job->units * job->chunks, attend_one_chunk, job);
        if (stop_due(STOP_PERIOD))
            return;
        for (size_t task = 0; task < job->units * job->chunks; task++) {
            Unit unit = unit_at(a, task / job->chunks);
            if (job->done + task % job->chunks < chunk_count(a->layer, &unit))
                merge(a, &unit, shared_partial(job, &unit, task));
        }
    }
}

static void attend_all(void *context, size_t index, size_t worker)
{
    (void)index, (void)worker;
    Attending *job = context;
    const PagedAttention *a = job->a;
    const CachedLayer *layer = a->layer;
    size_t rows = 0, longest = 0, pairs = 0;
    for (const CacheSpan *span = a->view->spans; span < a->view->spans + a->view->count; span++) {
        for (size_t i = 0; i < span->rows; i++)
            store_token(a, span, span->position + i, rows++);
        Unit whole = {.position = span->position, .tokens = span->rows};
        longest = size_max(longest, chunk_count(layer, &whole));
        /* Few queries cost as much as the reading of their keys. */
        pairs += size_max(span->rows * group_of(layer), 8) *
                 (span->position + span->rows - first_seen_key(layer, span->position));
        job->units += units_in(layer, span);
    }
    size_t queries = rows * layer->heads, size = layer->value_size;
    memset(a->out, 0, queries * size * sizeof(float));
    for (size_t i = 0; i < queries; i++) {
        a->shared[2 * i] = -INFINITY;
        a->shared[2 * i + 1] = 0;
    }

    double work = (double)pairs * (double)(layer->key_heads * (layer->key_size + size));
    size_t workers = pays_to_share(work / (double)gemm_kernels()->lanes) ? pool_available() : 1;
    if (workers == 1)
        for (size_t unit = 0; unit < job->units; unit++)
            attend_unit(job, unit, 0);
    else if (job->units < workers * UNITS_PER_WORKER && longest > 1)
        attend_by_chunks(job, longest);
    else
        parallel_for(job->units, attend_unit, job);

    for (size_t i = 0; i < queries; i++)
        row_kernels()->scale_row(a->out + i * size, size, 1 / a->shared[2 * i + 1]);
    repeat_last_row(a->out, rows, a->rows, layer->heads * size);
}

/* As one task, so that denormals are flushed in the merging too. */
void paged_attention(const PagedAttention *a)
{
    parallel_for(1, attend_all, &(Attending){a});
}
