/* One worker's way through a rectangle of a product: blocks of rows, blocks of depth, panels and
 * tiles. A block of A, the panel in use and the panel being prefetched share L2. */
#include "runtime/kernels/product/blocks.h"

#include "ir/support/stop.h"
#include "runtime/cpu/cpu.h"

enum {
    MAX_DEPTH = 1024,
    STRIP_COLUMNS = 512,      /* enough to repay the fetching of each block of A once more */
    C_BLOCK_FLOATS = 1 << 22, /* its first panel may have to fault in all of these */
    LEAST_COPIED_ROWS = 10 * GEMM_ROWS,
    MOST_COPIED_ROWS = 40 * GEMM_ROWS,
};

static const double A_SHARE = 0.375, PANEL_SHARE = 0.15, STREAMED_SHARE = 0.25; /* of L2 */

static const IntegerRules *integer_rules(const Gemm *g)
{
    return formats[g->b.format].integers;
}

static bool is_expanded(const Panels *b)
{
    return b->is_turned || (b->format != FORMAT_FLOAT32 && !formats[b->format].integers);
}

bool gemm_writes_once(const Panels *b, size_t k)
{
    return b->format == FORMAT_ROUNDED ? gemm_writes_once(b->exact, k)
                                       : k <= (is_expanded(b) ? THIN : GEMM_SHALLOW);
}

/* --- Blocks, and the scratch memory that they take --- */

static size_t a_element(const Gemm *g)
{
    return integer_rules(g) ? integer_rules(g)->a_element : sizeof(float);
}

static size_t gathered_row_bytes(const Gemm *g)
{
    return g->windows ? spread_row_bytes(g->k * a_element(g)) : 0;
}

static size_t prepared_row_bytes(const Gemm *g)
{
    return integer_rules(g) ? integer_rules(g)->row_bytes(g) + sizeof(int32_t) : 0;
}

/* The most rows in a block that is gathered or prepared. */
static size_t copied_rows(const Gemm *g)
{
    size_t bytes =
        integer_rules(g) ? prepared_row_bytes(g) : spread_row_bytes(g->k * sizeof(float));
    size_t rows = size_max(l2_floats(A_SHARE) * sizeof(float) / bytes, LEAST_COPIED_ROWS);
    return round_up(size_min(size_min(rows, MOST_COPIED_ROWS), g->m), GEMM_ROWS);
}

/* That pays where expanding means gathering. */
bool shares_strips(const Gemm *g, size_t rows)
{
    return (g->b.format == FORMAT_STRIDED || g->b.is_turned) && !g->windows &&
           rows * size_min(g->k, SLAB_DEPTH) > 2 * l2_floats(A_SHARE);
}

/* It holds what has been expanded of B, or the sums that wait for `finish`. */
static size_t slab_bytes(const Gemm *g)
{
    size_t rows = round_up(size_min(g->k, SLAB_DEPTH), WIDEST_PANEL) + EXPANSION_MARGIN;
    size_t sums = (size_t)(FINISH_ROWS + GEMM_ROWS) * WIDEST_PANEL;
    return size_max(rows * gemm_kernels()->panel, sums) * sizeof(float);
}

static size_t strip_bytes(const Gemm *g)
{
    size_t panel = gemm_kernels()->panel, panels = divide_up(size_min(g->n, STRIP_COLUMNS), panel);
    size_t rows = panels * round_up(size_min(g->k, MAX_DEPTH), WIDEST_PANEL);
    return (rows + EXPANSION_MARGIN) * panel * sizeof(float);
}

size_t blocks_scratch_bytes(const Gemm *g)
{
    size_t row_bytes = gathered_row_bytes(g) + prepared_row_bytes(g);
    if (row_bytes)
        return slab_bytes(g) + round_up(copied_rows(g) * row_bytes, 64);
    if (!is_expanded(&g->b))
        return 0;
    size_t bytes = size_max(slab_bytes(g), shares_strips(g, g->m) ? strip_bytes(g) : 0);
    return size_max(bytes, g->b.format == FORMAT_STRIDED ? thin_slab_floats() * sizeof(float) : 0);
}

/* For a few tiles, converting 16-bit floats in each costs less than a slab does. */
static bool converts_in_tiles(const Gemm *g, size_t rows)
{
    return (g->b.format == FORMAT_FLOAT16 || g->b.format == FORMAT_BFLOAT16) && !g->b.is_turned &&
           !g->folds && rows <= FINISH_ROWS;
}

/* Blocks of depth start where folds do, so that the bits do not depend on them. */
static size_t even_depth(const Gemm *g, size_t limit, size_t unit)
{
    return even_block(g->k, limit, g->folds ? FOLD_DEPTH : unit);
}

