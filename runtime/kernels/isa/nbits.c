#include "runtime/kernels/nbits.h"

#include "runtime/kernels/isa/vec.h"

#define VECTORS (VEC_REGISTERS / 8)

VEC_INLINE vu load_words(const uint32_t *p)
{
    return (vu)vf_load((const float *)p);
}

VEC_INLINE vf code_in(vu words, unsigned index, unsigned bits)
{
    vu shifted = words >> index * bits;
#if defined(ISA_avx512)
    /* A permutation looks at the low four bits alone, so it masks and converts at once. */
    if (bits == 4)
        return _mm512_permutexvar_ps((__m512i)shifted,
                                     (vf){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15});
#endif
    return __builtin_convertvector((vi)(shifted & ((1U << bits) - 1)), vf);
}

VEC_INLINE vf zero_points_at(const NBitsPanel *p, size_t at, unsigned bits)
{
    return p->zero_points ? vf_load(p->zero_points + at) : vf_set((float)(1U << (bits - 1)));
}

VEC_INLINE void expand_as(NBitsPanel p, size_t first, size_t rows, float *to, unsigned bits)
{
    const unsigned per_word = 32 / bits, block_bits = (unsigned)__builtin_ctzll(p.block);
    for (size_t row = first; row < first + rows; row += per_word, to += per_word * p.width)
        for (size_t j = 0; j < p.width; j += VEC_LANES) {
            size_t at = (row >> block_bits) * p.width + j;
            vf scale = vf_load(p.scales + at), zero = zero_points_at(&p, at, bits);
            vu words = load_words(p.words + row / per_word * p.width + j);
            UNROLL
            for (unsigned i = 0; i < per_word; i++)
                vf_store(to + i * p.width + j, (code_in(words, i, bits) - zero) * scale);
        }
}

#define WITH_BITS(p, function, ...)                    \
    ((p)->bits == 4   ? function(*(p), __VA_ARGS__, 4) \
     : (p)->bits == 8 ? function(*(p), __VA_ARGS__, 8) \
                      : function(*(p), __VA_ARGS__, 2))

static void expand(const NBitsPanel *panel, size_t first, size_t rows, float *to)
{
    WITH_BITS(panel, expand_as, first, rows, to);
}

/* `vectors` vectors of columns from j. Even and odd rows have their own sums, to hide latency. */
VEC_INLINE void multiply_columns(NBitsPanel p, const float *a, const float *a_sums, size_t blocks,
                                 float *y, size_t j, size_t columns, size_t vectors, unsigned bits)
{
    const unsigned per_word = 32 / bits;
    const uint32_t *words = p.words + j;
    vf total[VECTORS] = {0};
    for (size_t block = 0; block < blocks; block++) {
        vf sum[2][VECTORS] = {0};
        for (size_t row = 0; row < p.block; row += per_word, a += per_word, words += p.width) {
            UNROLL
            for (size_t v = 0; v < vectors; v++) {
                vu codes = load_words(words + v * VEC_LANES);
                UNROLL
                for (unsigned i = 0; i < per_word; i++)
                    sum[i % 2][v] = vf_fma(vf_set(a[i]), code_in(codes, i, bits), sum[i % 2][v]);
            }
        }
        UNROLL
        for (size_t v = 0; v < vectors; v++) {
            size_t at = block * p.width + j + v * VEC_LANES;
            vf centred =
                vf_fma(zero_points_at(&p, at, bits), vf_set(-a_sums[block]), sum[0][v] + sum[1][v]);
            total[v] = vf_fma(centred, vf_load(p.scales + at), total[v]);
        }
    }
    UNROLL
    for (size_t v = 0; v < vectors; v++)
        vf_store_n(y + j + v * VEC_LANES, total[v],
                   size_min(columns - j - v * VEC_LANES, VEC_LANES));
}

static void multiply_row(const NBitsPanel *panel, const float *a, const float *a_sums,
                         size_t blocks, float *y, size_t columns)
{
    if (panel->width == (size_t)VECTORS * VEC_LANES) {
        WITH_BITS(panel, multiply_columns, a, a_sums, blocks, y, 0, columns, VECTORS);
        return;
    }
    for (size_t j = 0; j < columns; j += VEC_LANES)
        WITH_BITS(panel, multiply_columns, a, a_sums, blocks, y, j, columns, 1);
}

const NBitsKernels ISA_NAME(nbits_kernels) = {expand, multiply_row};
