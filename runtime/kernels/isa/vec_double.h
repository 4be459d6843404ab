/* Vectors of float64, for sums. In memory the numbers are float32. */
#pragma once

#include "runtime/kernels/isa/vec.h"

enum { DOUBLE_LANES = VEC_LANES / 2 };

typedef double vd __attribute__((vector_size(sizeof(vf))));
typedef float vf_half __attribute__((vector_size(sizeof(vf) / 2)));

VEC_INLINE vd vd_load(const float *p)
{
#if defined(ISA_avx512)
    return _mm512_cvtps_pd(_mm256_loadu_ps(p));
#elif defined(ISA_avx2)
    return _mm256_cvtps_pd(_mm_loadu_ps(p));
#else
    vf_half floats;
    memcpy(&floats, p, sizeof floats);
    return __builtin_convertvector(floats, vd);
#endif
}

/* The lanes past the first n are 0. */
VEC_INLINE vd vd_load_n(const float *p, size_t n)
{
    float floats[VEC_LANES];
    vf_store(floats, vf_load_n(p, n));
    return vd_load(floats);
}

VEC_INLINE void vd_store_n(float *p, vd v, size_t n)
{
    vf_half floats = __builtin_convertvector(v, vf_half);
    if (n == DOUBLE_LANES)
        memcpy(p, &floats, sizeof floats);
    else
        memcpy(p, &floats, n * sizeof(float));
}

VEC_INLINE double vd_sum(vd v)
{
    double sum = v[0];
    UNROLL
    for (size_t lane = 1; lane < DOUBLE_LANES; lane++)
        sum += v[lane];
    return sum;
}
