#include "runtime/kernels/product/narrow.h"

#include "runtime/kernels/isa/codes.h"
#include "runtime/kernels/isa/tile.h"

VEC_INLINE vf level_of(vu codes, const float *levels)
{
#if defined(ISA_avx512)
    return _mm512_permutexvar_ps((__m512i)codes, vf_load(levels));
#elif defined(ISA_avx2)
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(vf_load(levels), (__m256i)codes),
                            _mm256_permutevar8x32_ps(vf_load(levels + 8), (__m256i)codes),
                            (vf)(codes << 28));
#else
    vf found;
    EACH(lane, (size_t)VEC_LANES) found[lane] = levels[codes[lane] & 15];
    return found;
#endif
}

VEC_INLINE vf code_of(vu codes, unsigned bits)
{
#if defined(ISA_avx512)
    /* A permutation looks at the low four bits alone, so it masks and converts at once. */
    static const float counting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    if (bits == 4)
        return level_of(codes, counting);
#endif
    return vf_of(codes & ((1U << bits) - 1));
}

/* As formats[] has them, but known to the compiler. */
VEC_INLINE unsigned bits_of(Format format)
{
    return format == FORMAT_CODES_8 ? 8 : format == FORMAT_CODES_2 ? 2 : 4;
}

VEC_INLINE size_t rows_in_cell(Format format)
{
    return 32 / bits_of(format);
}

VEC_INLINE vf weight_of(Format format, vu cell, size_t i, Decoding d, const float *levels)
{
    vu codes = cell >> i * bits_of(format);
    return d.scale * (format == FORMAT_LEVELS ? level_of(codes, levels)
                                              : code_of(codes, bits_of(format)) - d.zero_point);
}

VEC_INLINE void expand_codes(Format format, const Panels *b, size_t k, size_t column, size_t width,
                             size_t first, size_t rows, float *to)
{
    const Scaling s = *b->scaling;
    const Panel panel = panel_at(b, k, column);
    const size_t each = rows_in_cell(format);
    for (size_t block = first / s.block, begin = first; begin < first + rows; block++) {
        size_t end = size_min((block + 1) * s.block, first + rows);
        for (size_t j = 0; j < width; j += VEC_LANES) {
            Decoding d = decoding_of(&s, panel, width, block, j);
            for (size_t row = begin; row < end; row += each) {
                vu cell = vu_load(panel.cells + 4 * (row / each * width + j));
                EACH(i, each)
                vf_store(to + (row - first + i) * width + j,
                         weight_of(format, cell, i, d, s.levels));
            }
        }
        begin = end;
    }
}

VEC_INLINE void expand_halves(Format format, const char *from, size_t count, float *to)
{
    for (size_t i = 0; i < count; i += VEC_LANES)
        vf_store(to + i, load_floats(format, from, i));
}

static void expand(const Panels *b, size_t k, size_t column, size_t width, size_t first,
                   size_t rows, float *to)
{
    if (b->format == FORMAT_FLOAT16)
        expand_halves(FORMAT_FLOAT16, panel_cells(b, k, column) + 2 * first * width, rows * width,
                      to);
    else if (b->format == FORMAT_BFLOAT16)
        expand_halves(FORMAT_BFLOAT16, panel_cells(b, k, column) + 2 * first * width, rows * width,
                      to);
    else if (b->format == FORMAT_CODES_8)
        expand_codes(FORMAT_CODES_8, b, k, column, width, first, rows, to);
    else if (b->format == FORMAT_CODES_4)
        expand_codes(FORMAT_CODES_4, b, k, column, width, first, rows, to);
    else if (b->format == FORMAT_CODES_2)
        expand_codes(FORMAT_CODES_2, b, k, column, width, first, rows, to);
    else
        expand_codes(FORMAT_LEVELS, b, k, column, width, first, rows, to);
}

/* The weights and the order are those of float32's tile on an expanded panel, and so the bits. */
VEC_INLINE void tile_of(const GemmTile *t, size_t rows, Format format)
{
    const Gemm *g = t->product;
    const Scaling s = *g->b.scaling;
    const Panel panel = panel_at(&g->b, g->k, t->out.column - g->epilogue_column);
    const size_t each = rows_in_cell(format), depth = t->depth, vectors = VECTORS;
    const float *a[CODED_ROWS];
    EACH(r, rows) a[r] = t->a[r];
    vf sum[CODED_ROWS][VECTORS];
    EACH_SUM(r, v)
    sum[r][v] =
        t->accumulate ? vf_load(t->out.data + r * t->out.stride + v * VEC_LANES) : vf_zero();
    const char *cells = panel.cells;
    for (size_t block = 0, at = 0; at < depth; block++) {
        Decoding d[VECTORS];
        prefetch_scales(&s, panel, PANEL, block);
        EACH(v, vectors) d[v] = decoding_of(&s, panel, PANEL, block, v * VEC_LANES);
        for (size_t end = size_min(at + s.block, depth); at < end; at += each, cells += 4 * PANEL) {
            prefetch_span((uintptr_t)cells + STREAM_LEAD_BYTES, 4 * PANEL);
            EACH(i, each) EACH(v, vectors)
            {
                vf weight = weight_of(format, vu_load(cells + v * sizeof(vu)), i, d[v], s.levels);
                EACH(r, rows) sum[r][v] = add_product(sum[r][v], vf_set(a[r][at + i]), weight);
            }
        }
    }
    store_sums(t, sum, rows, vectors);
}

#define DEFINE_CODED(format, rows)                        \
    static void tile_##format##_##rows(const GemmTile *t) \
    {                                                     \
        tile_of(t, rows, format);                         \
    }
#define NAME_CODED(format, rows) [format][(rows)-1] = tile_##format##_##rows,
#define EACH_ROWS(X, format) X(format, 1) X(format, 2) X(format, 3) X(format, 4)
#define EACH_CODED(X)            \
    EACH_ROWS(X, FORMAT_CODES_8) \
    EACH_ROWS(X, FORMAT_CODES_4) EACH_ROWS(X, FORMAT_CODES_2) EACH_ROWS(X, FORMAT_LEVELS)

EACH_CODED(DEFINE_CODED)

static void coded_tile(const GemmTile *t)
{
    static void (*const tiles[][CODED_ROWS])(const GemmTile *) = {EACH_CODED(NAME_CODED)};
    tiles[t->product->b.format][t->out.rows - 1](t);
}

const NarrowKernels ISA_NAME(narrow_kernels) = {expand, coded_tile};
