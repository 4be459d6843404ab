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

/* As weight_of, in fewer operations, for a zero point that is a whole number. One mask leaves the
 * code in a float's low bits, and the exponent that makes it count in ones. */
VEC_INLINE vf masked_weight_of(Format format, vu cell, size_t i, Decoding d)
{
    const unsigned bits = bits_of(format), place = i * bits % 16;
    vu half = (i * bits < 16 ? cell : cell >> 16) | 0x7F800000;
    vf raised = (vf)(half & (((1U << bits) - 1) << place | (127 + 23 - place) << 23));
    return d.scale * (raised - (d.zero_point + (float)(1U << (23 - place))));
}

VEC_INLINE void add_block(vf sum[][VECTORS], const float *const *a, const Panel *panels,
                          const Scaling *s, size_t block, size_t depth, size_t rows, size_t count,
                          Format format, bool masks)
{
    const size_t each = rows_in_cell(format), end = size_min((block + 1) * s->block, depth);
    Decoding d[CODED_PANELS][VECTORS];
    EACH(p, count)
    {
        prefetch_scales(s, panels[p], PANEL, block);
        EACH(v, (size_t)VECTORS) d[p][v] = decoding_of(s, panels[p], PANEL, block, v * VEC_LANES);
    }
    for (size_t at = block * s->block; at < end; at += each)
        EACH(p, count)
        {
            const char *cells = panels[p].cells + at / each * 4 * PANEL;
            prefetch_span((uintptr_t)cells + count * STREAM_LEAD_BYTES, 4 * PANEL);
            EACH(i, each) EACH(v, (size_t)VECTORS)
            {
                vu cell = vu_load(cells + v * sizeof(vu));
                vf weight = masks ? masked_weight_of(format, cell, i, d[p][v])
                                  : weight_of(format, cell, i, d[p][v], s->levels);
                EACH(r, rows)
                sum[p * rows + r][v] =
                    add_product(sum[p * rows + r][v], vf_set(a[r][at + i]), weight);
            }
        }
}

/* The weights and the order are those of float32's tile on an expanded panel, and so the bits. */
VEC_INLINE void tile_of(const GemmTile *t, size_t rows, size_t count, Format format)
{
    const Gemm *g = t->product;
    const Scaling s = *g->b.scaling;
    const bool masks =
        format != FORMAT_LEVELS && (!s.zero_points.cells || s.zero_points.format >= FORMAT_CODES_8);
    const float *a[CODED_ROWS];
    Panel panels[CODED_PANELS];
    vf sum[CODED_ROWS][VECTORS];
    EACH(r, rows) a[r] = t->a[r];
    EACH(p, count)
    panels[p] = panel_at(&g->b, g->k, t->out.column - g->epilogue_column + p * PANEL);
    load_wide_sums(t, sum, rows, count);
    for (size_t block = 0; block * s.block < t->depth; block++)
        if (masks)
            add_block(sum, a, panels, &s, block, t->depth, rows, count, format, true);
        else
            add_block(sum, a, panels, &s, block, t->depth, rows, count, format, false);
    store_wide_sums(t, sum, rows, count);
}

#define DEFINE_CODED(format, rows, panels)                           \
    static void tile_##format##_##rows##x##panels(const GemmTile *t) \
    {                                                                \
        tile_of(t, rows, panels, format);                            \
    }
#define NAME_CODED(format, rows, panels) \
    [format][(panels)-1][(rows)-1] = tile_##format##_##rows##x##panels,
#define EACH_SIZE(X, format) \
    X(format, 1, 2) X(format, 1, 1) X(format, 2, 1) X(format, 3, 1) X(format, 4, 1)
#define EACH_CODED(X)            \
    EACH_SIZE(X, FORMAT_CODES_8) \
    EACH_SIZE(X, FORMAT_CODES_4) EACH_SIZE(X, FORMAT_CODES_2) EACH_SIZE(X, FORMAT_LEVELS)

EACH_CODED(DEFINE_CODED)

static void coded_tile(const GemmTile *t)
{
    static void (*const tiles[][CODED_PANELS][CODED_ROWS])(const GemmTile *) = {
        EACH_CODED(NAME_CODED)};
    tiles[t->product->b.format][t->out.columns / PANEL - 1][t->out.rows - 1](t);
}

const NarrowKernels ISA_NAME(narrow_kernels) = {expand, coded_tile};
