/* The micro-kernel of every matrix product, and the packing that feeds it. */
#include "runtime/kernels/product/gemm.h"

#include "runtime/kernels/isa/epilogue.h"
#include "runtime/kernels/isa/floats.h"
#include "runtime/kernels/isa/tile.h"
#include "runtime/kernels/rows/move.h"

/* Values of k in one turn of the inner loop. */
#if defined(ISA_portable)
#define UNROLLED_K 1
#else
#define UNROLLED_K 4
#endif

VEC_INLINE void add_products(vf sum[GEMM_ROWS][VECTORS], const float *const a[GEMM_ROWS], size_t k,
                             const char *b, size_t rows, size_t vectors, Format format)
{
    vf weights[VECTORS];
    UNROLL
    for (size_t v = 0; v < vectors; v++)
        weights[v] = load_floats(format, b, v * VEC_LANES);
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        vf x = vf_set(a[r][k]);
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            sum[r][v] = add_product(sum[r][v], x, weights[v]);
    }
}

VEC_INLINE void tile_of(const GemmTile *t, size_t rows, size_t vectors, Format format,
                        bool is_turned)
{
    size_t last = t->out.columns - (vectors - 1) * VEC_LANES;
    vf sum[GEMM_ROWS][VECTORS];
    EACH_SUM(r, v)
    sum[r][v] = vf_zero();
    if (t->accumulate) {
        EACH_SUM(r, v)
        sum[r][v] = load_columns(t->out.data + r * t->out.stride, v, vectors, last);
    }

    prefetch_ends(t, rows, vectors);

    const char *b = t->b;
    uintptr_t prefetch = t->prefetch;
    const size_t depth = t->depth, b_stride = t->b_stride * (format == FORMAT_FLOAT32 ? 4 : 2),
                 span = t->prefetch_pitch * UNROLLED_K, apart = t->prefetch_apart;
    for (size_t tap = 0; tap < t->taps; tap++) {
        const float *a[GEMM_ROWS];
        UNROLL
        for (size_t r = 0; r < rows; r++)
            a[r] = t->a[tap * GEMM_ROWS + r] + t->a_offset;
        size_t k = 0;
        for (; k + UNROLLED_K <= depth; k += UNROLLED_K, prefetch += span) {
            prefetch_span(prefetch, span);
            if (is_turned)
                prefetch += (k + UNROLLED_K) % PANEL ? 0 : apart - span * (PANEL / UNROLLED_K);
            else if (apart)
                prefetch_span(prefetch + apart, span);
            UNROLL
            for (size_t i = 0; i < UNROLLED_K; i++, b += b_stride)
                add_products(sum, a, k + i, b, rows, vectors, format);
        }
        for (; k < depth; k++, b += b_stride, prefetch += span / UNROLLED_K) {
            prefetch_span(prefetch, span / UNROLLED_K);
            add_products(sum, a, k, b, rows, vectors, format);
        }
    }

    store_sums(t, sum, rows, vectors);
}

#define FLOAT32_TILE_OF(t, rows, vectors) tile_of(t, rows, vectors, FORMAT_FLOAT32, false)
DEFINE_TILE(tile, FLOAT32_TILE_OF)

#define TURNED_TILE_OF(t, rows, vectors) tile_of(t, rows, vectors, FORMAT_FLOAT32, true)
DEFINE_TILE(turned_tile, TURNED_TILE_OF)

/* One tap. It is a loop apart from tile_of, as GCC spills the sums of one that does both jobs. */
VEC_INLINE void folding_tile_of(const GemmTile *t, size_t rows, size_t vectors)
{
    size_t last = t->out.columns - (vectors - 1) * VEC_LANES;
    volatile vf total[GEMM_ROWS][VECTORS]; /* kept out of the registers, which the sums need */
    EACH_SUM(r, v)
    total[r][v] =
        t->accumulate ? load_columns(t->out.data + r * t->out.stride, v, vectors, last) : vf_zero();
    prefetch_ends(t, rows, vectors);

    const float *a[GEMM_ROWS];
    EACH(r, rows) a[r] = t->a[r] + t->a_offset;
    const char *b = t->b;
    uintptr_t prefetch = t->prefetch;
    const size_t depth = t->depth, b_stride = t->b_stride * sizeof(float),
                 span = t->prefetch_pitch * UNROLLED_K;
    const size_t skip = t->product->b.is_turned ? t->prefetch_apart - t->prefetch_pitch * PANEL : 0;
    for (size_t k = 0; k < depth;) {
        vf sum[GEMM_ROWS][VECTORS];
        EACH_SUM(r, v)
        sum[r][v] = vf_zero();
        const size_t end = size_min(k + FOLD_DEPTH, depth);
        for (; k + UNROLLED_K <= end; k += UNROLLED_K) {
            prefetch_span(prefetch, span);
            prefetch += span + ((k + UNROLLED_K) % PANEL ? 0 : skip);
            UNROLL
            for (size_t i = 0; i < UNROLLED_K; i++, b += b_stride)
                add_products(sum, a, k + i, b, rows, vectors, FORMAT_FLOAT32);
        }
        for (; k < end; k++, b += b_stride)
            add_products(sum, a, k, b, rows, vectors, FORMAT_FLOAT32);
        EACH_SUM(r, v)
        total[r][v] += sum[r][v];
    }
    vf result[GEMM_ROWS][VECTORS];
    EACH_SUM(r, v)
    result[r][v] = total[r][v];
    store_sums(t, result, rows, vectors);
}

DEFINE_TILE(folding_tile, folding_tile_of)

