#include "runtime/kernels/product/rounded.h"

#include "runtime/kernels/isa/integers.h"
#include "runtime/kernels/isa/tile.h"

#if defined(ISA_avx512) || defined(ISA_avx2)
#define UNROLLED_CELLS 4
#else
#define UNROLLED_CELLS 1
#endif

/* One row's pair times a row of cells. */
VEC_INLINE void add_pairs(vu sum[VECTORS], vu x, const vu *weights, size_t vectors, bool dot)
{
#if defined(ISA_avx2)
    /* Left to itself, the compiler waits for each product, as it sees no register for a second. */
    if (!dot && vectors == 2) {
        vu product;
        __asm__("vpmaddwd %4, %2, %3\n\tvpmaddwd %5, %2, %2\n\t"
                "vpaddd %3, %0, %0\n\tvpaddd %2, %1, %1"
                : "+x"(sum[0]), "+x"(sum[1]), "+&x"(x), "=&x"(product)
                : "x"(weights[0]), "x"(weights[1]));
        return;
    }
#endif
    EACH(v, vectors)
    {
        vu total = sum[v];
#if defined(ISA_neon)
        int16x4_t pair = vget_low_s16((int16x8_t)x);
        total = (vu)vmlal_lane_s16((int32x4_t)total, vmovn_s32((int32x4_t)weights[v]), pair, 0);
        total =
            (vu)vmlal_lane_s16((int32x4_t)total, vshrn_n_s32((int32x4_t)weights[v], 16), pair, 1);
#elif defined(DOT_PAIRS)
        if (dot)
            DOT_PAIRS(total, x, weights[v]);
        else
            total += multiply_pairs(x, weights[v]);
#else
        total += multiply_pairs(x, weights[v]);
#endif
        SETTLE(total);
        sum[v] = total;
    }
    (void)dot;
}

VEC_INLINE void add_cells(vu sum[][VECTORS], const float *const a[], const float *b, size_t at,
                          size_t rows, size_t vectors, bool dot)
{
    vu weights[VECTORS];
    EACH(v, vectors) weights[v] = vu_load(b + v * VEC_LANES);
    EACH(r, rows) add_pairs(sum[r], vu_repeat(a[r] + at), weights, vectors, dot);
}

VEC_INLINE void tile_of(const GemmTile *t, size_t rows, size_t vectors, bool dot)
{
    const size_t width = vectors * VEC_LANES, span = t->prefetch_pitch * UNROLLED_CELLS;
    const float *a[GEMM_ROWS], *b = t->b;
    EACH(r, rows) a[r] = t->a[r];
    prefetch_ends(t, rows, vectors);
    uintptr_t prefetch = t->prefetch;
    vf total[GEMM_ROWS][VECTORS];
    volatile vf earlier[GEMM_ROWS][VECTORS]; /* kept out of the registers, which the sums need */
    for (size_t at = 0;;) {
        const size_t first = at, end = size_min(first + 1 + ROUNDED_BLOCK / 2, t->depth);
        const float *scales = b;
        vu sum[GEMM_ROWS][VECTORS];
        EACH_SUM(r, v) sum[r][v] = (vu){0};
        for (at++, b += width; at + UNROLLED_CELLS <= end; at += UNROLLED_CELLS, prefetch += span) {
            prefetch_span(prefetch, span);
            UNROLL
            for (size_t i = 0; i < UNROLLED_CELLS; i++, b += width)
                add_cells(sum, a, b, at + i, rows, vectors, dot);
        }
        for (; at < end; at++, b += width)
            add_cells(sum, a, b, at, rows, vectors, dot);
        EACH(r, rows)
        EACH(v, vectors)
        total[r][v] = vf_rounded_product(vf_of(sum[r][v]) * vf_load(scales + v * VEC_LANES),
                                         vf_set(a[r][first]));
        if (first > 0) {
            EACH_SUM(r, v) total[r][v] += earlier[r][v];
        }
        if (at == t->depth)
            break;
        EACH_SUM(r, v) earlier[r][v] = total[r][v];
    }
    store_sums(t, total, rows, vectors);
}

