/* The micro-kernel of every matrix product, and the packing that feeds it. */
#include "runtime/kernels/product/gemm.h"

#include "runtime/kernels/isa/epilogue.h"
#include "runtime/kernels/isa/tile.h"
#include "runtime/kernels/rows/move.h"

/* Values of k in one turn of the inner loop. */
#if defined(ISA_portable)
#define UNROLLED_K 1
#else
#define UNROLLED_K 4
#endif

VEC_INLINE void add_products(vf sum[GEMM_ROWS][VECTORS], const float *const a[GEMM_ROWS], size_t k,
                             const float *b, size_t rows, size_t vectors)
{
    vf weights[VECTORS];
    UNROLL
    for (size_t v = 0; v < vectors; v++)
        weights[v] = vf_load(b + v * VEC_LANES);
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        vf x = vf_set(a[r][k]);
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            sum[r][v] = add_product(sum[r][v], x, weights[v]);
    }
}

VEC_INLINE void tile_of(const GemmTile *t, size_t rows, size_t vectors)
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

    const float *b = t->b;
    uintptr_t prefetch = t->prefetch;
    const size_t depth = t->depth, b_stride = t->b_stride, span = t->prefetch_pitch * UNROLLED_K;
    for (size_t tap = 0; tap < t->taps; tap++) {
        const float *a[GEMM_ROWS];
        UNROLL
        for (size_t r = 0; r < rows; r++)
            a[r] = t->a[tap * GEMM_ROWS + r];
        size_t k = 0;
        for (; k + UNROLLED_K <= depth; k += UNROLLED_K, prefetch += span) {
            prefetch_span(prefetch, span);
            UNROLL
            for (size_t i = 0; i < UNROLLED_K; i++, b += b_stride)
                add_products(sum, a, k + i, b, rows, vectors);
        }
        for (; k < depth; k++, b += b_stride, prefetch += span / UNROLLED_K) {
            prefetch_span(prefetch, span / UNROLLED_K);
            add_products(sum, a, k, b, rows, vectors);
        }
    }

    store_sums(t, sum, rows, vectors);
}

DEFINE_TILE(tile, tile_of)

VEC_INLINE void wide_row_of(const GemmTile *t, size_t rows)
{
    const size_t vectors = VECTORS, depth = t->depth; /* each row of sums is for one panel */
    vf sum[GEMM_ROWS][VECTORS];
    EACH_SUM(r, v)
    sum[r][v] = t->accumulate ? vf_load(t->out.data + r * PANEL + v * VEC_LANES) : vf_zero();
    const float *a = t->a[0], *b = t->b;
    for (size_t k = 0; k < depth; k++, b += PANEL) {
        vf x = vf_set(a[k]);
        UNROLL
        for (size_t r = 0; r < rows; r++)
            UNROLL
        for (size_t v = 0; v < vectors; v++)
            sum[r][v] = add_product(sum[r][v], x, vf_load(b + r * depth * PANEL + v * VEC_LANES));
    }
    GemmTile part = *t;
    UNROLL
    for (size_t r = 0; r < rows; r++, part.out.column += PANEL) {
        if (part.epilogue)
            finish_sums(&part, sum + r, 1, vectors, VEC_LANES);
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            vf_store(part.out.data + r * PANEL + v * VEC_LANES, sum[r][v]);
    }
}

static void wide_row(const GemmTile *t)
{
    UNROLL
    for (size_t panels = 2; panels <= GEMM_ROWS; panels++)
        if (t->out.columns == panels * PANEL)
            wide_row_of(t, panels);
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

const GemmKernels ISA_NAME(gemm_kernels) = {VEC_LANES, PANEL,      tile, wide_row,
                                            finish,    pack_panel, burn};
