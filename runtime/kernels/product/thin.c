/* Wide products with an unpacked B, and with few rows or little depth, as a low-rank term and its
 * gradient have. Going down a panel would use one cache line of each long row of B or of C, so
 * these go along the rows. */
#include "ir/support/stop.h"
#include "runtime/cpu/cpu.h"
#include "runtime/kernels/product/blocks.h"

enum { LEAST_WIDTH = 256 };

bool is_thin(const Gemm *g)
{
    return g->b.format == FORMAT_STRIDED && !g->b.is_turned && !g->windows && !g->folds &&
           g->k > 0 && g->n >= LEAST_WIDTH &&
           (g->k <= THIN || (g->m <= THIN && g->b.n_stride == 1));
}

size_t thin_slab_floats(void)
{
    return l1_floats(0.5);
}

/* Adds the products of `depth` columns of A, from `first`, with the panels in the slab, or with B
 * where it lies if there is none. */
static void multiply_strip(const Gemm *g, Block area, size_t first, size_t depth, const float *slab)
{
    const GemmKernels *kernels = gemm_kernels();
    const float *a[GEMM_ROWS];
    const float *unpacked = (const float *)g->b.cells + first * g->b.k_stride + area.column;
    GemmTile tile = {a, 1, depth, .accumulate = first > 0 || g->accumulate,
                     .epilogue = first + depth == g->k ? g->epilogue : NULL};
    size_t height = even_block(area.rows, GEMM_ROWS, 1), end = area.row + area.rows;
    for (size_t row = area.row; row < end && !stop_due(depth * area.columns); row += height) {
        Block line = {g->c + row * g->c_stride + area.column,
                      g->c_stride,
                      g->epilogue_row + row,
                      g->epilogue_column + area.column,
                      size_min(height, end - row),
                      area.columns};
        for (size_t r = 0; r < line.rows; r++)
            a[r] = (const float *)g->a + (row + r) * g->a_stride + first;
        tile.out = line;
        for (size_t j = 0; j < line.columns; j += kernels->panel) {
            tile.out.data = line.data + j;
            tile.out.column = line.column + j;
            tile.out.columns = size_min(kernels->panel, line.columns - j);
            tile.b = slab ? slab + j * depth : unpacked + j;
            tile.b_stride = !slab                               ? g->b.k_stride
                            : tile.out.columns < kernels->panel ? panel_width(tile.out.columns, 0)
                                                                : kernels->panel;
            kernels->tile(&tile);
        }
        if (tile.epilogue)
            epilogue_run_program(tile.epilogue, &line);
    }
}

void multiply_thin(const Gemm *g, Block area, float *slab)
{
    size_t panel = gemm_kernels()->panel, most = size_min(g->k, THIN);
    size_t width = thin_slab_floats() / most / panel * panel, end = area.column + area.columns;
    for (size_t first = 0; first < g->k; first += most)
        for (Block strip = area; strip.column < end; strip.column += width) {
            size_t depth = size_min(most, g->k - first);
            strip.columns = size_min(width, end - strip.column);
            if (stop_due(1))
                return;
            bool packs = g->m > THIN || g->b.n_stride != 1 || strip.columns % panel != 0;
            for (size_t j = 0; packs && j < strip.columns; j += panel)
                panels_expand(&g->b, g->k, g->n, strip.column + j, first, depth, slab + j * depth);
            multiply_strip(g, strip, first, depth, packs ? slab : NULL);
        }
}
