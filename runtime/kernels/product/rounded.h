/* --precision fast: both operands are rounded to 16-bit integers, whose products take half the
 * instructions and half the bytes of float32's.
 *
 * Each block of a row of A, and of a column of B, is scaled so that its L2 norm is within a bound.
 * The bounds' product is below 2^31, so by Cauchy-Schwarz no sum can overflow, whatever the data.
 * A row that cannot be scaled, as it is not finite or is vast or tiny, goes to the exact weights.
 *
 * Rows and columns are both runs of cells: for each block its scale, and then its pairs. */
#pragma once

#include "runtime/kernels/product/blocks.h"

enum {
    ROUNDED_BLOCK = 512,
    ROUNDED_MAX_DEPTH = 1 << 16, /* as a tile cannot stop */
    /* Rounding adds at most sqrt(ROUNDED_BLOCK) / 2 to a norm, and float32's own errors 1 more. */
    ROUNDED_A_NORM = INT16_MAX - 16,
    ROUNDED_B_NORM = UINT16_MAX - 16,
};

typedef struct RoundedKernels {
    size_t most_rows; /* beyond which float32 is the quicker */
    void (*tile)(const GemmTile *tile);
    void (*dot_tile)(const GemmTile *tile); /* if the CPU has dot products */
    /* May write a vector past the row. False if the row cannot be scaled. */
    bool (*round_row)(void *to, const float *x, size_t k);
} RoundedKernels;

KERNEL_FAMILY(RoundedKernels, rounded_kernels)

extern const IntegerRules rounded_rules;

/* Whether a product of these sizes gains more than the rounding of A costs. */
bool rounding_pays(size_t m, size_t n, size_t k, bool gathers);

size_t rounded_bytes(size_t k, size_t n);
void rounded_pack(const Factor *f, const float *source, void *cells);

/* The packed weights, or `exact` itself if some could not be scaled. */
Panels rounded_panels(const void *cells, size_t k, size_t n, const Panels *exact);