static size_t depth_in_block(const Gemm *g, size_t rows)
{
    size_t panel = gemm_kernels()->panel;
    if (g->k <= WIDEST_PANEL || integer_rules(g))
        return size_max(g->k, 1);
    /* A shallow slab stays in L1, and a deep one makes fewer passes over the result. */
    if (is_expanded(&g->b)) {
        bool is_deep = rows > FINISH_ROWS || converts_in_tiles(g, rows);
        size_t limit = is_deep ? SLAB_DEPTH : size_min(l1_floats(0.5) / panel, SLAB_DEPTH);
        return even_depth(g, limit, size_max(panel, 16));
    }
    /* A single tile uses each weight once, so blocks would keep nothing in cache for it. */
    if (rows <= GEMM_ROWS || g->k <= GEMM_SHALLOW)
        return size_min(g->k, MAX_STREAMED_DEPTH);
    return even_depth(g, size_min(MAX_DEPTH, l2_floats(PANEL_SHARE) / panel), 16);
}

size_t rows_in_block(const Gemm *g, size_t rows)
{
    if (rows <= FINISH_ROWS || shares_strips(g, rows))
        return rows;
    size_t limit = g->windows || integer_rules(g) ? copied_rows(g)
                                                  : l2_floats(A_SHARE) / depth_in_block(g, rows);
    if (limit * g->c_stride > C_BLOCK_FLOATS)
        limit = size_min(limit, round_up(C_BLOCK_FLOATS / g->c_stride + 1, FINISH_ROWS));
    return even_block(rows, limit, GEMM_ROWS);
}

uintptr_t weights_at(const Gemm *g, size_t column, size_t row)
{
    const Panels *b = &g->b;
    if (b->is_turned)
        return (uintptr_t)panel_cells(b, g->n, row) +
               column * gemm_kernels()->panel * formats[b->format].bits / 8;
    size_t down = cells_down(b->format, g->k + b->padding);
    size_t cell = column * down + (row >> formats[b->format].shift) * panel_width(g->n, column);
    return (uintptr_t)b->cells + cell * cell_bytes(b->format);
}

/* --- Panels and tiles --- */

/* Rows are dealt evenly, since a short tile is a slow one. */
typedef struct Deal {
    size_t tiles, height, taller;
} Deal;

static void sweep_panel(GemmTile *tile, const Rows *a, Deal deal, const float **pointers)
{
    const IntegerRules *integers = integer_rules(tile->product);
    bool leaves_sums = integers && integers->finish;
    bool has_more_to_do = leaves_sums || (tile->epilogue && tile->epilogue->program);
    size_t run = tile->product->b.is_turned ? gemm_kernels()->panel : tile->depth;
    Block *out = &tile->out;
    for (size_t t = 0, done = 0, pending = 0; t < deal.tiles; t++) {
        out->rows = deal.height + (t < deal.taller);
        for (size_t r = 0; r < out->rows; r++, done++)
            pointers[r] = (const float *)(a->data + done * a->stride);
        a->tile(tile);
        tile->prefetch += tile->prefetch_pitch * run;
        out->data += out->rows * out->stride;
        out->row += out->rows;
        pending += out->rows;
        if (!has_more_to_do || (pending < FINISH_ROWS && t + 1 < deal.tiles))
            continue;
        Block block = {out->data - pending * out->stride,
                       out->stride,
                       out->row - pending,
                       out->column,
                       pending,
                       out->columns};
        if (leaves_sums) {
            integers->finish(tile->product, &block, a->sums ? a->sums + done - pending : NULL);
            out->data = block.data;
        } else {
            epilogue_run_program(tile->epilogue, &block);
        }
        pending = 0;
    }
}

/* Spreads that over all the panels, if both operands would stay in cache. */
static bool prefetch_next_product(const Gemm *g, GemmTile *tile, size_t tiles_in_panel)
{
    size_t floats = g->k * size_max(g->m, g->n);
    if (!g->next_a || 2 * floats > l2_floats(STREAMED_SHARE))
        return false;
    size_t steps = divide_up(g->n, gemm_kernels()->panel) * tiles_in_panel * g->k;
    tile->prefetch_pitch = divide_up(floats * sizeof(float), steps);
    tile->prefetch = (uintptr_t)g->next_a;
    tile->prefetch_apart = (uintptr_t)g->next_b - tile->prefetch;
    return true;
}

/* Whether the rows before `end` of a narrow, unpacked B can stand for their panel. In place of its
 * padding, a tile then reads the numbers that follow, into lanes that it never stores. */
