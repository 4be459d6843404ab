/* The weights of MatMulNBits: each of N columns is cut into blocks of K, and a block has a scale, a
 * zero point and its codes, packed from the low bits of each byte. */
#pragma once

#include "ir/graph/op.h"

enum { NBITS_A, NBITS_CODES, NBITS_SCALES, NBITS_ZERO_POINTS, NBITS_GROUPS };

typedef struct {
    int64_t k, n, block, blocks;
    int bits;
} NBitsLayout;

NBitsLayout nbits_layout(const Attrs *attrs); /* raises */

/* Whether it is a MatMulNBits whose file lets it round its activations to 8 bits. */
bool nbits_may_round(const Expr *e);

static inline int nbits_unpacked(const uint8_t *bytes, int64_t index, int bits)
{
    return bytes[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1);
}

/* `zero_points` may be NULL. */
float nbits_zero_point(const NBitsLayout *layout, const Tensor *zero_points, int64_t column,
                       int64_t block);
