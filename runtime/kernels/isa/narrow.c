#include "runtime/kernels/product/narrow.h"

#include "runtime/kernels/isa/floats.h"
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

/* One panel, with those of its scales and zero points. */
typedef struct Panel {
    const char *cells, *scales, *zero_points;
} Panel;

VEC_INLINE Panel panel_at(const Panels *b, size_t k, size_t column)
{
    Panel panel = {panel_cells(b, k, column)};
    const Scaling *s = b->scaling;
    size_t blocks = divide_up(k, s->block);
    panel.scales = panel_cells(&s->scales, blocks, column);
    if (s->zero_points.cells)
        panel.zero_points = panel_cells(&s->zero_points, blocks, column);
    return panel;
}

typedef struct Decoding {
    vf scale, zero_point;
} Decoding;

/* Of scales or zero points. */
VEC_INLINE vf row_of(const char *panel, Format format, size_t width, size_t row, size_t j)
{
    if (format <= FORMAT_BFLOAT16)
        return load_floats(format, panel, row * width + j);
    unsigned shift = formats[format].shift, bits = formats[format].bits;
    vu cell = vu_load(panel + 4 * ((row >> shift) * width + j));
    return code_of(cell >> (unsigned)(row * bits % 32), bits);
}

VEC_INLINE Decoding decoding_of(const Scaling *s, Panel panel, size_t width, size_t block, size_t j)
{
    return (Decoding){row_of(panel.scales, s->scales.format, width, block, j),
                      panel.zero_points
                          ? row_of(panel.zero_points, s->zero_points.format, width, block, j)
                          : vf_set(s->zero_point)};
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
                {
                    vu codes = cell >> i * bits_of(format);
                    vf number = format == FORMAT_LEVELS
                                    ? level_of(codes, s.levels)
                                    : code_of(codes, bits_of(format)) - d.zero_point;
                    vf_store(to + (row - first + i) * width + j, number * d.scale);
                }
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

/* Codes in neighbouring places of a cell are summed apart. That hides the sums' latency, and a
 * code need only be masked where it lies, as each sum can be scaled down afterwards. */
VEC_INLINE size_t ways_of(size_t rows)
{
    return rows <= CODED_ROWS / 2 ? 2 : 1;
}

VEC_INLINE void add_codes(vf sum[][VECTORS], const float *const *a, size_t at, const char *cells,
                          size_t rows, size_t vectors, Format format, const float *levels)
{
    const unsigned bits = bits_of(format);
    const size_t ways = ways_of(rows), each = rows_in_cell(format);
    EACH(i, each)
    {
        const size_t way = i % ways;
        EACH(v, vectors)
        {
            vu cell = vu_load(cells + v * sizeof(vu));
            vf code = format == FORMAT_LEVELS
                          ? level_of(cell >> i * bits, levels)
                          : vf_of(cell >> (i - way) * bits & ((1U << bits) - 1) << way * bits);
            EACH(r, rows)
            sum[r * ways + way][v] =
                add_product(sum[r * ways + way][v], vf_set(a[r][at + i]), code);
        }
    }
}

/* `vectors` vectors of columns from j, into `total`. */
VEC_INLINE void multiply_codes(vf total[][VECTORS], const GemmTile *t, const float *block_sums,
                               size_t column, size_t j, size_t rows, size_t vectors, Format format)
{
    enum { LEAD_BYTES = 2048 };
    const Scaling scaling = *t->product->b.scaling, *s = &scaling;
    const Panel panel = panel_at(&t->product->b, t->depth, column);
    const size_t each = rows_in_cell(format), ways = ways_of(rows), width = t->b_stride;
    const float *a[CODED_ROWS];
    EACH(r, rows) a[r] = t->a[r];
    const char *cells = panel.cells + 4 * j;
    for (size_t block = 0, at = 0; at < t->depth; block++) {
        const size_t end = size_min(at + s->block, t->depth);
        vf sum[CODED_ROWS][VECTORS];
        EACH(i, rows * ways) EACH(v, vectors) sum[i][v] = vf_zero();
        for (; at + each <= end; at += each, cells += 4 * width) {
            prefetch_span((uintptr_t)cells + LEAD_BYTES, vectors * sizeof(vu));
            add_codes(sum, a, at, cells, rows, vectors, format, s->levels);
        }
        if (__builtin_expect(at < end, 0)) {
            float padded[CODED_ROWS][16] = {0};
            const float *last[CODED_ROWS];
            EACH(r, rows) last[r] = memcpy(padded[r], a[r] + at, (end - at) * sizeof(float));
            add_codes(sum, last, 0, cells, rows, vectors, format, s->levels);
        }
        at = end;
        EACH(v, vectors)
        {
            Decoding d = decoding_of(s, panel, width, block, j + v * VEC_LANES);
            EACH(r, rows)
            {
                vf centred = -d.zero_point * block_sums[block * CODED_ROWS + r];
                EACH(way, ways)
                {
                    float unit =
                        format == FORMAT_LEVELS ? 1 : 1.F / (float)(1U << way * bits_of(format));
                    centred = vf_fma(sum[r * ways + way][v], vf_set(unit), centred);
                }
                total[r][j / VEC_LANES + v] = vf_fma(centred, d.scale, total[r][j / VEC_LANES + v]);
            }
        }
    }
}

#define DEFINE_PANEL(format, rows)                                                  \
    static void multiply_##format##_##rows(vf total[][VECTORS], const GemmTile *t,  \
                                           const float *block_sums, size_t column)  \
    {                                                                               \
        if (t->b_stride == PANEL)                                                   \
            multiply_codes(total, t, block_sums, column, 0, rows, VECTORS, format); \
        else                                                                        \
            for (size_t j = 0; j < t->b_stride; j += VEC_LANES)                     \
                multiply_codes(total, t, block_sums, column, j, rows, 1, format);   \
    }