static bool is_own_panel(const Gemm *g, size_t end)
{
    const Panels *b = &g->b;
    return b->format == FORMAT_STRIDED && g->n <= size_min(THIN, gemm_kernels()->panel) &&
           b->n_stride == 1 && b->k_stride == g->n &&
           (g->k - end + 1) * g->n >= panel_width(g->n, 0);
}

/* Adds the products of `depth` columns of A, from `first`, to a rectangle of C. The tiles of each
 * panel share out the prefetching of the next, and the last prefetches `then`. Panels that are
 * expanded lie `slab_pitch` floats apart. False if a stop is due. */
static bool multiply_block(const Gemm *g, Rows a, Block area, size_t first, size_t depth,
                           uintptr_t then, float *slab, size_t slab_pitch)
{
    const Panels *b = &g->b;
    const IntegerRules *integers = integer_rules(g);
    const size_t panel = gemm_kernels()->panel, end = area.column + area.columns;
    const size_t down = cells_down(b->format, g->k + b->padding);
    const size_t step_bytes = panel * (integers ? 32 : formats[b->format].bits) / 8;
    const size_t panel_bytes = panel * (b->is_turned ? step_bytes : down * cell_bytes(b->format));
    const bool converts = converts_in_tiles(g, area.rows), expands = is_expanded(b);
    const bool leaves_sums = integers && integers->finish;
    Deal deal = {divide_up(area.rows, a.tile_rows)};
    deal.height = area.rows / deal.tiles;
    deal.taller = area.rows % deal.tiles;
    /* One or two tiles wait for memory, which is faster in two streams than in one. So they fetch
     * the second half of the next panel, and the first half of the one after it. */
    const bool has_two_streams = deal.tiles <= 2 && !integers && !expands && !g->cached &&
                                 !g->folds && depth * panel <= l2_floats(STREAMED_SHARE);
    const float *pointers[GEMM_ROWS];
    a.data += first * sizeof(float);
    GemmTile tile = {
        .a = pointers,
        .taps = 1,
        .depth = integers ? down : depth,
        .b_stride = panel,
        .out.stride = leaves_sums ? WIDEST_PANEL : g->c_stride,
        .accumulate = first > 0 || g->accumulate,
        .epilogue = first + depth == g->k ? g->epilogue : NULL,
        .prefetch_pitch = g->cached ? 0 : divide_up(step_bytes, deal.tiles << has_two_streams),
        .product = g,
    };
    if (b->is_turned) {
        a.tile = gemm_kernels()->turned_tile;
        tile.prefetch_apart = weights_at(g, 0, panel) - weights_at(g, 0, 0);
    }
    if (g->folds)
        a.tile = gemm_kernels()->folding_tile;
    const bool looks_to_next = prefetch_next_product(g, &tile, deal.tiles);
    uintptr_t piece = weights_at(g, area.column, first);
    for (size_t j = area.column; j < end; j += panel, piece += panel_bytes) {
        if (stop_due(area.rows * (tile.depth + 16)))
            return false;
        if (g->n - j < panel)
            tile.b_stride = panel_width(g->n, j);
        if (!looks_to_next)
            tile.prefetch = j + panel < end ? piece + panel_bytes : then;
        if (converts)
            a.tile = tile.b_stride == panel ? gemm_kernels()->half_tile : gemm_kernels()->tile;
        if (converts && tile.b_stride == panel) {
            tile.b = (const uint16_t *)b->cells + j * down + first * panel;
        } else if (!slab_pitch && is_own_panel(g, first + depth)) {
            tile.b = (const float *)b->cells + first * g->n;
            tile.b_stride = g->n;
            if (!looks_to_next) {
                tile.prefetch = (uintptr_t)tile.b + depth * g->n * sizeof(float);
                tile.prefetch_pitch = divide_up(g->n * sizeof(float), deal.tiles);
            }
        } else if (expands) {
            panels_expand(b, g->k, g->n, j, first, depth, slab);
            tile.b = slab;
            slab += slab_pitch;
        } else {
            tile.b = (const float *)b->cells + j * down + first * tile.b_stride;
            if (has_two_streams) {
                uintptr_t after = j + 2 * panel < end ? piece + 2 * panel_bytes
                                  : j + panel < end   ? then
                                                      : then + panel_bytes;
                tile.prefetch += depth * step_bytes / 2;
                tile.prefetch_apart = after - tile.prefetch;
            } else if (deal.tiles == 1) { /* a lone tile looks only a little way ahead */
                tile.prefetch = (uintptr_t)tile.b + STREAM_LEAD_BYTES;
            }
        }
        tile.out.data = leaves_sums ? slab : g->c + area.row * g->c_stride + j;
        tile.out.row = g->epilogue_row + area.row;
        tile.out.column = g->epilogue_column + j;
        tile.out.columns = size_min(panel, end - j);
        sweep_panel(&tile, &a, deal, pointers);
    }
    return true;
}

