/* Loading the three kinds of floats that weights can be. */
#pragma once

#include "runtime/kernels/isa/integers.h"
#include "runtime/kernels/product/panels.h"

VEC_INLINE vu load_halves(const char *p)
{
#if defined(ISA_avx512)
    return (vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)p));
#elif defined(ISA_avx2)
    return (vu)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)p));
#else
    lane_halves numbers;
    memcpy(&numbers, p, sizeof numbers);
    return __builtin_convertvector(numbers, vu);
#endif
}

VEC_INLINE vf load_float16(const char *p)
{
#if defined(ISA_avx512)
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)p));
#elif defined(ISA_avx2)
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)p));
#elif defined(ISA_neon)
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16((const void *)p)));
#else
    vu bits = load_halves(p), size = bits & 0x7FFF, rebias = (vu){0} + (112U << 23);
    vf normal = (vf)((size << 13) + rebias + (rebias & (vu)(size >= 0x7C00)));
    return (vf)((vu)vf_select(size < 0x400, vf_of(size) * 0x1p-24F, normal) | (bits ^ size) << 16);
#endif
}

/* The vector that starts with number `index`. */
VEC_INLINE vf load_floats(Format format, const void *numbers, size_t index)
{
    if (format == FORMAT_FLOAT32)
        return vf_load((const float *)numbers + index);
    const char *first = (const char *)numbers + 2 * index;
    return format == FORMAT_FLOAT16 ? load_float16(first) : (vf)(load_halves(first) << 16);
}
