/* Winograd's transforms. F(2,3) evaluates at 0, 1, -1 and infinity. F(4,3) evaluates at 0, A, -A,
 * B, -B and infinity, with A = 1/sqrt(2) and B = sqrt(2), which halves the error of 1 and 2.
 * Lagrange's denominators are in the output transform, to keep that of the weights short. */
#include "runtime/kernels/conv/winograd.h"

#include "runtime/kernels/isa/pixels.h"

#define MAX_SIDE 6
#define FEW_TILES 4 /* of a map of 5x5 to 8x8 */
#define PACK_TILES (VEC_REGISTERS * 3 / 8)
#define STRIP ((size_t)WINOGRAD_VECTORS * VEC_LANES)
#define POINT_FLOATS ((size_t)PACK_TILES * VEC_LANES)
#define PIECE_CHANNELS (256 / VEC_LANES) /* for which a row of transformed weights stays in L1 */
#define POINT_A 0.70710678118654752F
#define POINT_B 1.41421356237309505F
#define WEIGHT_A (-2.0F / 3)
#define WEIGHT_B (1.0F / 6)

#define EACH(i, count) \
    UNROLL             \
    for (size_t i = 0; i < (count); i++)

VEC_INLINE vf add_times(vf sum, float factor, vf x)
{
    return vf_fma(vf_set(factor), x, sum);
}

VEC_INLINE void spread_inputs(const vf *d, vf *v, size_t size)
{
    if (size == 2) {
        v[0] = d[0] - d[2];
        v[1] = d[1] + d[2];
        v[2] = d[2] - d[1];
        v[3] = d[3] - d[1];
        return;
    }
    vf even_a = add_times(d[4], -2, d[2]), odd_a = add_times(d[3], -2, d[1]);
    vf even_b = add_times(d[4], -0.5F, d[2]), odd_b = add_times(d[3], -0.5F, d[1]);
    v[0] = add_times(d[0] + d[4], -2.5F, d[2]);
    v[1] = add_times(even_a, POINT_A, odd_a);
    v[2] = add_times(even_a, -POINT_A, odd_a);
    v[3] = add_times(even_b, POINT_B, odd_b);
    v[4] = add_times(even_b, -POINT_B, odd_b);
    v[5] = add_times(d[1] + d[5], -2.5F, d[3]);
}

/* The value of the polynomial g at point number `index`. */
VEC_INLINE vf evaluate_taps(vf g0, vf g1, vf g2, size_t index, size_t size)
{
    if (index == 0)
        return g0;
    if (index == size + 1)
        return g2;
    if (size == 2)
        return index == 1 ? g0 + g2 + g1 : g0 + g2 - g1;
    float point = index <= 2 ? POINT_A : POINT_B;
    return add_times(add_times(g0, index <= 2 ? 0.5F : 2, g2), index % 2 ? point : -point, g1);
}

VEC_INLINE void gather_outputs(const vf *m, vf *y, size_t size)
{
    vf even_a = m[1] + m[2], odd_a = m[1] - m[2];
    if (size == 2) {
        y[0] = add_times(m[0], 0.5F, even_a);
        y[1] = add_times(m[3], 0.5F, odd_a);
        return;
    }
    vf even_b = m[3] + m[4], odd_b = m[3] - m[4];
    y[0] = add_times(add_times(m[0], WEIGHT_A, even_a), WEIGHT_B, even_b);
    y[1] = add_times(odd_a * (WEIGHT_A * POINT_A), WEIGHT_B * POINT_B, odd_b);
    y[2] = add_times(even_a * (WEIGHT_A / 2), WEIGHT_B * 2, even_b);
    y[3] = add_times(add_times(m[5], WEIGHT_A * POINT_A / 2, odd_a), WEIGHT_B * POINT_B * 2, odd_b);
}

VEC_INLINE void input_vector(const WinogradPatch *p, size_t channel, size_t n, bool whole,
                             float *inputs, size_t size)
{
    const size_t side = size + 2;
    float *to = inputs + channel * side * side * PACK_TILES;
    vf half[MAX_SIDE][MAX_SIDE];
    EACH(i, side)
    {
        vf d[MAX_SIDE];
        bool has_row = whole || i - p->top < p->rows;
        size_t at = (whole ? i : i - p->top) * p->line_pitch + channel;
        EACH(j, side)
        {
            d[j] = vf_zero();
            if (has_row && (whole || j - p->left < p->columns)) {
                d[j] = vf_load_n(p->x + at, n);
                at += p->channels;
            }
        }
        spread_inputs(d, half[i], size);
    }
    EACH(j, side)
    {
        vf d[MAX_SIDE], v[MAX_SIDE];
        EACH(i, side)
        d[i] = half[i][j];
        spread_inputs(d, v, size);
        EACH(i, side)
        vf_store(to + (i * side + j) * POINT_FLOATS, v[i]);
    }
}