#define NAME_PANEL(format, rows) [format][(rows)-1] = multiply_##format##_##rows,
#define EACH_ROWS(X, format) X(format, 1) X(format, 2) X(format, 3) X(format, 4)
#define EACH_PANEL(X)            \
    EACH_ROWS(X, FORMAT_CODES_8) \
    EACH_ROWS(X, FORMAT_CODES_4) EACH_ROWS(X, FORMAT_CODES_2) EACH_ROWS(X, FORMAT_LEVELS)

EACH_PANEL(DEFINE_PANEL)

static void (*const multiply_panel[][CODED_ROWS])(vf[][VECTORS], const GemmTile *, const float *,
                                                  size_t) = {EACH_PANEL(NAME_PANEL)};

static bool coded_tile(const GemmTile *t, const float *block_sums, size_t column)
{
    const Block *out = &t->out;
    vf total[CODED_ROWS][VECTORS] = {0}, check = vf_zero();
    multiply_panel[t->product->b.format][out->rows - 1](total, t, block_sums, column);
    EACH(r, (size_t)CODED_ROWS) EACH(v, (size_t)VECTORS) check += total[r][v] * 0;
    if (vf_sum(check) != 0)
        return false;
    for (size_t r = 0; r < out->rows; r++)
        for (size_t j = 0; j < out->columns; j += VEC_LANES) {
            float *c = out->data + r * out->stride + j;
            size_t n = size_min(VEC_LANES, out->columns - j);
            vf_store_n(c, total[r][j / VEC_LANES] + (t->accumulate ? vf_load_n(c, n) : vf_zero()),
                       n);
        }
    return true;
}

static void sum_blocks(float *sums, const float *a, size_t k, size_t block)
{
    for (size_t at = 0; at < k; sums += CODED_ROWS) {
        vf sum = vf_zero();
        for (size_t end = size_min(at + block, k), n; at < end; at += n)
            sum += vf_load_n(a + at, n = size_min(VEC_LANES, end - at));
        *sums = vf_sum(sum);
    }
}

const NarrowKernels ISA_NAME(narrow_kernels) = {expand, sum_blocks, coded_tile};
