/* SplitMix64. Its state only counts, so threads can claim stretches of it with one addition. */
#pragma once

#include <stdint.h>

#define RANDOM_INCREMENT UINT64_C(0x9E3779B97F4A7C15)

static inline uint64_t random_bits(uint64_t *state)
{
    uint64_t z = *state += RANDOM_INCREMENT;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

/* In [0, 1). */
static inline double random_fraction(uint64_t *state)
{
    return (double)(int64_t)(random_bits(state) >> 11) * 0x1p-53;
}