#define PLAIN_TILE_OF(t, rows, vectors) tile_of(t, rows, vectors, false)
DEFINE_TILE(plain_tile, PLAIN_TILE_OF)
#if defined(DOT_PAIRS)
#define DOT_TILE_OF(t, rows, vectors) tile_of(t, rows, vectors, true)
DEFINE_TILE(dot_tile, DOT_TILE_OF)
#endif

/* The nearest int16s of two vectors, which are within their range. */
VEC_INLINE void store_rounded(char *to, vf first, vf second)
{
#if defined(ISA_avx2)
    __m256i mixed = _mm256_packs_epi32(_mm256_cvtps_epi32(first), _mm256_cvtps_epi32(second));
    vu_store(to, (vu)_mm256_permute4x64_epi64(mixed, 0xD8));
#else
    lane_halves both[2] = {__builtin_convertvector((vu)(first + ROUNDER), lane_halves),
                           __builtin_convertvector((vu)(second + ROUNDER), lane_halves)};
    memcpy(to, &both[0], sizeof(lane_halves));
    memcpy(to + sizeof(lane_halves), &both[1], sizeof(lane_halves));
#endif
}

VEC_INLINE vf load_within(const float *x, size_t at, size_t count)
{
    return at < count ? vf_load_n(x + at, size_min(count - at, VEC_LANES)) : vf_zero();
}

VEC_INLINE float sum_of_squares(const float *x, size_t count)
{
    enum { CHAINS = 4, RUN = CHAINS * VEC_LANES };
    vf sums[CHAINS] = {0};
    size_t at = 0;
    for (; at + RUN <= count; at += RUN)
        EACH(c, (size_t)CHAINS)
        {
            vf v = vf_load(x + at + c * VEC_LANES);
            sums[c] = vf_fma(v, v, sums[c]);
        }
    for (; at < count; at += VEC_LANES) {
        vf v = load_within(x, at, count);
        sums[0] = vf_fma(v, v, sums[0]);
    }
    return vf_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static bool is_all_zeros(const float *x, size_t count)
{
    vf sizes = vf_zero();
    for (size_t at = 0; at < count; at += VEC_LANES)
        sizes += vf_abs(load_within(x, at, count));
    return vf_sum(sizes) == 0;
}

static bool round_row(void *cells, const float *x, size_t k)
{
    /* Within these, squares that underflow are too small to count, and no scale is denormal. */
    const float least = 0x1p-80F, most = 0x1p80F;
    enum { BOTH = 2 * VEC_LANES };
    char *to = cells;
    for (size_t count; k > 0; k -= count, x += count, to += count * sizeof(int16_t)) {
        count = size_min(k, ROUNDED_BLOCK);
        float squares = sum_of_squares(x, count);
        bool is_scaled = squares >= least && squares <= most;
        if (!is_scaled && !is_all_zeros(x, count))
            return false;
        float scale = sqrtf(squares) * (1.0F / ROUNDED_A_NORM), factor = is_scaled ? 1 / scale : 0;
        memcpy(to, &scale, sizeof scale);
        to += sizeof scale;
        size_t at = 0;
        for (; at + BOTH <= count; at += BOTH)
            store_rounded(to + at * sizeof(int16_t), vf_load(x + at) * factor,
                          vf_load(x + at + VEC_LANES) * factor);
        if (at < count)
            store_rounded(to + at * sizeof(int16_t), load_within(x, at, count) * factor,
                          load_within(x, at + VEC_LANES, count) * factor);
    }
    return true;
}

#if defined(DOT_PAIRS)
const RoundedKernels ISA_NAME(rounded_kernels) = {SIZE_MAX, plain_tile, dot_tile, round_row};
#else
/* These instructions multiply no more int16s than floats, so only the bytes are saved. */
const RoundedKernels ISA_NAME(rounded_kernels) = {GEMM_ROWS, plain_tile, plain_tile, round_row};
#endif
