/* The table of formats, and how each becomes floats. */
#include <string.h>

#include "runtime/cpu/sizes.h"
#include "runtime/kernels/product/int8_gemm.h"
#include "runtime/kernels/product/narrow.h"
#include "runtime/kernels/product/nbits.h"
#include "runtime/kernels/product/rounded.h"

static void expand_float32(const Panels *b, size_t k, size_t n, size_t column, size_t first,
                           size_t rows, float *to)
{
    size_t bytes = panel_width(n, column) * sizeof *to;
    memcpy(to, panel_cells(b, k, column) + first * bytes, rows * bytes);
}

static void expand_narrow(const Panels *b, size_t k, size_t n, size_t column, size_t first,
                          size_t rows, float *to)
{
    narrow_kernels()->expand(b, k, column, panel_width(n, column), first, rows, to);
}

static void expand_strided(const Panels *b, size_t k, size_t n, size_t column, size_t first,
                           size_t rows, float *to)
{
    (void)k;
    const GemmKernels *kernels = gemm_kernels();
    kernels->pack_panel(to, (const float *)b->cells + first * b->k_stride + column * b->n_stride,
                        b->k_stride, b->n_stride, rows, size_min(kernels->panel, n - column));
}

const FormatRules formats[] = {
    [FORMAT_FLOAT32] = {32, 0, expand_float32},
    [FORMAT_FLOAT16] = {16, 0, expand_narrow},
    [FORMAT_BFLOAT16] = {16, 0, expand_narrow},
    [FORMAT_CODES_8] = {8, 2, expand_narrow},
    [FORMAT_CODES_4] = {4, 3, expand_narrow},
    [FORMAT_CODES_2] = {2, 4, expand_narrow},
    [FORMAT_LEVELS] = {4, 3, expand_narrow},
    [FORMAT_STRIDED] = {32, 0, expand_strided},
    [FORMAT_ROUNDED] = {16, 1, .integers = &rounded_rules},
    [FORMAT_BYTES] = {8, 2, .integers = &int8_rules},
    [FORMAT_NBITS_8] = {8, 2, .integers = &nbits_rules},
    [FORMAT_NBITS_4] = {4, 3, .integers = &nbits_rules},
    [FORMAT_NBITS_2] = {2, 4, .integers = &nbits_rules},
};

/* The rows of a turned panel lie in squares, one in each of the stored panels. */
static void expand_turned(const Panels *b, size_t k, size_t n, size_t column, size_t first,
                          size_t rows, float *to)
{
    const GemmKernels *kernels = gemm_kernels();
    const size_t panel = kernels->panel, columns = size_min(panel, n - column);
    const size_t width = panel_width(n, column), skipped = column % 16;
    float *spare = to + rows * width;
    for (size_t done = 0; done < rows; done += panel) {
        size_t count = size_min(panel, rows - done);
        size_t stored_width = count == panel ? panel : panel_width(k, first + done);
        const float *square = spare + skipped * stored_width;
        if (b->format == FORMAT_FLOAT32)
            square = (const float *)panel_cells(b, n, first + done) + column * stored_width;
        else
            formats[b->format].expand(b, n, k, first + done, column - skipped, skipped + columns,
                                      spare);
        if (count == panel && columns == panel)
            kernels->turn_square(to + done * width, square);
        else
            kernels->pack_panel(to + done * width, square, 1, stored_width, count, columns);
    }
}

void panels_expand(const Panels *b, size_t k, size_t n, size_t column, size_t first, size_t rows,
                   float *to)
{
    (b->is_turned ? expand_turned : formats[b->format].expand)(b, k, n, column, first, rows, to);
}
