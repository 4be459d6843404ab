/* Weights of 16 bits or fewer, which become float32 as they are used. */
#pragma once

#include "runtime/kernels/product/gemm.h"

enum { NARROW_ROW_PANELS = 2 };

typedef struct NarrowKernels {
    /* As FormatRules.expand, for a panel of this width. */
    void (*expand)(const Panels *b, size_t k, size_t column, size_t width, size_t first,
                   size_t rows, float *to);
    /* Adds to `sums` the products of one row with NARROW_ROW_PANELS whole panels, which it expands
     * in registers. The bits are those of the float32 tile. */
    void (*add_row)(const Panels *b, size_t k, size_t column, const float *a, float *sums);
} NarrowKernels;

KERNEL_FAMILY(NarrowKernels, narrow_kernels)
