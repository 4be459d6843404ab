/* Products with weights of 2, 4 or 8 bits, which are turned into floats as they are used. */
#pragma once

#include "runtime/cpu/dispatch.h"

#include <stddef.h>
#include <stdint.h>

/* One panel, with the GEMM's widths. A word holds the codes of neighbouring rows of one column. */
typedef struct {
    const uint32_t *words;             /* [rows * bits / 32][width] */
    const float *scales, *zero_points; /* [blocks][width]; the latter may be NULL */
    size_t width, block;
    unsigned bits;
} NBitsPanel;

enum { NBITS_ROWS = 4 };

/* Up to NBITS_ROWS rows of A, and where their products with a panel go. */
typedef struct {
    const float *a; /* a row is `blocks` whole blocks, and then the sum of each */
    size_t rows, blocks;
    float *y;
    size_t y_stride, columns;
} NBitsRows;

typedef struct NBitsKernels {
    /* Writes [rows][width] floats from row `first`. Both are multiples of 16. */
    void (*expand)(const NBitsPanel *panel, size_t first, size_t rows, float *to);
    void (*multiply)(const NBitsPanel *panel, const NBitsRows *a);
} NBitsKernels;

KERNEL_FAMILY(NBitsKernels, nbits_kernels)