VEC_INLINE void transform_input(const WinogradPatch *patch, float *inputs, size_t size)
{
    const WinogradPatch p = *patch;
    size_t channel = 0;
    if (p.rows == size + 2 && p.columns == size + 2)
        for (; channel + VEC_LANES <= p.channels; channel += VEC_LANES)
            input_vector(&p, channel, VEC_LANES, true, inputs, size);
    for (; channel < p.channels; channel += VEC_LANES)
        input_vector(&p, channel, size_min(VEC_LANES, p.channels - channel), false, inputs, size);
}

/* A row of points for one pack, over a piece of the channels. */
typedef struct PointRow {
    const vf *weights; /* [point][channel][vector] */
    size_t points, channels;
    const float *inputs;
    float *products;
    bool accumulate;
    uintptr_t prefetch;
    size_t prefetch_bytes; /* for each vector of channels */
} PointRow;

#define EACH_SUM(r, v) EACH(r, tiles) EACH(v, WINOGRAD_VECTORS)

VEC_INLINE void multiply_row(PointRow *row, size_t tiles)
{
    const PointRow p = *row;
    const vf *w = p.weights;
    uintptr_t prefetch = p.prefetch;
    for (size_t point = 0; point < p.points; point++) {
        float *products = p.products + point * PACK_TILES * STRIP;
        const float *inputs = p.inputs + point * POINT_FLOATS;
        vf sum[PACK_TILES][WINOGRAD_VECTORS];
        EACH_SUM(r, v)
        sum[r][v] = p.accumulate ? vf_load(products + r * STRIP + v * VEC_LANES) : vf_zero();
        for (size_t left = p.channels; left > 0; inputs += p.points * p.points * POINT_FLOATS) {
            prefetch_span(prefetch, p.prefetch_bytes);
            prefetch += p.prefetch_bytes;
            size_t count = size_min(left, VEC_LANES);
            left -= count;
            for (const float *x = inputs; x < inputs + count; x++, w += WINOGRAD_VECTORS) {
                EACH_SUM(r, v)
                sum[r][v] = vf_fma(vf_set(x[r * VEC_LANES]), w[v], sum[r][v]);
            }
        }
        EACH_SUM(r, v)
        vf_store(products + r * STRIP + v * VEC_LANES, sum[r][v]);
    }
    row->prefetch = prefetch;
}

#if PACK_TILES == 12
#define EACH_PACK_SIZE(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12)
#else
#define EACH_PACK_SIZE(X) X(1) X(2) X(3) X(4) X(5) X(6)
#endif
#define DEFINE_ROW(tiles)                     \
    static void row_of_##tiles(PointRow *row) \
    {                                         \
        multiply_row(row, tiles);             \
    }
#define NAME_ROW(tiles) row_of_##tiles,

EACH_PACK_SIZE(DEFINE_ROW)

static void (*const rows_of[])(PointRow *) = {EACH_PACK_SIZE(NAME_ROW)};

/* What one row of points is made from, for one vector of weights. */
VEC_INLINE void evaluate_columns(const float *taps, size_t row, size_t size, vf g[3])
{
    EACH(j, 3)
    g[j] = evaluate_taps(vf_load(taps + j * STRIP), vf_load(taps + (j + 3) * STRIP),
                         vf_load(taps + (j + 6) * STRIP), row, size);
}

VEC_INLINE void transform_weights(const float *taps, size_t channels, size_t row, size_t size,
                                  vf *points)
{
    for (size_t c = 0; c < channels; c++, taps += 9 * STRIP) {
        EACH(v, WINOGRAD_VECTORS)
        {
            vf g[3];
            evaluate_columns(taps + v * VEC_LANES, row, size, g);
            EACH(j, size + 2)
            points[(j * channels + c) * WINOGRAD_VECTORS + v] =
                evaluate_taps(g[0], g[1], g[2], j, size);
        }
    }
}

/* Sets `row` up for at most `most` channels from `first`, and returns their weights. */
VEC_INLINE const float *begin_piece(PointRow *row, const WinogradProduct *p, size_t first,
                                    size_t most)
{
    const float *taps = p->weights + first * 9 * STRIP;
    row->channels = size_min(most, p->channels - first);
    row->accumulate = first > 0;
    row->prefetch = (uintptr_t)(taps + row->channels * 9 * STRIP);
    return taps;
}

