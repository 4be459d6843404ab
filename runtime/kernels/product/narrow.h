/* Weights of 16 bits or fewer, which become float32 as they are used. */
#pragma once

#include "runtime/kernels/product/gemm.h"

enum { CODED_ROWS = 4 };

typedef struct NarrowKernels {
    /* As FormatRules.expand, for a panel of this width. */
    void (*expand)(const Panels *b, size_t k, size_t column, size_t width, size_t first,
                   size_t rows, float *to);
    /* Writes the sum of each block of a row of A, CODED_ROWS floats apart. */
    void (*sum_blocks)(float *sums, const float *a, size_t k, size_t block);
    /* Up to CODED_ROWS rows times the bare codes of the panel at `column`, with each block's zero
     * point and scale applied to its sum, and no epilogue. That could overflow where the weights
     * would not, so it writes nothing and returns false if a result is not finite. */
    bool (*coded_tile)(const GemmTile *tile, const float *block_sums, size_t column);
} NarrowKernels;

KERNEL_FAMILY(NarrowKernels, narrow_kernels)
