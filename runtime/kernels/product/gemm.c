/* Blocking and threading around the micro-kernel. */
#include "runtime/kernels/product/gemm.h"

#include "ir/support/clock.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"

/* A block of A, the panel in use and the panel being prefetched share L2. */
enum {
    PANEL_FLOATS = 48 * 1024,
    MAX_DEPTH = 1024,
    MAX_STREAMED_DEPTH = 1 << 16, /* of a block that need not stay in cache */
    STREAM_LEAD_BYTES = 4096,
    A_BLOCK_FLOATS_PER_LANE = 6 * 1024, /* CPUs with wider vectors have larger caches */
    PROGRAM_ROWS = 4 * GEMM_ROWS,
    C_BLOCK_FLOATS = 1 << 22, /* its first panel may have to fault in all of these */
    PARALLEL_MULTIPLIES = 1 << 18,
    TASKS_PER_WORKER = 6,
};

size_t gemm_packed_count(size_t k, size_t n)
{
    return k * round_up(n, gemm_kernels()->lanes);
}

size_t gemm_panel_width(size_t n, size_t column)
{
    const GemmKernels *kernels = gemm_kernels();
    return size_min(kernels->panel, (n - column + kernels->lanes - 1) & ~(kernels->lanes - 1));
}

void gemm_pack(float *packed, const float *b, size_t k_stride, size_t n_stride, size_t k, size_t n)
{
    const GemmKernels *kernels = gemm_kernels();
    for (size_t j = 0; j < n && k > 0 && !stop_due(4 * k); j += kernels->panel)
        EACH_STRETCH(i, end, k)
            kernels->pack_panel(packed + j * k + i * gemm_panel_width(n, j),
                                b + i * k_stride + j * n_stride, k_stride, n_stride, end - i,
                                size_min(kernels->panel, n - j));
}

void gemm_unpack(float *b, const float *packed, size_t k_stride, size_t n_stride, size_t k,
                 size_t n)
{
    size_t panel = gemm_kernels()->panel;
    for (size_t first = 0; first < n; first += panel) {
        size_t width = gemm_panel_width(n, first), columns = size_min(panel, n - first);
        for (size_t i = 0; i < k; i++)
            for (size_t j = 0; j < columns; j++)
                b[i * k_stride + (first + j) * n_stride] = packed[first * k + i * width + j];
    }
}

/* Runs `tile` down `rows` rows of A. Rows are dealt evenly, since a short tile is a slow one,
 * and the tiles share out the prefetching. */
static void sweep_panel(GemmTile *tile, const float *a, size_t a_stride, size_t rows)
{
    void (*run)(const GemmTile *) = gemm_kernels()->tile;
    size_t tiles = divide_up(rows, GEMM_ROWS), height = rows / tiles, taller = rows % tiles;
    const float *pointers[GEMM_ROWS];
    tile->a = pointers;
    /* A lone tile streams its weights, so it looks only a little way ahead. */
    if (tiles == 1)
        tile->prefetch = (uintptr_t)tile->b + STREAM_LEAD_BYTES;
    tile->prefetch_pitch = divide_up(tile->prefetch_pitch, tiles);
    Block *out = &tile->out;
    bool has_program = tile->epilogue && tile->epilogue->program;
    for (size_t t = 0, pending = 0; t < tiles; t++) {
        out->rows = height + (t < taller);
        for (size_t r = 0; r < out->rows; r++, a += a_stride)
            pointers[r] = a;
        run(tile);
        tile->prefetch += tile->prefetch_pitch * tile->depth;
        out->data += out->rows * out->stride;
        out->row += out->rows;
        pending += out->rows;
        if (has_program && (pending >= PROGRAM_ROWS || t + 1 == tiles)) {
            Block done = {out->data - pending * out->stride,
                          out->stride,
                          out->row - pending,
                          out->column,
                          pending,
                          out->columns};
            epilogue_run_program(tile->epilogue, &done);
            pending = 0;
        }
    }
    tile->a = NULL;
}

