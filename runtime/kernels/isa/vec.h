/* The vectors that every kernel is written over. `vf` holds VEC_LANES floats and `vi` as many
 * int32s. C's operators work on both, with scalars too; a comparison gives a `vi` of 0 and -1,
 * and a cast keeps the bits.
 *
 * -DPORTABLE_WIDE gives the portable build AVX-512's lanes and tile shapes, to test them anywhere.
 */
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "runtime/cpu/dispatch.h"
#include "runtime/cpu/sizes.h"

#if defined(ISA_avx512) || defined(ISA_avx2)
#include <immintrin.h>
#elif defined(ISA_neon)
#include <arm_neon.h>
#endif

#if defined(ISA_avx512) || (defined(ISA_portable) && defined(PORTABLE_WIDE))
#define VEC_LANES 16
#define VEC_REGISTERS 32
#elif defined(ISA_avx2)
#define VEC_LANES 8
#define VEC_REGISTERS 16
#elif defined(ISA_neon)
#define VEC_LANES 4
#define VEC_REGISTERS 32
#else
#define VEC_LANES 4
#define VEC_REGISTERS 16
#endif

/* UNROLL goes before a loop with a constant count, so that the arrays it indexes become registers.
 * With a sanitizer's checks in every copy, or with emulated lanes, that would take minutes to
 * compile. */
#if defined(SANITIZED) || (defined(ISA_portable) && defined(PORTABLE_WIDE))
#define VEC_INLINE static inline
#define UNROLL
#elif defined(__clang__)
#define VEC_INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define VEC_INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#endif

#define EACH(i, count) \
    UNROLL             \
    for (size_t i = 0; i < (count); i++)

/* Keeps the compiler from fusing or regrouping what made a vector with what uses it. */
#if defined(ISA_avx512) || defined(ISA_avx2)
#define SETTLE(v) __asm__("" : "+v"(v))
#elif defined(__aarch64__) && VEC_LANES == 4
#define SETTLE(v) __asm__("" : "+w"(v))
#else
#define SETTLE(v) __asm__("" : "+m"(v))
#endif

typedef float vf __attribute__((vector_size(4 * VEC_LANES)));
typedef int32_t vi __attribute__((vector_size(4 * VEC_LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * VEC_LANES)));
typedef float vf_unaligned __attribute__((vector_size(4 * VEC_LANES), aligned(4), may_alias));

VEC_INLINE vf vf_zero(void)
{
    return (vf){0};
}

VEC_INLINE vf vf_set(float x)
{
    return x - vf_zero(); /* Subtraction keeps the sign of -0, so it compiles to a broadcast. */
}

VEC_INLINE vf vf_load(const float *p)
{
    return *(const vf_unaligned *)p;
}

VEC_INLINE void vf_store(float *p, vf v)
{
    *(vf_unaligned *)p = v;
}

/* All ones in the first n lanes. */
VEC_INLINE vi vi_first(size_t n)
{
    static const int32_t lane[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vi index;
    memcpy(&index, lane, sizeof index);
    return index < (int32_t)n;
}

/* The first n <= VEC_LANES floats, and zeros after them. Touches no other memory. */
VEC_INLINE vf vf_load_n(const float *p, size_t n)
{
#if defined(ISA_avx512)
    return _mm512_maskz_loadu_ps((__mmask16)((1U << n) - 1), p);
#elif defined(ISA_avx2)
    return n == VEC_LANES ? vf_load(p) : (vf)_mm256_maskload_ps(p, (__m256i)vi_first(n));
#else
    if (n == VEC_LANES)
        return vf_load(p);
    float lanes[VEC_LANES] = {0};
    memcpy(lanes, p, n * sizeof *p);
    return vf_load(lanes);
#endif
}

VEC_INLINE void vf_store_n(float *p, vf v, size_t n)
{
#if defined(ISA_avx512)
    _mm512_mask_storeu_ps(p, (__mmask16)((1U << n) - 1), v);
#else
    if (n == VEC_LANES) {
        vf_store(p, v);
        return;
    }
#if defined(ISA_avx2)
    _mm256_maskstore_ps(p, (__m256i)vi_first(n), v);
#else
    float lanes[VEC_LANES];
    vf_store(lanes, v);
    memcpy(p, lanes, n * sizeof *p);
#endif
#endif
}

/* A product that the compiler cannot fuse with an addition after it. */
VEC_INLINE vf vf_rounded_product(vf a, vf b)
{
    vf product = a * b;
#if defined(ISA_avx512) || defined(ISA_avx2)
    __asm__("" : "+v"(product));
#elif defined(__aarch64__) && VEC_LANES == 4
    __asm__("" : "+w"(product));
#endif
    return product;
}

/* VEC_LANES bytes, widened. */
VEC_INLINE vi vi_load_bytes(const uint8_t *p)
{
#if defined(ISA_avx512)
    return (vi)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)p));
