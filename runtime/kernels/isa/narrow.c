#include "runtime/kernels/product/narrow.h"

#include "runtime/kernels/isa/integers.h"
#include "runtime/kernels/isa/tile.h"

typedef uint16_t halves __attribute__((vector_size(2 * VEC_LANES)));

VEC_INLINE vu load_halves(const char *p)
{
#if defined(ISA_avx512)
    return (vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)p));
#elif defined(ISA_avx2)
    return (vu)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)p));
#else
    halves numbers;
    memcpy(&numbers, p, sizeof numbers);
    return __builtin_convertvector(numbers, vu);
#endif
}

VEC_INLINE vf load_float16(const char *p)
{
#if defined(ISA_avx512)
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)p));
#elif defined(ISA_avx2)
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)p));
#elif defined(ISA_neon)
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16((const void *)p)));
#else
    vu bits = load_halves(p), size = bits & 0x7FFF, rebias = (vu){0} + (112U << 23);
    vf normal = (vf)((size << 13) + rebias + (rebias & (vu)(size >= 0x7C00)));
    return (vf)((vu)vf_select(size < 0x400, vf_of(size) * 0x1p-24F, normal) | (bits ^ size) << 16);
#endif
}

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
    if (format == FORMAT_FLOAT32)
        return (vf)vu_load(panel + 4 * cell);
    if (format == FORMAT_FLOAT16)
        return load_float16(panel + 2 * cell);
    if (format == FORMAT_BFLOAT16)
        return (vf)(load_halves(panel + 2 * cell) << 16);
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

enum { ROW_SUMS = NARROW_ROW_PANELS * VECTORS, LEAD_BYTES = 2048 };

/* `count` rows of the cells that start at row `row`. */
VEC_INLINE void add_cells(vf *sum, const Panel *panels, const Decoding *d, const float *a,
                          size_t row, size_t count, Format format, const float *levels)
{
    const size_t cell = row / rows_in_cell(format) * PANEL, size = is_coded(format) ? 4 : 2;
    EACH(p, (size_t)NARROW_ROW_PANELS)
    prefetch_span((uintptr_t)panels[p].cells + cell * size + LEAD_BYTES, PANEL * size);
    EACH(i, count)
    {
        vf x = vf_set(a[row + i]);
        EACH(s, (size_t)ROW_SUMS)
        sum[s] = add_product(sum[s], x,
                             weights_in(panels[s / VECTORS].cells, cell + s % VECTORS * VEC_LANES,
                                        i, format, levels, &d[s]));
    }
}

VEC_INLINE void add_row_as(Format format, const Panels *b, size_t k, size_t column, const float *a,
                           float *sums)
{
    const size_t each = rows_in_cell(format), block = is_coded(format) ? b->scaling->block : k;
    const float *levels = is_coded(format) ? b->scaling->levels : NULL;
    Panel panels[NARROW_ROW_PANELS];
    EACH(p, (size_t)NARROW_ROW_PANELS) panels[p] = panel_at(b, k, column + p * PANEL, format);
    vf sum[ROW_SUMS];
    Decoding d[ROW_SUMS];
    EACH(s, (size_t)ROW_SUMS) sum[s] = vf_load(sums + s * VEC_LANES);
    for (size_t index = 0, row = 0; row < k; index++) {
        size_t end = size_min(row + block, k);
        if (is_coded(format)) {
            EACH(s, (size_t)ROW_SUMS)
            d[s] =
                decoding_of(b->scaling, panels[s / VECTORS], PANEL, index, s % VECTORS * VEC_LANES);
        }
        for (; row + each <= end; row += each)
            add_cells(sum, panels, d, a, row, each, format, levels);
        for (size_t i = 0; row < end; row++, i++) {
            EACH(s, (size_t)ROW_SUMS)
            sum[s] = add_product(sum[s], vf_set(a[row]),
                                 weights_in(panels[s / VECTORS].cells,
                                            row / each * PANEL + s % VECTORS * VEC_LANES, i, format,
                                            levels, &d[s]));
        }
    }
    EACH(s, (size_t)ROW_SUMS) vf_store(sums + s * VEC_LANES, sum[s]);
}

/* Calls `function` with the format as a constant first argument. */
#define WITH_FORMAT(format, function, ...)                               \
    UNROLL                                                               \
    for (Format known = FORMAT_FLOAT16; known <= FORMAT_LEVELS; known++) \
        if ((format) == known)                                           \
    function(known, __VA_ARGS__)

static void expand(const Panels *b, size_t k, size_t column, size_t width, size_t first,
                   size_t rows, float *to)
{
    WITH_FORMAT(b->format, expand_as, b, k, column, width, first, rows, to);
}

static void add_row(const Panels *b, size_t k, size_t column, const float *a, float *sums)
{
    WITH_FORMAT(b->format, add_row_as, b, k, column, a, sums);
}

const NarrowKernels ISA_NAME(narrow_kernels) = {expand, add_row};