static size_t depth_block(size_t k)
{
    return even_block(k, size_min(MAX_DEPTH, PANEL_FLOATS / gemm_kernels()->panel), 16);
}

static size_t row_block(size_t rows, size_t depth)
{
    return even_block(rows, A_BLOCK_FLOATS_PER_LANE * gemm_kernels()->lanes / depth, GEMM_ROWS);
}

/* The address of a row of the panel that starts at `column`, or of the end of B. */
static uintptr_t weights_at(const Gemm *g, size_t column, size_t row)
{
    return (uintptr_t)g->packed +
           (column * g->k + row * gemm_panel_width(g->n, column)) * sizeof(float);
}

/* Adds the products of `depth` columns of A, from `first`, to a rectangle of C. Each panel
 * prefetches the next, and the last prefetches `then`. False if a stop is due. */
static bool multiply_block(const Gemm *g, Block area, size_t first, size_t depth, uintptr_t then)
{
    size_t panel = gemm_kernels()->panel, end = area.column + area.columns;
    for (size_t j = area.column; j < end; j += panel) {
        if (stop_due(area.rows * (depth + 16)))
            return false;
        size_t width = gemm_panel_width(g->n, j);
        GemmTile tile = {
            .taps = 1,
            .depth = depth,
            .b = g->packed + j * g->k + first * width,
            .b_stride = width,
            .out = {g->c + area.row * g->c_stride + j, g->c_stride, g->epilogue_row + area.row,
                    g->epilogue_column + j, 0, size_min(panel, end - j)},
            .accumulate = first > 0 || g->accumulate,
            .epilogue = first + depth == g->k ? g->epilogue : NULL,
            .prefetch = j + panel < end ? weights_at(g, j + panel, first) : then,
            .prefetch_pitch = g->cached ? 0 : width * sizeof(float),
        };

        sweep_panel(&tile, g->a + area.row * g->a_stride + first, g->a_stride, area.rows);
    }
    return true;
}

/* One row goes through several panels at once: that gives it enough sums to keep in flight, and a
 * core reads memory faster in several streams than in one. Returns the columns that are left. */
static Block multiply_lone_row(const Gemm *g, Block area)
{
    const GemmKernels *kernels = gemm_kernels();
    const float *a = g->a + area.row * g->a_stride;
    while (area.columns >= 2 * kernels->panel && !stop_due(GEMM_ROWS * (g->k + 16))) {
        size_t columns = even_block(area.columns / kernels->panel, GEMM_ROWS, 1) * kernels->panel;
        GemmTile tile = {
            .a = &a,
            .taps = 1,
            .depth = g->k,
            .b = g->packed + area.column * g->k,
            .out = {g->c + area.row * g->c_stride + area.column, g->c_stride,
                    g->epilogue_row + area.row, g->epilogue_column + area.column, 1, columns},
            .accumulate = g->accumulate,
            .epilogue = g->epilogue,
        };
        kernels->wide_row(&tile);
        if (g->epilogue && g->epilogue->program)
            epilogue_run_program(g->epilogue, &tile.out);
        area.column += columns;
        area.columns -= columns;
    }
    return area;
}

static void multiply_area(const Gemm *g, Block area, uintptr_t then)
{
    if (area.rows == 1 && g->k <= MAX_STREAMED_DEPTH)
        area = multiply_lone_row(g, area);
    /* A single tile uses each weight once, so blocks would keep nothing in cache for it. */
    size_t depth = area.rows <= GEMM_ROWS || g->k <= GEMM_SHALLOW
                       ? size_min(size_max(g->k, 1), MAX_STREAMED_DEPTH)
                       : depth_block(g->k);
    size_t height = area.rows <= PROGRAM_ROWS ? area.rows : row_block(area.rows, depth);
    if (height > PROGRAM_ROWS && height * g->c_stride > C_BLOCK_FLOATS)
        height = round_up(C_BLOCK_FLOATS / g->c_stride + 1, PROGRAM_ROWS);
    for (size_t end = area.row + area.rows; area.row < end; area.row += height) {
        area.rows = size_min(height, end - area.row);
        for (size_t first = 0; first == 0 || first < g->k; first += depth) {
            uintptr_t next = first + depth < g->k      ? weights_at(g, area.column, first + depth)
                             : area.row + height < end ? weights_at(g, area.column, 0)
                                                       : then;
            if (!multiply_block(g, area, first, size_min(depth, g->k - first), next))
                return;
        }
    }
}

