/* Multiplying vectors of small integers, into sums of 32 bits that wrap. */
#pragma once

#include "runtime/kernels/isa/vec.h"

typedef int16_t vs __attribute__((vector_size(sizeof(vi))));
typedef uint16_t vus __attribute__((vector_size(sizeof(vi))));
typedef uint8_t lane_bytes __attribute__((vector_size(VEC_LANES)));
typedef uint16_t lane_halves __attribute__((vector_size(2 * VEC_LANES)));

/* Adding it leaves a float's nearest integer, ties to even, in its low bits. */
static const float ROUNDER = 0x1.8p23F;

VEC_INLINE vu vu_load(const void *p)
{
    vu v;
    memcpy(&v, p, sizeof v);
    return v;
}

VEC_INLINE void vu_store(void *p, vu v)
{
    memcpy(p, &v, sizeof v);
}

VEC_INLINE vu vu_repeat(const void *four_bytes)
{
    uint32_t word;
    memcpy(&word, four_bytes, sizeof word);
    return word + (vu){0};
}

/* The low byte of the first n lanes. */
VEC_INLINE void store_bytes(uint8_t *p, vu v, size_t n)
{
#if defined(ISA_avx512)
    __m128i bytes = _mm512_cvtepi32_epi8((__m512i)v);
    if (n < VEC_LANES) {
        _mm_mask_storeu_epi8(p, (__mmask16)((1U << n) - 1), bytes);
        return;
    }
#elif defined(ISA_avx2)
    __m256i halves = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0C080400));
    __m128i bytes =
        _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
#else
    lane_bytes bytes = __builtin_convertvector(v, lane_bytes);
#endif
    if (n == VEC_LANES)
        memcpy(p, &bytes, VEC_LANES);
    else
        memcpy(p, &bytes, n % VEC_LANES);
}

VEC_INLINE vf vf_of(vu v)
{
    return __builtin_convertvector((vi)v, vf);
}

/* Multiplies int16s, and adds each two neighbours. */
VEC_INLINE vu multiply_pairs(vu a, vu b)
{
#if defined(ISA_avx512)
    return (vu)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(ISA_avx2)
    return (vu)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(ISA_neon)
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (vu)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
#else
    return (vu)(((vi)(a << 16) >> 16) * ((vi)(b << 16) >> 16)) +
           (vu)(((vi)a >> 16) * ((vi)b >> 16));
#endif
}

/* The dot-product instructions are extensions that no file is compiled for. */
#if defined(ISA_avx512)
#define DOT_FOURS(sum, a, b) __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#define DOT_PAIRS(sum, a, b) __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#elif defined(ISA_avx2)
#define DOT_FOURS(sum, a, b) __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#define DOT_PAIRS(sum, a, b) __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#elif defined(ISA_neon)
#define DOT_FOURS(sum, a, b) \
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b))
#else
#define DOT_FOURS(sum, a, b) (void)(a)
#endif
