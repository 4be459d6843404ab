/* Products of so few rows that they use each weight about once, and wait for memory. */
#include "ir/support/stop.h"
#include "runtime/kernels/product/blocks.h"
#include "runtime/kernels/product/narrow.h"

static Block part_of_c(const Gemm *g, Block area, size_t columns)
{
    return (Block){g->c + area.row * g->c_stride + area.column,
                   g->c_stride,
                   g->epilogue_row + area.row,
                   g->epilogue_column + area.column,
                   area.rows,
                   columns};
}

static void point_at_rows(const Gemm *g, Block area, const float **a)
{
    for (size_t r = 0; r < area.rows; r++)
        a[r] = (const float *)g->a + (area.row + r) * g->a_stride;
}

/* A few rows go through several panels at once: that gives them enough sums to keep in flight, and
 * a core reads memory faster in several streams than in one. Returns the columns that are left. */
static Block multiply_wide(const Gemm *g, Block area)
{
    const GemmKernels *kernels = gemm_kernels();
    const float *a[GEMM_ROWS];
    point_at_rows(g, area, a);
    size_t most = GEMM_ROWS / area.rows;
    GemmTile tile = {a,           1, g->k, .accumulate = g->accumulate, .epilogue = g->epilogue,
                     .product = g};
    for (size_t left = area.columns / kernels->panel, panels;
         left >= 2 && !stop_due(GEMM_ROWS * (g->k + 16)); left -= panels) {
        /* A panel that was left alone could not go wide. */
        panels = left == most + 1 && most > 2 ? most - 1 : size_min(left, most);
        tile.b = panel_cells(&g->b, g->k, area.column);
        tile.out = part_of_c(g, area, panels * kernels->panel);
        kernels->wide_tile(&tile);
        if (g->epilogue)
            epilogue_run_program(g->epilogue, &tile.out);
        area.column += tile.out.columns;
        area.columns -= tile.out.columns;
    }
    return area;
}

/* For so few rows, a slab of expanded codes would cost more than the product. */
static Block multiply_codes(const Gemm *g, Block area)
{
    const size_t panel = gemm_kernels()->panel;
    const float *a[GEMM_ROWS];
    point_at_rows(g, area, a);
    GemmTile tile = {a,           1, g->k, .accumulate = g->accumulate, .epilogue = g->epilogue,
                     .product = g};
    const size_t most = area.rows == 1 ? CODED_PANELS : 1;
    while (area.columns >= panel && !stop_due(GEMM_ROWS * (g->k + 16))) {
        tile.out = part_of_c(g, area, size_min(area.columns / panel, most) * panel);
        narrow_kernels()->coded_tile(&tile);
        if (g->epilogue)
            epilogue_run_program(g->epilogue, &tile.out);
        area.column += tile.out.columns;
        area.columns -= tile.out.columns;
    }
    return area;
}

Block multiply_few_rows(const Gemm *g, Block area)
{
    Format format = g->b.format;
    if (g->windows || g->b.is_turned || g->k > MAX_STREAMED_DEPTH || format > FORMAT_LEVELS)
        return area;
    if (format <= FORMAT_BFLOAT16)
        return area.rows <= GEMM_ROWS / 2 ? multiply_wide(g, area) : area;
    bool has_whole_cells = g->k % (1U << formats[format].shift) == 0;
    return area.rows <= CODED_ROWS && has_whole_cells ? multiply_codes(g, area) : area;
}