void gemm_part(const Gemm *g, size_t row, size_t rows, size_t column, size_t columns)
{
    bool leads_on = g->upcoming && column + columns == g->n;
    multiply_area(g, (Block){NULL, 0, row, column, rows, columns},
                  leads_on ? (uintptr_t)g->upcoming : weights_at(g, column + columns, 0));
}

typedef struct GemmGrid {
    const Gemm *g;
    size_t height, width, across, tasks, workers;
} GemmGrid;

static void gemm_task(void *context, size_t index, size_t worker)
{
    (void)worker;
    const GemmGrid *grid = context;
    const Gemm *g = grid->g;
    size_t row = index / grid->across * grid->height, column = index % grid->across * grid->width;
    Block area = {NULL,
                  0,
                  row,
                  column,
                  size_min(grid->height, g->m - row),
                  size_min(grid->width, g->n - column)};
    uintptr_t then = weights_at(g, (index + 1) % grid->across * grid->width, 0);
    /* The task that ends a worker's share looks ahead to that worker's share of the next product.
     */
    size_t share = index * grid->workers / grid->tasks;
    if (g->upcoming && (index + 1) * grid->workers / grid->tasks != share)
        then = (uintptr_t)g->upcoming +
               (grid->across > 1 ? g->upcoming_bytes / grid->workers * share : 0);
    multiply_area(g, area, then);
}

void gemm(const Gemm *g)
{
    if (g->m == 0 || g->n == 0)
        return;
    GemmGrid grid = {g, g->m, g->n, 1};
    double multiplies = (double)size_max(g->m, 8) * (double)g->n * (double)g->k;
    size_t workers = pool_available();
    size_t shares = multiplies < PARALLEL_MULTIPLIES
                        ? 1
                        : pool_shares(multiplies / (double)gemm_kernels()->lanes);
    if (shares > 1) {
        /* Columns first, so that each weight is fetched by one core; rows where A is the larger. */
        size_t panel = gemm_kernels()->panel, tasks = shares * TASKS_PER_WORKER;
        grid.height = row_block(g->m, depth_block(g->k));
        if (g->m <= g->n || g->m < workers * PROGRAM_ROWS) {
            size_t across = divide_up(tasks, divide_up(g->m, grid.height));
            grid.width = size_max(g->n / across / panel, 1) * panel;
            if (g->m == 1) {
                across = round_up(divide_up(g->n, GEMM_ROWS * panel), workers);
                grid.width = size_max(grid.width, round_up(divide_up(g->n, across), panel));
            }
            grid.across = divide_up(g->n, grid.width);
        }
        size_t down = divide_up(g->m, grid.height);
        if (grid.across == 1)
            down = size_max(down, size_min(tasks, g->m / (2 * (size_t)PROGRAM_ROWS)));
        if (down * grid.across < tasks && down * grid.across % workers != 0)
            down = round_up(down, workers);
        grid.height = round_up(divide_up(g->m, down), GEMM_ROWS);
    }
    grid.tasks = divide_up(g->m, grid.height) * grid.across;
    grid.workers = size_min(workers, grid.tasks);
    parallel_for(grid.tasks, gemm_task, &grid);
}

double kernel_peak_gflops(void)
{
    double best = 0;
    for (int trial = 0; trial < 200; trial++) {
        int64_t start = clock_ns();
        double flops = gemm_kernels()->burn(200000), nanoseconds = (double)(clock_ns() - start);
        if (flops > best * nanoseconds)
            best = flops / nanoseconds;
    }
    return best;
}
