/* Products with weights of 2, 4 or 8 bits, which are turned into floats as they are used. */
#pragma once

#include "runtime/kernels/dispatch.h"

#include <stddef.h>
#include <stdint.h>

/* One panel, with the GEMM's widths. A word holds the codes of neighbouring rows of one column. */
typedef struct {
    const uint32_t *words;             /* [rows * bits / 32][width] */
    const float *scales, *zero_points; /* [blocks][width]; the latter may be NULL */
    size_t width, block;
    unsigned bits;
} NBitsPanel;

typedef struct NBitsKernels {
    /* Writes [rows][width] floats from row `first`. Both are multiples of 16. */
    void (*expand)(const NBitsPanel *panel, size_t first, size_t rows, float *to);
    /* One row of A, of `blocks` whole blocks, each with its sum, times the panel. */
    void (*multiply_row)(const NBitsPanel *panel, const float *a, const float *a_sums,
                         size_t blocks, float *y, size_t columns);
} NBitsKernels;

KERNEL_FAMILY(NBitsKernels, nbits_kernels)
