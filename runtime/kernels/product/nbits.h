/* Codes times activations that are rounded to 8 bits, as MatMulNBits' accuracy_level 4 allows.
 *
 * Each block of a row of A is scaled so that its largest number is 127. A block's products are
 * summed exactly, as integers, and the blocks are scaled and added in order, in float32. The cells
 * are those of FORMAT_CODES_*, and fill their last block. */
#pragma once

#include "runtime/kernels/product/blocks.h"

enum {
    NBITS_ROWS = 4,
    NBITS_MAX_BLOCK = 256,     /* so that float32 holds a block's sum exactly */
    NBITS_MAX_DEPTH = 1 << 16, /* as a tile cannot stop */
};

/* A rounded row is one of these for each block, and then its integers. */
typedef struct BlockHead {
    float scale, sum; /* the sum of the integers is NaN if the block is not finite */
} BlockHead;

typedef struct NBitsKernels {
    /* For codes of 8, 4 and 2 bits, without and with dot products. */
    void (*tiles[3][2])(const GemmTile *tile);
    /* Writes a byte for each number of whole blocks, or up to two for 8-bit codes. */
    void (*round_row)(BlockHead *to, const float *x, size_t k, size_t block, unsigned bits,
                      bool dot);
} NBitsKernels;

KERNEL_FAMILY(NBitsKernels, nbits_kernels)

extern const IntegerRules nbits_rules;

/* These codes as integers, if their sizes allow it. The block is a power of two, from 16. */
Panels nbits_panels(Panels codes, size_t k);