/* One block of rows, which `a` starts with. False if a stop is due. */
static bool multiply_rows(const Gemm *g, const Rows *a, Block area, uintptr_t then, float *slab)
{
    size_t depth = depth_in_block(g, area.rows);
    for (size_t first = 0; first == 0 || first < g->k; first += depth) {
        uintptr_t next = first + depth < g->k ? weights_at(g, area.column, first + depth) : then;
        if (!multiply_block(g, *a, area, first, size_min(depth, g->k - first), next, slab, 0))
            return false;
    }
    return true;
}

/* The first block of rows expands each strip as it goes, and so hides the wait for its weights. */
static void multiply_by_strips(const Gemm *g, Block area, float *slab)
{
    size_t panel = gemm_kernels()->panel, most = even_depth(g, MAX_DEPTH, size_max(panel, 16));
    size_t width = even_block(area.columns, STRIP_COLUMNS, panel);
    size_t height =
        size_min(even_block(area.rows, l2_floats(A_SHARE) / most, GEMM_ROWS), area.rows);
    Rows a = {(const char *)((const float *)g->a + area.row * g->a_stride),
              g->a_stride * sizeof(float), gemm_kernels()->tile, GEMM_ROWS};
    for (size_t column = area.column, end = column + area.columns; column < end; column += width)
        for (size_t first = 0; first < g->k; first += most) {
            Gemm strip = *g;
            strip.k = size_min(most, g->k - first);
            strip.n = size_min(width, end - column);
            if (!multiply_block(g, a, (Block){NULL, 0, area.row, column, height, strip.n}, first,
                                strip.k, (uintptr_t)slab, slab, panel * strip.k))
                return;
            strip.a = (const float *)g->a + first;
            strip.b = (Panels){slab};
            strip.c += column;
            strip.epilogue = first + strip.k == g->k ? g->epilogue : NULL;
            strip.epilogue_column += column;
            strip.accumulate |= first > 0;
            strip.cached = false;
            strip.upcoming = NULL;
            if (height < area.rows)
                gemm_part(&strip, area.row + height, area.rows - height, 0, strip.n);
        }
}

/* --- Rows --- */

static void take_rows(const Gemm *g, size_t row, size_t count, Worker *w)
{
    if (w->row == row && w->rows == count)
        return;
    w->row = row;
    w->rows = count;
    w->given = (Rows){g->a, g->a_stride * a_element(g), gemm_kernels()->tile, GEMM_ROWS};
    if (g->windows) {
        w->given.data = w->scratch + slab_bytes(g);
        w->given.stride = gathered_row_bytes(g);
        gather_windows(g->windows, g->a, row, count, w->scratch + slab_bytes(g), w->given.stride);
    } else {
        w->given.data += row * w->given.stride;
    }
    w->prepared = w->given;
    if (integer_rules(g))
        w->prepared = integer_rules(g)->prepare(
            g, w->given, count, w->scratch + slab_bytes(g) + count * gathered_row_bytes(g));
}

/* Sends each run of rows to the weights that can take it. */
static bool multiply_runs(const Gemm *g, const Worker *w, Block area, uintptr_t then)
{
    const bool *declined = w->prepared.declined;
    Gemm exact = *g;
    exact.b = *g->b.exact;
    for (size_t done = 0; done < w->rows; done += area.rows, area.row += area.rows) {
        area.rows = 1;
        while (done + area.rows < w->rows && declined[done + area.rows] == declined[done])
            area.rows++;
        Rows a = declined[done] ? w->given : w->prepared;
        a.data += done * a.stride;
        if (!multiply_rows(declined[done] ? &exact : g, &a, area, then, (float *)w->scratch))
            return false;
    }
    return true;
}

void multiply_area(const Gemm *g, Block area, uintptr_t then, Worker *w)
{
    if (is_thin(g) || shares_strips(g, area.rows)) {
        (is_thin(g) ? multiply_thin : multiply_by_strips)(g, area, (float *)w->scratch);
        return;
    }
    if (area.rows < GEMM_ROWS && !g->folds)
        area = multiply_few_rows(g, area);
    size_t height = rows_in_block(g, area.rows);
    for (size_t end = area.row + area.rows; area.row < end && area.columns; area.row += height) {
        area.rows = size_min(height, end - area.row);
        uintptr_t next = area.row + height < end ? weights_at(g, area.column, 0) : then;
        take_rows(g, area.row, area.rows, w);
        if (stop_due(1))
            return;
        if (!(w->prepared.declined
                  ? multiply_runs(g, w, area, next)
                  : multiply_rows(g, &w->prepared, area, next, (float *)w->scratch)))
            return;
    }
}
