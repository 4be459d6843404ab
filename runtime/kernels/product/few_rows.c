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

/* It rounds in its own way, so the choice must not depend on how the work is divided. */
static bool takes_bare_codes(const Gemm *g)
{
    return g->m <= CODED_ROWS && !g->is_part && g->b.format >= FORMAT_CODES_8 &&
           g->b.format <= FORMAT_LEVELS &&
           divide_up(g->k, g->b.scaling->block) * CODED_ROWS <= SLAB_DEPTH * gemm_kernels()->panel;
}

static void multiply_bare_codes(const Gemm *g, Block area, float *slab)
{
    const NarrowKernels *kernels = narrow_kernels();
    const float *a[CODED_ROWS];
    point_at_rows(g, area, a);
    GemmTile tile = {a, 1, g->k, .accumulate = g->accumulate, .product = g};
    bool has_sums = false;
    for (size_t end = area.column + area.columns; area.column < end && !stop_due(area.rows * g->k);
         area.column += area.columns) {
        for (size_t r = 0; r < area.rows && !has_sums; r++)
            kernels->sum_blocks(slab + r, a[r], g->k, g->b.scaling->block);
        area.columns = size_min(gemm_kernels()->panel, end - area.column);
        tile.b_stride = panel_width(g->n, area.column);
        tile.out = part_of_c(g, area, area.columns);
        has_sums = kernels->coded_tile(&tile, slab, area.column);
        if (!has_sums)
            multiply_rows(g,
                          &(Rows){(const char *)a[0], g->a_stride * sizeof(float),
                                  gemm_kernels()->tile, GEMM_ROWS},
                          area, 0, slab);
        else if (g->epilogue)
            epilogue_apply(g->epilogue, &tile.out);
    }
}

Block multiply_few_rows(const Gemm *g, Block area, float *slab)
{
    if (g->windows || g->b.is_turned || g->k > MAX_STREAMED_DEPTH)
        return area;
    if (takes_bare_codes(g)) {
        multiply_bare_codes(g, area, slab);
        return (Block){0};
    }
    return area.rows <= GEMM_ROWS / 2 && g->b.format <= FORMAT_BFLOAT16 ? multiply_wide(g, area)
                                                                        : area;
}
