/* One worker's way through a rectangle of a product: blocks of rows, blocks of depth, panels and
 * tiles. A block of A, the panel in use and the panel being prefetched share L2. */
#include "runtime/kernels/product/blocks.h"

#include <string.h>

#include "ir/support/stop.h"
#include "runtime/cpu/cpu.h"
#include "runtime/kernels/product/narrow.h"

enum {
    MAX_DEPTH = 1024,
    MAX_STREAMED_DEPTH = 1 << 16, /* of a block that need not stay in cache */
    SLAB_DEPTH = 512,             /* of a panel's piece that is expanded to floats */
    STREAM_LEAD_BYTES = 4096,
    C_BLOCK_FLOATS = 1 << 22, /* its first panel may have to fault in all of these */
    LEAST_COPIED_ROWS = 10 * GEMM_ROWS,
    MOST_COPIED_ROWS = 40 * GEMM_ROWS,
};

static const double A_SHARE = 1.0 / 3, PANEL_SHARE = 0.15; /* of L2 */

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
                                       : !is_expanded(b) && k <= GEMM_SHALLOW;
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
    size_t bytes = integer_rules(g) ? prepared_row_bytes(g) : gathered_row_bytes(g);
    size_t rows = size_max(l2_floats(A_SHARE) * sizeof(float) / bytes, LEAST_COPIED_ROWS);
    return round_up(size_min(size_min(rows, MOST_COPIED_ROWS), g->m), GEMM_ROWS);
}

/* It holds an expanded piece of a panel, or the sums that wait for `finish`. */
static size_t slab_bytes(void)
{
    return (SLAB_DEPTH + EXPANSION_MARGIN) * gemm_kernels()->panel * sizeof(float);
}

size_t gemm_scratch_bytes(const Gemm *g)
{
    size_t row_bytes = gathered_row_bytes(g) + prepared_row_bytes(g);
    if (!row_bytes)
        return is_expanded(&g->b) ? slab_bytes() : 0;
    return slab_bytes() + round_up(copied_rows(g) * row_bytes, 64);
}

static size_t depth_in_block(const Gemm *g, size_t rows)
{
    size_t panel = gemm_kernels()->panel;
    if (integer_rules(g))
        return g->k;
    /* A shallow slab stays in L1, and a deep one makes fewer passes over the result. */
    if (is_expanded(&g->b)) {
        size_t limit = rows > FINISH_ROWS ? SLAB_DEPTH : l1_floats(0.5) / panel;
        return even_block(g->k, size_min(limit, SLAB_DEPTH), size_max(panel, 16));
    }
    /* A single tile uses each weight once, so blocks would keep nothing in cache for it. */
    if (rows <= GEMM_ROWS || g->k <= GEMM_SHALLOW)
        return size_min(size_max(g->k, 1), MAX_STREAMED_DEPTH);
    return even_block(g->k, size_min(MAX_DEPTH, l2_floats(PANEL_SHARE) / panel), 16);
}

size_t rows_in_block(const Gemm *g, size_t rows)
{
    if (rows <= FINISH_ROWS)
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
    size_t down = cells_down(b->format, g->k + b->padding);
    size_t cell = column * down + (row >> formats[b->format].shift) * panel_width(g->n, column);
    return (uintptr_t)b->cells + (b->is_turned ? 0 : cell * cell_bytes(b->format));
}

/* --- Panels and tiles --- */

/* Runs `tile` down `count` rows. They are dealt evenly, since a short tile is a slow one, and the
 * tiles share out the prefetching. */
static void sweep_panel(GemmTile *tile, const Rows *a, size_t count)
{
    const Gemm *g = tile->product;
    const IntegerRules *integers = integer_rules(g);
    bool leaves_sums = integers && integers->finish;
    bool has_more_to_do = leaves_sums || (tile->epilogue && tile->epilogue->program);
    size_t tiles =
        a->tile_rows == GEMM_ROWS ? divide_up(count, GEMM_ROWS) : divide_up(count, a->tile_rows);
    size_t height = count / tiles, taller = count % tiles;
    const float *pointers[GEMM_ROWS];
    tile->a = pointers;
    tile->prefetch_pitch = divide_up(tile->prefetch_pitch, tiles);
    Block *out = &tile->out, pending = *out;
    for (size_t t = 0, done = 0; t < tiles; t++) {
        out->rows = height + (t < taller);
        for (size_t r = 0; r < out->rows; r++, done++)
            pointers[r] = (const float *)(a->data + done * a->stride);
        a->tile(tile);
        tile->prefetch += tile->prefetch_pitch * tile->depth;
        out->data += out->rows * out->stride;
        out->row += out->rows;
        pending.rows += out->rows;
        if (!has_more_to_do || (pending.rows < FINISH_ROWS && t + 1 < tiles))
            continue;
        if (leaves_sums) {
            integers->finish(g, &pending, a->sums ? a->sums + done - pending.rows : NULL);
            out->data = pending.data;
        } else {
            epilogue_run_program(tile->epilogue, &pending);
        }
        pending = (Block){out->data, out->stride, out->row, out->column, 0, out->columns};
    }
    tile->a = NULL;
}