#define FLOAT16_TILE_OF(t, rows, vectors) tile_of(t, rows, vectors, FORMAT_FLOAT16, false)
#define BFLOAT16_TILE_OF(t, rows, vectors) tile_of(t, rows, vectors, FORMAT_BFLOAT16, false)
EACH_HEIGHT(DEFINE_SHAPE, VECTORS, float16, FLOAT16_TILE_OF)
EACH_HEIGHT(DEFINE_SHAPE, VECTORS, bfloat16, BFLOAT16_TILE_OF)

static void half_tile(const GemmTile *t)
{
    static void (*const heights[][GEMM_ROWS])(const GemmTile *) = {
        [FORMAT_FLOAT16] = {EACH_HEIGHT(NAME_SHAPE, VECTORS, float16)},
        [FORMAT_BFLOAT16] = {EACH_HEIGHT(NAME_SHAPE, VECTORS, bfloat16)}};
    heights[t->product->b.format][t->out.rows - 1](t);
}

VEC_INLINE void wide_tile_of(const GemmTile *t, size_t rows, size_t panels, Format format)
{
    const size_t depth = t->depth;
    vf sum[GEMM_ROWS][VECTORS];
    const float *a[GEMM_ROWS];
    const char *b = t->b;
    EACH(r, rows) a[r] = t->a[r];
    load_wide_sums(t, sum, rows, panels);
    for (size_t k = 0; k < depth; k++, b += PANEL * (format == FORMAT_FLOAT32 ? 4 : 2)) {
        vf x[GEMM_ROWS];
        EACH(r, rows) x[r] = vf_set(a[r][k]);
        EACH(p, panels) EACH(v, (size_t)VECTORS)
        {
            vf weights = load_floats(format, b, p * depth * PANEL + v * VEC_LANES);
            EACH(r, rows) sum[p * rows + r][v] = add_product(sum[p * rows + r][v], x[r], weights);
        }
    }
    store_wide_sums(t, sum, rows, panels);
}

#define WIDE_TILE_IF(height, panels)                                 \
    if (t->out.rows == (height) && t->out.columns == (panels)*PANEL) \
    wide_tile_of(t, height, panels, format)

VEC_INLINE void wide_tile_in(const GemmTile *t, Format format)
{
    WIDE_TILE_IF(1, 2);
    WIDE_TILE_IF(1, 3);
    WIDE_TILE_IF(1, 4);
    WIDE_TILE_IF(1, 5);
    WIDE_TILE_IF(1, 6);
    WIDE_TILE_IF(2, 2);
    WIDE_TILE_IF(2, 3);
    WIDE_TILE_IF(3, 2);
}

static void wide_tile(const GemmTile *t)
{
    if (t->product->b.format == FORMAT_FLOAT32)
        wide_tile_in(t, FORMAT_FLOAT32);
    else if (t->product->b.format == FORMAT_FLOAT16)
        wide_tile_in(t, FORMAT_FLOAT16);
    else
        wide_tile_in(t, FORMAT_BFLOAT16);
}

static void finish(const Epilogue *epilogue, const Block *block)
{
    const Epilogue e = *epilogue;
    const Block b = *block;
    for (size_t r = 0; r < b.rows; r++) {
        for (size_t j = 0; j < b.columns; j += VEC_LANES) {
            size_t n = size_min(VEC_LANES, b.columns - j);
            float *p = b.data + r * b.stride + j;
            vf_store_n(p, epilogue_vector(&e, vf_load_n(p, n), b.row + r, b.column + j, n), n);
        }
    }
}

static void pack_panel(float *panel, const float *b, size_t k_stride, size_t n_stride, size_t k,
                       size_t columns)
{
    size_t width = round_up(columns, VEC_LANES);
    if (n_stride == 1) {
        for (size_t i = 0; i < k; i++)
            for (size_t j = 0; j < columns; j += VEC_LANES)
                vf_store(panel + i * width + j,
                         vf_load_n(b + i * k_stride + j, size_min(VEC_LANES, columns - j)));
    } else if (k_stride == 1) {
        for (size_t i = 0; i < k && columns < width; i++)
            vf_store(panel + (i + 1) * width - VEC_LANES, vf_zero());
        move_kernels()->transpose(panel, width, b, n_stride, columns, k);
    } else {
        for (size_t i = 0; i < k; i++)
            for (size_t j = 0; j < width; j++)
                panel[i * width + j] = j < columns ? b[i * k_stride + j * n_stride] : 0;
    }
}

static void turn_square(float *to, const float *from)
{
    for (size_t i = 0; i < PANEL; i += VEC_LANES)
        EACH(v, (size_t)VECTORS)
    vf_transpose_square(to + v * VEC_LANES * PANEL + i, PANEL, from + i * PANEL + v * VEC_LANES,
                        PANEL);
}

static double burn(size_t rounds)
{
    enum { SUMS = GEMM_ROWS * VECTORS };
    volatile float opaque = 0.5F;
    vf sum[SUMS], factor = vf_set(opaque);
    UNROLL
    for (size_t i = 0; i < SUMS; i++)
        sum[i] = vf_set(opaque);
    for (size_t round = 0; round < rounds; round++) {
        UNROLL
        for (size_t i = 0; i < SUMS; i++)
            sum[i] = vf_fma(sum[i], factor, factor);
    }
    UNROLL
    for (size_t i = 0; i < SUMS; i++)
        factor += sum[i];
    opaque = vf_sum(factor);
    return 2.0 * VEC_LANES * SUMS * (double)rounds;
}

const GemmKernels ISA_NAME(gemm_kernels) = {VEC_LANES,   PANEL,        tile,      half_tile,
                                            turned_tile, folding_tile, wide_tile, finish,
                                            pack_panel,  turn_square,  burn};
