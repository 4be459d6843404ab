/* Weights of 16 bits or fewer, which become float32 as they are used. */
#pragma once

#include "runtime/kernels/product/gemm.h"

enum { CODED_ROWS = 4, CODED_PANELS = 2 };

typedef struct NarrowKernels {
    /* As FormatRules.expand, for a panel of this width. */
    void (*expand)(const Panels *b, size_t k, size_t column, size_t width, size_t first,
                   size_t rows, float *to);
    /* Up to CODED_ROWS rows times a whole panel of codes or levels, or one row times CODED_PANELS.
     * It finds them by its column, and decodes in registers. The depth is k, and whole cells. */
    void (*coded_tile)(const GemmTile *tile);
} NarrowKernels;

KERNEL_FAMILY(NarrowKernels, narrow_kernels)