/* The same sums as multiply_row, for one vector of a strip, with the weights kept in registers. */
VEC_INLINE void multiply_row_of_few(PointRow *row, const float *taps, size_t index, size_t size)
{
    const PointRow p = *row;
    const size_t side = size + 2;
    vf sum[MAX_SIDE][FEW_TILES];
    EACH(j, side)
    EACH(r, FEW_TILES)
    sum[j][r] = p.accumulate ? vf_load(p.products + (j * PACK_TILES + r) * STRIP) : vf_zero();
    for (size_t c = 0; c < p.channels; c++, taps += 9 * STRIP) {
        prefetch_span(p.prefetch + c * p.prefetch_bytes, 2 * sizeof(vf));
        vf g[3];
        evaluate_columns(taps, index, size, g);
        EACH(j, side)
        {
            vf weight = evaluate_taps(g[0], g[1], g[2], j, size);
            EACH(r, FEW_TILES)
            sum[j][r] =
                vf_fma(vf_set(p.inputs[j * POINT_FLOATS + r * VEC_LANES + c]), weight, sum[j][r]);
        }
    }
    row->prefetch += p.channels * p.prefetch_bytes;
    EACH(j, side) EACH(r, FEW_TILES) vf_store(p.products + (j * PACK_TILES + r) * STRIP, sum[j][r]);
}

/* With so few tiles, storing the transformed weights would cost more than using them. */
VEC_INLINE void multiply_few(const WinogradProduct *p, size_t size)
{
    const size_t side = size + 2;
    PointRow row = {.prefetch_bytes = 9 * sizeof(vf) / side};
    for (size_t first = 0; first < p->channels; first += VEC_LANES) {
        const float *taps = begin_piece(&row, p, first, VEC_LANES);
        EACH(i, side)
        for (size_t lane = 0; lane < STRIP; lane += VEC_LANES) {
            row.inputs = p->inputs + (first * side + i * VEC_LANES) * side * PACK_TILES;
            row.products = p->products + i * side * PACK_TILES * STRIP + lane;
            multiply_row_of_few(&row, taps + lane, i, size);
        }
    }
}

VEC_INLINE void multiply(const WinogradProduct *p, size_t size)
{
    if (size == 4 && p->tiles == FEW_TILES && VEC_REGISTERS > MAX_SIDE * FEW_TILES) {
        multiply_few(p, size);
        return;
    }
    const size_t side = size + 2, pack_products = side * side * PACK_TILES * STRIP;
    const size_t height = p->tiles / p->packs, taller = p->tiles % p->packs;
    vf weights[MAX_SIDE * PIECE_CHANNELS * WINOGRAD_VECTORS];
    PointRow row = {weights, side,
                    .prefetch_bytes =
                        64 * divide_up(9 * STRIP * sizeof(vf) / 64, side * side * p->packs)};
    for (size_t first = 0; first < p->channels; first += PIECE_CHANNELS) {
        const float *taps = begin_piece(&row, p, first, PIECE_CHANNELS);
        EACH(i, side)
        {
            transform_weights(taps, row.channels, i, size, weights);
            for (size_t pack = 0; pack < p->packs; pack++) {
                row.inputs = p->inputs + pack * p->pack_pitch +
                             (first * side + i * VEC_LANES) * side * PACK_TILES;
                row.products = p->products + pack * pack_products + i * side * PACK_TILES * STRIP;
                rows_of[height + (pack < taller) - 1](&row);
            }
        }
    }
}

VEC_INLINE void transform_output(const float *products, const WinogradOutputs *outputs, size_t size)
{
    const size_t side = size + 2, lines = outputs->lines, line_pixels = outputs->line_pixels;
    const Block out = outputs->first_line;
    const Epilogue e = outputs->epilogue ? *outputs->epilogue : (Epilogue){0};
    for (size_t channel = 0; channel < out.columns; channel += VEC_LANES) {
        size_t n = size_min(VEC_LANES, out.columns - channel);
        vf half[MAX_SIDE][MAX_SIDE];
        EACH(j, side)
        {
            vf m[MAX_SIDE];
            EACH(i, side)
            m[i] = vf_load(products + (i * side + j) * PACK_TILES * STRIP + channel);
            gather_outputs(m, half[j], size);
        }
        EACH(i, size)
        {
            if (i >= lines)
                break;
            vf m[MAX_SIDE], y[MAX_SIDE];
            EACH(j, side)
            m[j] = half[j][i];
            gather_outputs(m, y, size);
            Block line = out;
            line.data += i * line_pixels * out.stride;
            line.row += i * line_pixels;
            epilogue_store_pixels(&e, &line, y, size, channel, n);
        }
    }
}

#define DEFINE_TRANSFORMS(size)                                                      \
    static void input_##size(const WinogradPatch *patch, float *inputs)              \
    {                                                                                \
        transform_input(patch, inputs, size);                                        \
    }                                                                                \
    static void multiply_##size(const WinogradProduct *product)                      \
    {                                                                                \
        multiply(product, size);                                                     \
    }                                                                                \
    static void output_##size(const float *products, const WinogradOutputs *outputs) \
    {                                                                                \
        transform_output(products, outputs, size);                                   \
    }

DEFINE_TRANSFORMS(2)
DEFINE_TRANSFORMS(4)

const WinogradKernels ISA_NAME(winograd_kernels) = {
    PACK_TILES, {input_2, multiply_2, output_2}, {input_4, multiply_4, output_4}};