#elif defined(ISA_avx2)
    return (vi)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)p));
#else
    uint8_t __attribute__((vector_size(VEC_LANES))) bytes;
    memcpy(&bytes, p, sizeof bytes);
    return __builtin_convertvector(bytes, vi);
#endif
}

VEC_INLINE vi vf_is_nan(vf x)
{
    return x != x; // NOLINT(misc-redundant-expression)
}

/* Fetches these bytes into L2. The address need not lie in any object. */
VEC_INLINE void prefetch_span(uintptr_t address, size_t bytes)
{
    for (size_t i = 0; i < bytes; i += 64)
        __builtin_prefetch((const void *)(address + i), 0, 2); // NOLINT(performance-no-int-to-ptr)
}

/* a * b + c */
VEC_INLINE vf vf_fma(vf a, vf b, vf c)
{
#if defined(ISA_avx512)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(ISA_avx2)
    return _mm256_fmadd_ps(a, b, c);
#elif defined(ISA_neon)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

/* `mask` is the result of a comparison. */
VEC_INLINE vf vf_select(vi mask, vf yes, vf no)
{
    return (vf)((mask & (vi)yes) | (~mask & (vi)no));
}

/* Gives b if either is NaN: vf_max(bound, x) keeps a NaN in x, vf_max(x, bound) drops it. */
VEC_INLINE vf vf_max(vf a, vf b)
{
#if defined(ISA_avx512)
    return _mm512_max_ps(a, b);
#elif defined(ISA_avx2)
    return _mm256_max_ps(a, b);
#else
    return vf_select(a > b, a, b);
#endif
}

/* Gives b if either is NaN. */
VEC_INLINE vf vf_min(vf a, vf b)
{
#if defined(ISA_avx512)
    return _mm512_min_ps(a, b);
#elif defined(ISA_avx2)
    return _mm256_min_ps(a, b);
#else
    return vf_select(a < b, a, b);
#endif
}

/* Keeps NaN. */
VEC_INLINE vf vf_clamp(vf x, vf low, vf high)
{
    return vf_min(high, vf_max(low, x));
}

VEC_INLINE vf vf_abs(vf x)
{
    return (vf)((vi)x & INT32_MAX);
}

VEC_INLINE vf vf_sqrt(vf x)
{
#if defined(ISA_avx512)
    return _mm512_sqrt_ps(x);
#elif defined(ISA_avx2)
    return _mm256_sqrt_ps(x);
#elif defined(ISA_neon)
    return vsqrtq_f32(x);
#else
    for (int i = 0; i < VEC_LANES; i++)
        x[i] = sqrtf(x[i]);
    return x;
#endif
}

/* Exchanges each lane with the one whose index differs in the bits of the constant `bits`. */
#define VEC_XOR4(base, bits) \
    (base) ^ (bits), (base + 1) ^ (bits), (base + 2) ^ (bits), (base + 3) ^ (bits)
#if VEC_LANES == 16
#define VEC_XOR(bits) VEC_XOR4(0, bits), VEC_XOR4(4, bits), VEC_XOR4(8, bits), VEC_XOR4(12, bits)
#elif VEC_LANES == 8
#define VEC_XOR(bits) VEC_XOR4(0, bits), VEC_XOR4(4, bits)
#else
#define VEC_XOR(bits) VEC_XOR4(0, bits)
#endif
#ifdef __clang__
#define VF_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define VF_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vi){__VA_ARGS__})
#endif
#define VF_SWAP(v, bits) VF_SHUFFLE(v, v, VEC_XOR((bits) % VEC_LANES))

VEC_INLINE float vf_sum(vf v)
{
    if (VEC_LANES > 8)
        v += VF_SWAP(v, 8);
    if (VEC_LANES > 4)
        v += VF_SWAP(v, 4);
    v += VF_SWAP(v, 2);
    v += VF_SWAP(v, 1);
    return v[0];
}

/* The largest lane of a vector without NaN. */
VEC_INLINE float vf_largest(vf v)
{
    if (VEC_LANES > 8)
        v = vf_max(v, VF_SWAP(v, 8));
    if (VEC_LANES > 4)
        v = vf_max(v, VF_SWAP(v, 4));
    v = vf_max(v, VF_SWAP(v, 2));
    v = vf_max(v, VF_SWAP(v, 1));
    return v[0];
}

#if VEC_LANES == 16
#define VEC_ZIP(n)                                                                               \
    n, n + 16, n + 1, n + 17, n + 2, n + 18, n + 3, n + 19, n + 4, n + 20, n + 5, n + 21, n + 6, \
        n + 22, n + 7, n + 23
#elif VEC_LANES == 8
#define VEC_ZIP(n) n, n + 8, n + 1, n + 9, n + 2, n + 10, n + 3, n + 11
#else
#define VEC_ZIP(n) n, n + 4, n + 1, n + 5
#endif

/* Transposes a square of VEC_LANES vectors, by one perfect shuffle for each bit of a lane index. */
VEC_INLINE void vf_transpose(vf rows[VEC_LANES])
{
    UNROLL
    for (int round = 0; round < __builtin_ctz(VEC_LANES); round++) {
        vf zipped[VEC_LANES];
        UNROLL
        for (size_t i = 0; i < VEC_LANES / 2; i++) {
            vf a = rows[i], b = rows[i + VEC_LANES / 2];
            zipped[2 * i] = VF_SHUFFLE(a, b, VEC_ZIP(0));
            zipped[2 * i + 1] = VF_SHUFFLE(a, b, VEC_ZIP(VEC_LANES / 2));
        }
        UNROLL
        for (size_t i = 0; i < VEC_LANES; i++)
            rows[i] = zipped[i];
    }
}

/* The same, from memory to memory. With AVX2, loads put the halves of the rows in place, and leave
 * only the shuffles within each half. */
VEC_INLINE void vf_transpose_square(float *to, size_t to_stride, const float *from,
                                    size_t from_stride)
{
#if defined(ISA_avx2)
    UNROLL
    for (size_t column = 0; column < VEC_LANES; column += 4) {
        __m256 x[4];
        UNROLL
        for (size_t i = 0; i < 4; i++)
            x[i] = _mm256_loadu2_m128(from + (i + 4) * from_stride + column,
                                      from + i * from_stride + column);
        __m256 low[] = {_mm256_unpacklo_ps(x[0], x[1]), _mm256_unpacklo_ps(x[2], x[3])};
        __m256 high[] = {_mm256_unpackhi_ps(x[0], x[1]), _mm256_unpackhi_ps(x[2], x[3])};
        vf_store(to + column * to_stride, _mm256_shuffle_ps(low[0], low[1], 0x44));
        vf_store(to + (column + 1) * to_stride, _mm256_shuffle_ps(low[0], low[1], 0xEE));
        vf_store(to + (column + 2) * to_stride, _mm256_shuffle_ps(high[0], high[1], 0x44));
        vf_store(to + (column + 3) * to_stride, _mm256_shuffle_ps(high[0], high[1], 0xEE));
    }
#else
    vf square[VEC_LANES];
    UNROLL
    for (size_t i = 0; i < VEC_LANES; i++)
        square[i] = vf_load(from + i * from_stride);
    vf_transpose(square);
    UNROLL
    for (size_t i = 0; i < VEC_LANES; i++)
        vf_store(to + i * to_stride, square[i]);
#endif
}
