#include "runtime/kernels/product/nbits.h"

#include "runtime/kernels/isa/vec.h"

#define VECTORS (VEC_REGISTERS / 8)

/* Codes are read in the order in which they are stored, mostly from beyond the caches. */
VEC_INLINE vu load_words(const uint32_t *p)
{
    enum { AHEAD = 2048 };
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie outside any object
    __builtin_prefetch((const void *)((uintptr_t)p + AHEAD));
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

#define EACH_SUM(r, v)                \
    UNROLL                            \
    for (size_t r = 0; r < rows; r++) \
        UNROLL                        \
    for (size_t v = 0; v < vectors; v++)

/* `vectors` vectors of columns from j. A lone row has two sums for each, to hide latency. */
VEC_INLINE void multiply_columns(NBitsPanel p, NBitsRows m, size_t j, size_t rows, size_t vectors,
                                 unsigned bits)
{
    const unsigned per_word = 32 / bits, ways = rows == 1 ? 2 : 1;
    const size_t stride = m.blocks * (p.block + 1);
    const uint32_t *words = p.words + j;
    const float *a = m.a;
    vf total[NBITS_ROWS][VECTORS] = {0};
    for (size_t block = 0; block < m.blocks; block++) {
        vf sum[NBITS_ROWS][VECTORS] = {0};
        for (size_t row = 0; row < p.block; row += per_word, a += per_word, words += p.width) {
            vu codes[VECTORS];
            UNROLL
            for (size_t v = 0; v < vectors; v++)
                codes[v] = load_words(words + v * VEC_LANES);
            UNROLL
            for (unsigned i = 0; i < per_word; i++) {
                EACH_SUM(r, v)
                {
                    vf code = code_in(codes[v], i, bits);
                    sum[r + i % ways][v] =
                        vf_fma(vf_set(a[r * stride + i]), code, sum[r + i % ways][v]);
                }
            }
        }
        EACH_SUM(r, v)
        {
            size_t at = block * p.width + j + v * VEC_LANES;
            vf a_sum = vf_set(m.a[r * stride + m.blocks * p.block + block]);
            vf centred = vf_fma(-zero_points_at(&p, at, bits), a_sum,
                                ways == 2 ? sum[0][v] + sum[1][v] : sum[r][v]);
            total[r][v] = vf_fma(centred, vf_load(p.scales + at), total[r][v]);
        }
    }
    EACH_SUM(r, v)
    vf_store_n(m.y + r * m.y_stride + j + v * VEC_LANES, total[r][v],
               size_min(m.columns - j - v * VEC_LANES, VEC_LANES));
}

VEC_INLINE void multiply_rows(const NBitsPanel *panel, const NBitsRows *m, size_t rows)
{
    if (panel->width == (size_t)VECTORS * VEC_LANES) {
        WITH_BITS(panel, multiply_columns, *m, 0, rows, VECTORS);
        return;
    }
    for (size_t j = 0; j < m->columns; j += VEC_LANES)
        WITH_BITS(panel, multiply_columns, *m, j, rows, 1);
}

static void multiply(const NBitsPanel *panel, const NBitsRows *m)
{
    if (m->rows == 1)
        multiply_rows(panel, m, 1);
    else if (m->rows == 2)
        multiply_rows(panel, m, 2);
    else if (m->rows == 3)
        multiply_rows(panel, m, 3);
    else
        multiply_rows(panel, m, NBITS_ROWS);
}

const NBitsKernels ISA_NAME(nbits_kernels) = {expand, multiply};
