#include "runtime/kernels/product/int8_gemm.h"

#include <stdlib.h>
#include <string.h>

#include "ir/support/stop.h"
#include "runtime/cpu/cpu.h"

enum { CACHE_LINE = 64, DEEPEST_TILE = STOP_PERIOD };

static size_t sums_offset(size_t k, size_t n)
{
    return panels_bytes(FORMAT_BYTES, k, n);
}

/* A panel's order is how many of its rows of cells are safe, then those, and then the others. */
static size_t order_length(size_t k)
{
    return k <= DEEPEST_TILE ? 1 + divide_up(k, 4) : 0;
}

static size_t order_offset(size_t k, size_t n, size_t panel)
{
    return sums_offset(k + 4, n) + panel * order_length(k) * sizeof(uint16_t);
}

static const uint16_t *order_of(const void *packed, size_t k, size_t n, size_t column)
{
    return (const uint16_t *)((const char *)packed +
                              order_offset(k, n, column / gemm_kernels()->panel));
}

size_t int8_packed_bytes(size_t k, size_t n)
{
    return round_up(order_offset(k, n, divide_up(n, gemm_kernels()->panel)), CACHE_LINE);
}

const int32_t *int8_column_sums(const void *packed, size_t k, size_t n)
{
    return (const int32_t *)((const char *)packed + sums_offset(k, n));
}

void int8_pack(const Factor *f, const uint8_t *b, void *packed)
{
    const Int8Kernels *kernels = int8_kernels();
    size_t panel = gemm_kernels()->panel, depth = round_up(f->k, 4);
    bool is_by_rows = f->n_stride == 1 && f->run == f->k;
    if (!is_by_rows)
        panels_pack(f, b, packed);
    for (size_t j = 0; j < f->n && !stop_due(f->k); j += panel) {
        int8_t *cells = (int8_t *)packed + j * depth;
        if (is_by_rows)
            kernels->pack_panel(cells, b + j, f->k_stride, f->k, size_min(panel, f->n - j),
                                (uint8_t)f->offset);
        kernels->sum_columns((int32_t *)int8_column_sums(packed, f->k, f->n) + j, cells, depth / 4,
                             panel_width(f->n, j));
    }
}

/* Whether two neighbours times 255 could leave 16 bits. */
static bool may_saturate(const int8_t *bytes, size_t count)
{
    bool found = false;
    for (size_t i = 0; i < count; i += 2)
        found |= abs(bytes[i] + bytes[i + 1]) > INT16_MAX / UINT8_MAX;
    return found;
}

void int8_order_cells(void *packed, size_t k, size_t n)
{
    size_t down = divide_up(k, 4);
    for (size_t j = 0; j < n && order_length(k); j += gemm_kernels()->panel) {
        uint16_t *order = (uint16_t *)order_of(packed, k, n, j);
        size_t bytes = 4 * panel_width(n, j), safe = 0, unsafe = 0;
        for (size_t i = 0; i < down; i++) {
            bool is_safe = !may_saturate((const int8_t *)packed + 4 * j * down + i * bytes, bytes);
            order[is_safe ? ++safe : down - unsafe++] = (uint16_t)i;
        }
        order[0] = (uint16_t)safe;
    }
}

/* An unsafe row takes two steps, so with many of them widening is the quicker. */
const Int8Multiplier *int8_multiplier(const void *ordered, size_t k, size_t n)
{
    const Int8Kernels *kernels = int8_kernels();
    if (cpu.has_dot[kernel_isa])
        return &kernels->dot;
    if (!ordered || !order_length(k) || !kernels->has_pairing)
        return &kernels->widening;
    size_t safe = 0, all = 0;
    for (size_t j = 0; j < n; j += gemm_kernels()->panel, all += divide_up(k, 4))
        safe += *order_of(ordered, k, n, j);
    return 3 * safe >= 2 * all ? &kernels->pairing : &kernels->widening;
}