/* Adds the products of `depth` columns of A, from `first`, to a rectangle of C. Each panel
 * prefetches the next, and the last prefetches `then`. False if a stop is due. */
static bool multiply_block(const Gemm *g, Rows a, Block area, size_t first, size_t depth,
                           uintptr_t then, float *slab)
{
    const Panels *b = &g->b;
    const IntegerRules *integers = integer_rules(g);
    size_t panel = gemm_kernels()->panel, end = area.column + area.columns;
    size_t steps = integers ? cells_down(b->format, g->k + b->padding) : depth;
    size_t step_bits = integers ? 32 : formats[b->format].bits;
    bool expands = is_expanded(b);
    a.data += first * sizeof(float);
    for (size_t j = area.column; j < end; j += panel) {
        if (stop_due(area.rows * (steps + 16)))
            return false;
        size_t width = panel_width(g->n, j);
        GemmTile tile = {
            .taps = 1,
            .depth = steps,
            .b = expands ? slab : (const float *)panel_cells(b, g->k, j) + first * width,
            .b_stride = width,
            .out = {slab, WIDEST_PANEL, g->epilogue_row + area.row, g->epilogue_column + j, 0,
                    size_min(panel, end - j)},
            .accumulate = first > 0 || g->accumulate,
            .epilogue = first + depth == g->k ? g->epilogue : NULL,
            .prefetch = j + panel < end ? weights_at(g, j + panel, first) : then,
            .prefetch_pitch = g->cached      ? 0
                              : b->is_turned ? 1
                                             : width * step_bits / 8,
            .product = g,
        };
        if (!integers || !integers->finish) {
            tile.out.data = g->c + area.row * g->c_stride + j;
            tile.out.stride = g->c_stride;
        }
        if (expands)
            panels_expand(b, g->k, g->n, j, first, depth, slab);
        else if (area.rows <= a.tile_rows) /* a lone tile streams, so it looks a little way ahead */
            tile.prefetch = (uintptr_t)tile.b + STREAM_LEAD_BYTES;
        sweep_panel(&tile, &a, area.rows);
    }
    return true;
}

static bool multiply_rows(const Gemm *g, const Rows *a, Block area, uintptr_t then, float *slab)
{
    size_t depth = depth_in_block(g, area.rows);
    for (size_t first = 0; first == 0 || first < g->k; first += depth) {
        uintptr_t next = first + depth < g->k ? weights_at(g, area.column, first + depth) : then;
        if (!multiply_block(g, *a, area, first, size_min(depth, g->k - first), next, slab))
            return false;
    }
    return true;
}

/* One row goes through several panels at once: that gives it enough sums to keep in flight, and a
 * core reads memory faster in several streams than in one. Returns the columns that are left. */
static Block multiply_lone_row(const Gemm *g, Block area)
{
    const GemmKernels *kernels = gemm_kernels();
    const float *a = (const float *)g->a + area.row * g->a_stride;
    bool is_narrow = g->b.format != FORMAT_FLOAT32;
    while (area.columns >= 2 * kernels->panel && !stop_due(GEMM_ROWS * (g->k + 16))) {
        size_t panels =
            is_narrow ? NARROW_ROW_PANELS : even_block(area.columns / kernels->panel, GEMM_ROWS, 1);
        GemmTile tile = {
            .a = &a,
            .taps = 1,
            .depth = g->k,
            .b = panel_cells(&g->b, g->k, area.column),
            .out = {g->c + area.row * g->c_stride + area.column, g->c_stride,
                    g->epilogue_row + area.row, g->epilogue_column + area.column, 1,
                    panels * kernels->panel},
            .accumulate = g->accumulate,
            .epilogue = g->epilogue,
        };
        if (is_narrow) {
            if (!g->accumulate)
                memset(tile.out.data, 0, tile.out.columns * sizeof(float));
            narrow_kernels()->add_row(&g->b, g->k, area.column, a, tile.out.data);
        } else {
            kernels->wide_row(&tile);
        }
        if (g->epilogue)
            (is_narrow ? epilogue_apply : epilogue_run_program)(g->epilogue, &tile.out);
        area.column += tile.out.columns;
        area.columns -= tile.out.columns;
    }
    return area;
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
        w->given.data = w->scratch + slab_bytes();
        w->given.stride = gathered_row_bytes(g);
        gather_windows(g->windows, g->a, row, count, w->scratch + slab_bytes(), w->given.stride);
    } else {
        w->given.data += row * w->given.stride;
    }
    w->prepared = w->given;
    if (integer_rules(g))
        w->prepared = integer_rules(g)->prepare(
            g, w->given, count, w->scratch + slab_bytes() + count * gathered_row_bytes(g));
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
    if (area.rows == 1 && g->b.format < FORMAT_STRIDED && !g->b.is_turned && !g->windows &&
        g->k <= MAX_STREAMED_DEPTH)
        area = multiply_lone_row(g, area);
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
