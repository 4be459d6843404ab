#include "runtime/kernels/product/narrow.h"

#include "runtime/cpu/cpu.h"
#include "runtime/kernels/isa/codes.h"
#include "runtime/kernels/isa/tile.h"

enum { HALF_CELL_CODES = 8 }; /* at most */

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

/* A quicker way to weight_of, for zero points that are whole numbers. Half a cell gets all the bits
 * of an exponent. One mask then leaves a code, and the exponent under which it counts in ones. */
typedef struct Masking {
    vu masks[HALF_CELL_CODES];
    vf offsets[CODED_PANELS][VECTORS][HALF_CELL_CODES]; /* a zero point under each exponent */
    Decoding decodings[CODED_PANELS][VECTORS];
} Masking;

VEC_INLINE vf leading_one(size_t i, Format format)
{
    return vf_set((float)(1U << (23 - i * bits_of(format))));
}

/* The codes of half a cell, which meet A at `at`. */
VEC_INLINE void add_half(vf sum[][VECTORS], const float *const *a, size_t at, const char **cells,
                         size_t half, const Masking *m, size_t rows, size_t count, Format format,
                         const float *levels, bool masks)
{
    vu codes[CODED_PANELS][VECTORS];
    EACH(p, count) EACH(v, (size_t)VECTORS)
    {
        codes[p][v] = vu_load(cells[p] + v * sizeof(vu)) >> 16 * half | (masks ? 0x7F800000 : 0);
        SETTLE(codes[p][v]);
    }
    EACH(i, rows_in_cell(format) / 2) EACH(p, count)
    {
        vf weights[VECTORS];
        EACH(v, (size_t)VECTORS)
        {
            const Decoding *d = &m->decodings[p][v];
            weights[v] = masks ? ((vf)(codes[p][v] & m->masks[i]) - m->offsets[p][v][i]) * d->scale
                               : weight_of(format, codes[p][v], i, *d, levels);
        }
        EACH(r, rows)
        EACH(v, (size_t)VECTORS)
        sum[p * rows + r][v] = add_product(sum[p * rows + r][v], vf_set(a[r][at + i]), weights[v]);
    }
}

VEC_INLINE void add_blocks(vf sum[][VECTORS], const GemmTile *t, size_t rows, size_t count,
                           Format format, bool masks)
{
    const Gemm *g = t->product;
    const Scaling *s = g->b.scaling;
    const size_t each = rows_in_cell(format), bits = bits_of(format), depth = t->depth;
    const size_t blocks = divide_up(depth, s->block);
    /* A short panel looks ahead to the one that takes its place in the next tile. */
    const size_t panel_bytes = cells_down(format, depth + g->b.padding) * 4 * PANEL;
    const size_t lead = panel_bytes <= cpu.l1_bytes ? count * panel_bytes : STREAM_LEAD_BYTES;
    const float *a[CODED_ROWS];
    const char *cells[CODED_PANELS];
    Panel panels[CODED_PANELS];
    Masking m;
    EACH(r, rows) a[r] = t->a[r];
    EACH(p, count)
    {
        panels[p] = panel_at(&g->b, g->k, t->out.column - g->epilogue_column + p * PANEL);
        cells[p] = panels[p].cells;
    }
    EACH(i, each / 2) m.masks[i] = (vu)leading_one(i, format) | ((1U << bits) - 1) << i * bits;
    for (size_t block = 0, at = 0; at < depth; block++) {
        EACH(p, count) prefetch_scales(s, panels[p], PANEL, count * blocks + block);
        EACH(p, count) EACH(v, (size_t)VECTORS)
        {
            Decoding d = m.decodings[p][v] = decoding_of(s, panels[p], PANEL, block, v * VEC_LANES);
            if (masks && (block == 0 || panels[p].zero_points))
                EACH(i, each / 2) m.offsets[p][v][i] = d.zero_point + leading_one(i, format);
        }
        for (size_t end = size_min(at + s->block, depth); at < end; at += each) {
            EACH(half, 2U)
            {
                __asm__("" : "+m"(m)); /* the sums need the registers */
                add_half(sum, a, at + half * each / 2, cells, half, &m, rows, count, format,
                         s->levels, masks);
            }
            EACH(p, count)
            {
                prefetch_span((uintptr_t)cells[p] + lead, 4 * PANEL);
                cells[p] += 4 * PANEL;
            }
        }
    }
}

/* The weights and the order are those of float32's tile on an expanded panel, and so the bits. */
VEC_INLINE void tile_of(const GemmTile *t, size_t rows, size_t count, Format format)
{
    const Panels *zero_points = &t->product->b.scaling->zero_points;
    vf sum[CODED_ROWS][VECTORS];
    load_wide_sums(t, sum, rows, count);
    if (format != FORMAT_LEVELS && (!zero_points->cells || zero_points->format >= FORMAT_CODES_8))
        add_blocks(sum, t, rows, count, format, true);
    else
        add_blocks(sum, t, rows, count, format, false);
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