/* A stretch of the depth at a time, which gives the same sums since they wrap. */
static void multiply_deep_tile(const Int8Multiplier *multiplier, const Int8Tile *tile)
{
    _Alignas(CACHE_LINE) int32_t sums[GEMM_ROWS * WIDEST_PANEL] = {0};
    uint32_t *totals = memset(tile->sums, 0, tile->rows * WIDEST_PANEL * sizeof *totals);
    EACH_STRETCH(begin, end, tile->depth) {
        multiplier->tile(&(Int8Tile){tile->a + begin, tile->a_stride, tile->rows, end - begin,
                                     tile->b + begin * tile->width, tile->width, sums,
                                     .other_depth = tile->depth - (end - begin)});
        for (size_t i = 0; i < tile->rows * WIDEST_PANEL; i++)
            totals[i] += (uint32_t)sums[i];
    }
}

static void multiply_tile(const GemmTile *t)
{
    const Gemm *g = t->product;
    const Int8Multiplier *multiplier = g->b.int8->multiplier;
    const uint8_t *a = (const uint8_t *)t->a[0];
    Int8Tile tile = {a,
                     t->out.rows > 1 ? (size_t)((const uint8_t *)t->a[1] - a) : 0,
                     t->out.rows,
                     4 * t->depth,
                     t->b,
                     t->b_stride,
                     (int32_t *)t->out.data,
                     t->prefetch,
                     t->prefetch_pitch};
    if (multiplier == &int8_kernels()->pairing)
        tile.order = order_of(g->b.cells, g->k, g->n, t->out.column);
    if (tile.depth <= DEEPEST_TILE)
        multiplier->tile(&tile);
    else if (!stop_due(STOP_STRETCH))
        multiply_deep_tile(multiplier, &tile);
}

static size_t row_bytes(const Gemm *g)
{
    return spread_row_bytes(round_up(g->k, 4) * g->b.int8->multiplier->growth);
}

/* The rows stay where they are if tiles can take them so. */
static Rows prepare(const Gemm *g, Rows given, size_t count, char *scratch)
{
    const Int8Product *p = g->b.int8;
    const Int8Kernels *kernels = int8_kernels();
    size_t depth = round_up(g->k, 4), stride = row_bytes(g), growth = p->multiplier->growth;
    uint8_t sign = p->multiplier->signed_a ? INT8_SIGN : 0, *to = (uint8_t *)scratch;
    bool sums_wanted = p->out.b_zero != NULL;
    bool changes = (p->a_code.flip ^ sign) || growth > 1 || sums_wanted;
    /* B is zero past k, so what lies there need only be readable, unless it is summed. */
    bool has_ragged_end = depth != g->k && (!g->windows || sums_wanted);
    given.tile = multiply_tile;
    given.tile_rows = p->multiplier->rows;
    if (has_ragged_end || ((uintptr_t)given.data | given.stride) % 4) {
        EACH_STRETCH(begin, end, g->k)
            if (!stop_due(count * (end - begin) / 16))
                kernels->copy_runs(to + begin, stride, (const uint8_t *)given.data + begin,
                                   given.stride, end - begin, count);
        for (size_t r = 0; r < count && sums_wanted; r++)
            memset(to + r * stride + g->k, p->a_code.flip, depth - g->k);
        given.data = scratch;
        given.stride = stride;
    }
    if (!changes)
        return given;
    int32_t *sums = (int32_t *)(to + count * stride);
    for (size_t r = 0; r < count && !stop_due(depth / 16); r++, to += stride) {
        sums[r] = kernels->prepare(to, (const uint8_t *)given.data + r * given.stride, depth,
                                   p->a_code.flip, growth, sums_wanted);
        if (sign) {
            kernels->prepare(to, to, depth, sign, 1, false);
            sums[r] = (int32_t)((uint32_t)sums[r] - (uint32_t)g->k * sign);
        }
    }
    return (Rows){scratch, stride, given.tile, given.tile_rows, sums};
}

static void finish(const Gemm *g, const Block *sums, const int32_t *row_sums)
{
    const Int8Output *out = &g->b.int8->out;
    int8_kernels()->finish(out, &(Int8Sums){(const int32_t *)sums->data, row_sums, sums->row,
                                            sums->rows, sums->column, sums->columns});
    if (g->epilogue)
        epilogue_apply(g->epilogue,
                       &(Block){(float *)out->data + sums->row * out->stride + sums->column,
                                out->stride, sums->row, sums->column, sums->rows, sums->columns});
}

const IntegerRules int8_rules = {1, row_bytes, prepare, finish};
