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

VEC_INLINE bool is_coded(Format format)
{
    return format >= FORMAT_CODES_8;
}

VEC_INLINE size_t rows_in_cell(Format format)
{
    return is_coded(format) ? 32 / bits_of(format) : 1;
}

/* The bare numbers of row `row` in the vector of cells that is number `cell` of a panel. */
VEC_INLINE vf numbers_in(const char *panel, size_t cell, size_t row, Format format,
                         const float *levels)
{
    if (!is_coded(format))
        return load_floats(format, panel, cell);
    vu codes = vu_load(panel + 4 * cell) >> (unsigned)row * bits_of(format);
    return format == FORMAT_LEVELS ? level_of(codes, levels) : code_of(codes, bits_of(format));
}

/* One panel, with those of its scales and zero points. */
typedef struct Panel {
    const char *cells, *scales, *zero_points;
} Panel;

VEC_INLINE Panel panel_at(const Panels *b, size_t k, size_t column, Format format)
{
    Panel panel = {panel_cells(b, k, column)};
    if (!is_coded(format))
        return panel;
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

VEC_INLINE vf row_of(const char *panel, Format format, size_t width, size_t row, size_t j)
{
    if (format == FORMAT_FLOAT32)
        return load_floats(format, panel, row * width + j);
    size_t shift = formats[format].shift;
    return numbers_in(panel, (row >> shift) * width + j, row & ((1U << shift) - 1), format, NULL);
}

VEC_INLINE Decoding decoding_of(const Scaling *s, Panel panel, size_t width, size_t block, size_t j)
{
    return (Decoding){row_of(panel.scales, s->scales.format, width, block, j),
                      panel.zero_points
                          ? row_of(panel.zero_points, s->zero_points.format, width, block, j)
                          : vf_set(s->zero_point)};
}

VEC_INLINE vf weights_in(const char *panel, size_t cell, size_t row, Format format,
                         const float *levels, const Decoding *d)
{
    vf numbers = numbers_in(panel, cell, row, format, levels);
    if (!is_coded(format))
        return numbers;
    return vf_rounded_product(format == FORMAT_LEVELS ? numbers : numbers - d->zero_point,
                              d->scale);
}

VEC_INLINE void expand_as(Format format, const Panels *b, size_t k, size_t column, size_t width,
                          size_t first, size_t rows, float *to)
{
    const Panel panel = panel_at(b, k, column, format);
    const size_t each = rows_in_cell(format), block = is_coded(format) ? b->scaling->block : k;
    const float *levels = is_coded(format) ? b->scaling->levels : NULL;
    if (!is_coded(format)) {
        for (size_t i = 0; i < rows * width; i += VEC_LANES)
            vf_store(to + i, numbers_in(panel.cells, first * width + i, 0, format, NULL));
        return;
    }
    for (size_t index = first / block, begin = first, end; begin < first + rows; begin = end) {
        end = size_min(++index * block, first + rows);
        for (size_t j = 0; j < width; j += VEC_LANES) {
            Decoding d = decoding_of(b->scaling, panel, width, index - 1, j);
            for (size_t row = begin; row < end; row += each) {
                vu cell = vu_load(panel.cells + 4 * (row / each * width + j));
                EACH(i, each)
                vf_store(to + (row - first + i) * width + j,
                         weights_in((const char *)&cell, 0, i, format, levels, &d));
            }
        }
    }
}

#define EACH_CODING(X, ...)        \
    X(FORMAT_CODES_8, __VA_ARGS__) \
    X(FORMAT_CODES_4, __VA_ARGS__) X(FORMAT_CODES_2, __VA_ARGS__) X(FORMAT_LEVELS, __VA_ARGS__)
#define EXPAND_IF(known, ...) \
    if (b->format == (known)) \
        expand_as(known, __VA_ARGS__);

static void expand(const Panels *b, size_t k, size_t column, size_t width, size_t first,
                   size_t rows,
                   float *to){EXPAND_IF(FORMAT_FLOAT16, b, k, column, width, first, rows, to)
                                  EXPAND_IF(FORMAT_BFLOAT16, b, k, column, width, first, rows, to)
                                      EACH_CODING(EXPAND_IF, b, k, column, width, first, rows, to)}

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
    const Panel panel = panel_at(&t->product->b, t->depth, column, format);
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
#define EACH_PANEL(X) EACH_CODING(X, 1) EACH_CODING(X, 2) EACH_CODING(X, 3) EACH_CODING(X, 4)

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
