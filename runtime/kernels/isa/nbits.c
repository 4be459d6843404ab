/* A shift and a mask take one part of a cell: every second or fourth code, each in a byte of its
 * own. A row of A has its integers in that order, so that a word of it meets each part. */
#include "runtime/kernels/product/nbits.h"

#include "runtime/kernels/isa/codes.h"
#include "runtime/kernels/isa/tile.h"

enum { RUN = 32 }; /* numbers, whose products with 4-bit codes two int16s can sum */

/* Without dot products, two products of bytes could saturate. So 8-bit codes are widened. */
VEC_INLINE bool widens(unsigned bits, bool dot)
{
    return bits == 8 && !dot;
}

/* Arm's dot products take signed bytes alone. */
VEC_INLINE bool flips_sign(unsigned bits, bool dot)
{
#if defined(ISA_neon)
    return bits == 8 && dot;
#else
    (void)bits, (void)dot;
    return false;
#endif
}

VEC_INLINE vu part_of(vu cells, size_t part, unsigned bits, bool dot)
{
    if (widens(bits, dot))
        return part ? (vu)((vus)cells >> 8) : cells & 0x00FF00FF;
    if (flips_sign(bits, dot))
        return cells ^ 0x80808080;
    return cells >> part * bits & ((1U << bits) - 1) * 0x01010101;
}

/* Multiplies small codes by signed bytes, and adds each two neighbours in an int16. */
VEC_INLINE vus multiply_bytes(vu codes, vu x)
{
#if defined(ISA_avx512)
    return (vus)_mm512_maddubs_epi16((__m512i)codes, (__m512i)x);
#elif defined(ISA_avx2)
    return (vus)_mm256_maddubs_epi16((__m256i)codes, (__m256i)x);
#else
    return ((vus)codes & 255) * (vus)((vs)((vus)x << 8) >> 8) +
           ((vus)codes >> 8) * (vus)((vs)x >> 8);
#endif
}

VEC_INLINE vu add_part(vu sum, vu codes, vu x, unsigned bits, bool dot)
{
    if (dot)
        DOT_FOURS(sum, codes, x);
    else if (widens(bits, dot))
        sum += multiply_pairs(codes, x);
    else
        sum = (vu)((vus)sum + multiply_bytes(codes, x));
    SETTLE(sum); /* regrouping would take registers that there are not */
    return sum;
}

/* Where a tile has got to. */
typedef struct Place {
    const char *a[NBITS_ROWS], *cells;
    size_t at; /* in each row of A, in bytes */
    size_t width;
    uintptr_t prefetch;
    size_t prefetch_pitch;
} Place;

VEC_INLINE void add_sixteen(vu sum[][VECTORS], Place *p, size_t rows, size_t vectors, unsigned bits,
                            bool dot)
{
    const size_t parts = widens(bits, dot) ? 2 : 8 / bits, cells = bits / 2;
    EACH(cell, cells)
    {
        prefetch_span(p->prefetch, vectors * sizeof(vu));
        p->prefetch += p->prefetch_pitch;
        EACH(part, parts)
        {
            vu codes[VECTORS];
            EACH(v, vectors)
            codes[v] = part_of(vu_load(p->cells + v * sizeof(vu)), part, bits, dot);
            EACH(r, rows)
            {
                vu x = vu_repeat(p->a[r] + p->at);
                EACH(v, vectors) sum[r][v] = add_part(sum[r][v], codes[v], x, bits, dot);
            }
            p->at += 4;
        }
        p->cells += 4 * p->width;
    }
}

/* Exactly, as 32-bit integers. */
VEC_INLINE void sum_block(vu sum[][VECTORS], Place *p, size_t length, size_t rows, size_t vectors,
                          unsigned bits, bool dot)
{
    volatile vu earlier[NBITS_ROWS][VECTORS]; /* kept out of the registers, which the sums need */
    for (size_t done = RUN;; done += RUN) {
        EACH_SUM(r, v) sum[r][v] = (vu){0};
        add_sixteen(sum, p, rows, vectors, bits, dot);
        if (__builtin_expect(length > 16, 1))
            add_sixteen(sum, p, rows, vectors, bits, dot);
        if (!dot && !widens(bits, dot)) {
            EACH_SUM(r, v) sum[r][v] = multiply_pairs(sum[r][v], (vu){0} + 0x00010001);
        }
        if (done > RUN) {
            EACH_SUM(r, v) sum[r][v] += earlier[r][v];
        }
        if (done >= length)
            return;
        EACH_SUM(r, v) earlier[r][v] = sum[r][v];
    }
}

/* A whole panel, or else the one vector of it that starts at its column j. */
VEC_INLINE void tile_of(const GemmTile *t, size_t j, size_t rows, size_t vectors, unsigned bits,
                        bool dot)
{
    const Gemm *g = t->product;
    const Scaling *s = g->b.scaling;
    const Panel panel = panel_at(&g->b, g->k, t->out.column - j - g->epilogue_column);
    const size_t length = s->block, blocks = divide_up(g->k, length);
    Place p = {.cells = panel.cells + 4 * j,
               .at = blocks * sizeof(BlockHead),
               .width = vectors == VECTORS ? PANEL : t->b_stride,
               .prefetch = t->prefetch,
               .prefetch_pitch = t->prefetch_pitch};
    EACH(r, rows) p.a[r] = (const char *)t->a[r];
    prefetch_ends(t, rows, vectors);
    vf total[NBITS_ROWS][VECTORS];
    EACH_SUM(r, v) total[r][v] = vf_zero();
    for (size_t block = 0; block < blocks; block++) {
        vu sum[NBITS_ROWS][VECTORS];
        prefetch_scales(s, panel, p.width, blocks + block);
        sum_block(sum, &p, length, rows, vectors, bits, dot);
        __asm__("" : "+m"(total)); /* the sums need the registers */
        Decoding d[VECTORS];
        EACH(v, vectors) d[v] = decoding_of(s, panel, p.width, block, j + v * VEC_LANES);
        EACH(r, rows) EACH(v, vectors)
        {
            const BlockHead *head = (const BlockHead *)p.a[r] + block;
            vf bare = vf_of(sum[r][v]);
            if (flips_sign(bits, dot))
                bare += 128 * head->sum;
            vf centred = vf_fma(-d[v].zero_point, vf_set(head->sum), bare);
            total[r][v] = vf_fma(centred, d[v].scale * head->scale, total[r][v]);
        }
    }
    store_sums(t, total, rows, vectors);
}

typedef void Shape(const GemmTile *t, size_t j);

static void run_shapes(const GemmTile *t, Shape *whole, Shape *one_vector)
{
    if (t->b_stride == PANEL) {
        whole(t, 0);
        return;
    }
    for (size_t j = 0; j < t->out.columns; j += VEC_LANES) {
        GemmTile part = *t;
        part.out.data += j;
        part.out.column += j;
        part.out.columns = size_min(t->out.columns - j, VEC_LANES);
        one_vector(&part, j);
    }
}

#define DEFINE_ROWS(rows, name, bits, dot)                        \
    static void name##_whole_##rows(const GemmTile *t, size_t j)  \
    {                                                             \
        (void)j;                                                  \
        tile_of(t, 0, rows, VECTORS, bits, dot);                  \
    }                                                             \
    static void name##_vector_##rows(const GemmTile *t, size_t j) \
    {                                                             \
        tile_of(t, j, rows, 1, bits, dot);                        \
    }
#define NAME_ROWS(rows, name) {name##_whole_##rows, name##_vector_##rows},
#define EACH_ROWS(X, ...) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__)
#define DEFINE_TILES(name, bits, dot)                                          \
    EACH_ROWS(DEFINE_ROWS, name, bits, dot)                                    \
    static void name(const GemmTile *t)                                        \
    {                                                                          \
        static Shape *const shapes[][2] = {EACH_ROWS(NAME_ROWS, name)};        \
        run_shapes(t, shapes[t->out.rows - 1][0], shapes[t->out.rows - 1][1]); \
    }

DEFINE_TILES(plain_8, 8, false)
DEFINE_TILES(plain_4, 4, false)
DEFINE_TILES(plain_2, 2, false)
#if defined(ISA_portable)
#define TILES(bits) plain_##bits, plain_##bits
#else
DEFINE_TILES(dot_8, 8, true)
DEFINE_TILES(dot_4, 4, true)
DEFINE_TILES(dot_2, 2, true)
#define TILES(bits) plain_##bits, dot_##bits
#endif

/* --- Rounding A --- */

/* A NaN reaches the sum by itself, and an infinity does since its factor is 0. */
VEC_INLINE BlockHead round_block(uint8_t *to, const float *x, size_t count)
{
    const float least = 0x1p-119F; /* below it, the scale would be denormal */
    vf sizes = vf_zero(), sum = vf_zero();
    for (size_t at = 0; at < count; at += VEC_LANES)
        sizes = vf_max(vf_abs(vf_load(x + at)), sizes);
    float largest = vf_largest(sizes), factor = largest >= least ? 127 / largest : 0;
    for (size_t at = 0; at < count; at += VEC_LANES) {
        vf shifted = vf_rounded_product(vf_load(x + at), vf_set(factor)) + ROUNDER;
        store_bytes(to + at, (vu)shifted, VEC_LANES);
        sum += shifted - ROUNDER;
    }
    return (BlockHead){largest / 127, vf_sum(sum)};
}

typedef int8_t Sixteen __attribute__((vector_size(16)));
typedef int16_t SixteenWide __attribute__((vector_size(32)));

#ifdef __clang__
#define REORDER(v, ...) __builtin_shufflevector(v, v, __VA_ARGS__)
#else
#define REORDER(v, ...) __builtin_shuffle(v, (Sixteen){__VA_ARGS__})
#endif

/* In place, and so backwards, as widening makes them longer. */
VEC_INLINE void order_by_parts(uint8_t *bytes, size_t count, unsigned bits)
{
    for (size_t at = count; at > 0;) {
        Sixteen v;
        memcpy(&v, bytes + (at -= sizeof v), sizeof v);
        v = bits == 8   ? REORDER(v, 0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15)
            : bits == 4 ? REORDER(v, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15)
                        : REORDER(v, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
        SixteenWide wide = __builtin_convertvector(v, SixteenWide);
        if (bits == 8)
            memcpy(bytes + 2 * at, &wide, sizeof wide);
        else
            memcpy(bytes + at, &v, sizeof v);
    }
}

static void round_row(BlockHead *to, const float *x, size_t k, size_t block, unsigned bits,
                      bool dot)
{
    size_t blocks = divide_up(k, block), at = 0;
    uint8_t *bytes = (uint8_t *)(to + blocks);
    for (; at + block <= k; at += block)
        *to++ = round_block(bytes + at, x + at, block);
    if (at < k) {
        float padded[NBITS_MAX_BLOCK] = {0};
        *to = round_block(bytes + at, memcpy(padded, x + at, (k - at) * sizeof *x), block);
    }
    if (bits < 8 || widens(bits, dot))
        order_by_parts(bytes, blocks * block, bits);
}

const NBitsKernels ISA_NAME(nbits_kernels) = {{{TILES(8)}, {TILES(4)}, {TILES(2)}}, round_row};
