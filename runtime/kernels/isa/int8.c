#include "runtime/kernels/product/int8.h"

#include "ir/support/stop.h"
#include "runtime/kernels/isa/integers.h"
#include "runtime/kernels/isa/tile.h"

#define VEC_BYTES sizeof(vi)
/* Widened operands take twice the registers. */
#define WIDENING_ROWS (VEC_REGISTERS == 32 ? 5 : 4)

/* One byte to a lane, for the first n lanes. */
VEC_INLINE vu load_bytes(const uint8_t *p, size_t n)
{
#if defined(ISA_avx512)
    return (vu)_mm512_cvtepu8_epi32(n == VEC_LANES
                                        ? _mm_loadu_si128((const void *)p)
                                        : _mm_maskz_loadu_epi8((__mmask16)((1U << n) - 1), p));
#else
    uint8_t copy[VEC_LANES] = {0};
    if (n < VEC_LANES)
        p = memcpy(copy, p, n % VEC_LANES);
#if defined(ISA_avx2)
    return (vu)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)p));
#else
    lane_bytes bytes;
    memcpy(&bytes, p, sizeof bytes);
    return __builtin_convertvector(bytes, vu);
#endif
#endif
}

typedef enum { WAY_WIDENING, WAY_PAIRING, WAY_DOT } Way;

/* Multiplies unsigned bytes by signed ones, adds each two neighbours with saturation, and then adds
 * each two of those. */
VEC_INLINE vu multiply_fours(vu a, vu b)
{
#if defined(ISA_avx512) || defined(ISA_avx2)
    /* In memory, as a tile has no register left for them. */
#define SIXTEEN_ONES 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1
#if defined(ISA_avx512)
    static const vs ones = {SIXTEEN_ONES, SIXTEEN_ONES};
#else
    static const vs ones = {SIXTEEN_ONES};
#endif
    vu pairs;
    __asm__("vpmaddubsw %2, %1, %0\n\tvpmaddwd %3, %0, %0"
            : "=v"(pairs)
            : "v"(a), "v"(b), "m"(ones));
    return pairs;
#else
    vi total = {0};
    EACH(pair, 2U)
    {
        vi sum = {0};
        EACH(i, 2U)
        sum += (vi)(a >> (16 * pair + 8 * i) & 255) * ((vi)(b << (24 - 16 * pair - 8 * i)) >> 24);
        vi fits = (sum >= INT16_MIN) & (sum <= INT16_MAX);
        total += (fits & sum) | (~fits & ((sum >> 31) ^ INT16_MAX));
    }
    return (vu)total;
#endif
}

/* Adds the products of one cell of each row with a row of cells. */
VEC_INLINE void add_cells(vu sum[][VECTORS], const uint8_t *const a[], size_t at, const vu *weights,
                          size_t rows, size_t vectors, Way way)
{
    EACH(r, rows)
    {
        vu x = vu_repeat(a[r] + at);
        EACH(v, vectors)
        {
            vu total = sum[r][v];
            if (way == WAY_DOT) {
                DOT_FOURS(total, x, weights[v]);
            } else {
                total += (way == WAY_PAIRING ? multiply_fours : multiply_pairs)(x, weights[v]);
                SETTLE(total); /* regrouping would take registers that there are not */
            }
            sum[r][v] = total;
        }
    }
}

/* A row of cells, whole or in halves. A widened row of A holds bytes 0 and 2 of each four, and then
 * bytes 1 and 3 of each. Pairing cannot saturate if one weight of each pair is zero. */
VEC_INLINE void add_step(vu sum[][VECTORS], const Int8Tile *t, const uint8_t *const a[], size_t at,
                         size_t rows, size_t vectors, Way way, size_t halves)
{
    EACH(half, halves)
    {
        vu weights[VECTORS];
        EACH(v, vectors)
        {
            vus bytes = (vus)vu_load(t->b + (at * vectors + v * 4) * VEC_LANES);
            weights[v] = halves == 1          ? (vu)bytes
                         : way == WAY_PAIRING ? (vu)(half ? bytes >> 8 << 8 : bytes << 8 >> 8)
                                              : (vu)((vs)(half ? bytes : bytes << 8) >> 8);
        }
        size_t apart = way == WAY_WIDENING ? half * (t->depth + t->other_depth) : 0;
        add_cells(sum, a, at + apart, weights, rows, vectors, way);
    }
}

VEC_INLINE void prefetch_step(Int8Tile *t, size_t vectors)
{
    prefetch_span(t->prefetch, 1);
    if (vectors * VEC_BYTES > 128)
        prefetch_span(t->prefetch + t->prefetch_pitch / 2, 1);
    t->prefetch += t->prefetch_pitch;
}

VEC_INLINE void tile_of(Int8Tile t, size_t rows, size_t vectors, Way way)
{
    vu sum[GEMM_ROWS][VECTORS];
    const uint8_t *a[GEMM_ROWS];
    EACH(r, rows) a[r] = t.a + r * t.a_stride;
    EACH(r, rows) EACH(v, vectors) sum[r][v] = (vu){0};
    if (way == WAY_PAIRING) {
        const uint16_t *cell = t.order + 1, *unsafe = cell + *t.order, *end = cell + t.depth / 4;
        for (; cell < unsafe; cell++, prefetch_step(&t, vectors))
            add_step(sum, &t, a, 4 * (size_t)*cell, rows, vectors, way, 1);
        for (; cell < end; cell++, prefetch_step(&t, vectors))
            add_step(sum, &t, a, 4 * (size_t)*cell, rows, vectors, way, 2);
    } else {
        for (size_t at = 0; at < t.depth; at += 4, prefetch_step(&t, vectors))
            add_step(sum, &t, a, at, rows, vectors, way, way == WAY_DOT ? 1 : 2);
    }
    EACH(r, rows) EACH(v, vectors) vu_store(t.sums + r * WIDEST_PANEL + v * VEC_LANES, sum[r][v]);
}

#define TILE_CASE(rows, vectors, way)                         \
    case (vectors)*8 + (rows):                                \
        if ((way) != WAY_WIDENING || (rows) <= WIDENING_ROWS) \
            tile_of(*t, rows, vectors, way);                  \
        break;
#define DEFINE_WAY(name, way)                           \
    static void name(const Int8Tile *t)                 \
    {                                                   \
        switch (t->width / VEC_LANES * 8 + t->rows) {   \
            EACH_SHAPE(TILE_CASE, way) default : break; \
        }                                               \
    }

DEFINE_WAY(widening_tile, WAY_WIDENING)
DEFINE_WAY(pairing_tile, WAY_PAIRING)
DEFINE_WAY(dot_tile, WAY_DOT)

static int32_t prepare(uint8_t *to, const uint8_t *from, size_t depth, uint8_t flip, size_t growth,
                       bool sums)
{
    const uint32_t flips = flip * 0x01010101U, low_bytes = 0x00FF00FF;
    vu total = {0};
    for (size_t at = 0; at < depth; at += VEC_BYTES) {
        size_t n = size_min((depth - at) / 4, VEC_LANES);
        vu bytes = (vu)vf_load_n((const float *)(from + at), n) ^ flips;
        vu even = bytes & low_bytes, odd = bytes >> 8 & low_bytes;
        vf_store_n((float *)(to + at), (vf)(growth == 2 ? even : bytes), n);
        if (growth == 2)
            vf_store_n((float *)(to + depth + at), (vf)odd, n);
        if (sums)
            total += multiply_pairs(even + odd, (vu)vi_first(n) & 0x00010001);
    }
    uint32_t sum = 0;
    for (size_t lane = 0; lane < VEC_LANES && sums; lane++)
        sum += total[lane];
    return (int32_t)sum;
}

static void copy_runs(uint8_t *to, size_t to_pitch, const uint8_t *from, size_t from_pitch,
                      size_t bytes, size_t count)
{
    size_t whole = bytes / VEC_BYTES * VEC_BYTES, rest = bytes - whole;
    for (size_t i = 0; i < count; i++) {
        uint8_t *target = to + i * to_pitch;
        const uint8_t *from_row = from + i * from_pitch;
        for (size_t at = 0; at < whole; at += VEC_BYTES)
            vu_store(target + at, vu_load(from_row + at));
        if (!rest)
            continue;
#if defined(ISA_avx512)
        vu_store(target + whole, (vu)_mm512_maskz_loadu_epi8((1ULL << rest) - 1, from_row + whole));
#else
        if (whole)
            vu_store(target + bytes - VEC_BYTES, vu_load(from_row + bytes - VEC_BYTES));
        else
            memcpy(target, from_row, rest);
#endif
    }
}

static void pack_panel(int8_t *panel, const uint8_t *b, size_t k_stride, size_t k, size_t columns,
                       uint8_t flip)
{
    size_t width = round_up(columns, VEC_LANES);
    for (size_t j = 0; j < columns; j += VEC_LANES) {
        size_t n = size_min(columns - j, VEC_LANES);
        EACH_STRETCH(begin, end, k)
            for (size_t i = begin; i < end; i += 4) {
                vu four = {0};
                EACH(part, 4U)
                if (i + part < k)
                    four |= (load_bytes(b + (i + part) * k_stride + j, n) ^ flip) << 8 * part;
                vu_store(panel + i * width + j * 4, four & (vu)vi_first(n));
            }
    }
}

static void sum_columns(int32_t *sums, const int8_t *panel, size_t cells, size_t width)
{
    for (size_t j = 0; j < width; j += VEC_LANES) {
        vu total = {0};
        EACH_STRETCH(begin, end, cells)
            for (size_t i = begin; i < end; i++)
                total += multiply_fours((vu){0} + 0x01010101, vu_load(panel + (i * width + j) * 4));
        vu_store(sums + j, total);
    }
}

VEC_INLINE vf vf_byte_range(vf x)
{
    return vf_min(vf_max(x, vf_zero()), vf_set(255));
}

/* The definition, in float64. A tie goes to an even distance from the byte `origin`. */
static __attribute__((noinline)) vu requantize_exactly(vu sums, vf multipliers, int32_t zero_point,
                                                       int32_t origin)
{
    vu bytes;
    double shift = origin;
    for (size_t lane = 0; lane < VEC_LANES; lane++) {
        double value = (double)(int32_t)sums[lane] * multipliers[lane] + (zero_point - shift);
        value = value > -shift ? value : -shift;
        bytes[lane] = (uint32_t)(rint(value < 255 - shift ? value : 255 - shift) + shift);
    }
    return bytes;
}

VEC_INLINE bool vi_any(vi mask)
{
#if defined(ISA_avx512)
    return _mm512_movepi32_mask((__m512i)mask) != 0;
#elif defined(ISA_avx2)
    return _mm256_movemask_ps((__m256)mask) != 0;
#else
    int32_t any = 0;
    EACH(lane, (size_t)VEC_LANES) any |= mask[lane];
    return any != 0;
#endif
}

/* Whether a value within 2^-14 of this one, which is below 256, could round the other way. */
VEC_INLINE bool is_near_tie(vf value)
{
    return __builtin_expect(vi_any(vf_abs(value - (value + ROUNDER - ROUNDER)) > 0.5F - 0x1p-14F),
                            0);
}

VEC_INLINE vu requantize(vu sums, vf multipliers, const Int8Output *out)
{
    const ByteCode *code = &out->code;
    vf value = vf_byte_range(vf_fma(vf_of(sums), multipliers, vf_set((float)code->zero_point)));
    if (is_near_tie(value))
        return requantize_exactly(sums, multipliers, code->zero_point,
                                  out->rounds_first ? code->zero_point : code->flip);
    return (vu)(value + ROUNDER);
}

VEC_INLINE void store_result(const Int8Output *out, Int8Target target, size_t at, vu sums,
                             vf multipliers, size_t n)
{
    if (target == INT8_TO_BYTES)
        store_bytes((uint8_t *)out->data + at, requantize(sums, multipliers, out) ^ out->code.flip,
                    n);
    else
        vf_store_n((float *)out->data + at,
                   target == INT8_TO_FLOAT ? vf_of(sums) * multipliers : (vf)sums, n);
}

VEC_INLINE void finish_columns(const Int8Output *out, const Int8Sums *s, Int8Target target,
                               size_t j, size_t n)
{
    size_t column = s->column + j;
    vu offsets = vu_load(out->offset + column);
    vf multipliers = vf_load(out->multiplier + column);
    for (size_t r = 0; r < s->rows; r++) {
        vu sums = vu_load(s->sums + r * WIDEST_PANEL + j) + offsets;
        if (out->b_zero)
            sums -= vu_load(out->b_zero + column) * (uint32_t)s->row_sums[r];
        store_result(out, target, (s->row + r) * out->stride + column, sums, multipliers, n);
    }
}

/* Its arguments are copies, which the stores of bytes cannot change. */
VEC_INLINE void finish_as(Int8Output out, Int8Sums s, Int8Target target)
{
    size_t j = 0;
    for (; j + VEC_LANES <= s.columns; j += VEC_LANES)
        finish_columns(&out, &s, target, j, VEC_LANES);
    if (j < s.columns)
        finish_columns(&out, &s, target, j, s.columns - j);
}

static void finish(const Int8Output *out, const Int8Sums *sums)
{
    if (out->target == INT8_TO_BYTES)
        finish_as(*out, *sums, INT8_TO_BYTES);
    else if (out->target == INT8_TO_FLOAT)
        finish_as(*out, *sums, INT8_TO_FLOAT);
    else
        finish_as(*out, *sums, INT8_TO_INT32);
}

/* `pixels` pixels from the one at `first`, in n channels. */
VEC_INLINE void depthwise_block(const Int8Depthwise *d, const Int8Output *out, size_t first,
                                size_t pixels, size_t channel, size_t n, bool flips)
{
    size_t width = round_up(d->channels, VEC_LANES);
    vu sum[4];
    EACH(p, pixels) sum[p] = vu_load(out->offset + channel);
    for (size_t tap = 0; tap < d->tap_count; tap++) {
        const uint8_t *x = d->taps[tap] + first * d->pixel_pitch + channel;
        vu weights = vu_load(d->weights + tap * width + channel);
        EACH(p, pixels)
        sum[p] += multiply_pairs(load_bytes(x + p * d->pixel_pitch, n) ^ (flips ? INT8_SIGN : 0),
                                 weights);
    }
    vf multipliers = vf_load(out->multiplier + channel);
    EACH(p, pixels)
    store_result(out, out->target, (d->row + first + p) * out->stride + channel, sum[p],
                 multipliers, n);
}

VEC_INLINE void depthwise_pixels(const Int8Depthwise *d, const Int8Output *out, size_t first,
                                 size_t pixels, bool flips)
{
    size_t channel = 0;
    for (; channel + VEC_LANES <= d->channels; channel += VEC_LANES)
        depthwise_block(d, out, first, pixels, channel, VEC_LANES, flips);
    if (channel < d->channels)
        depthwise_block(d, out, first, pixels, channel, d->channels - channel, flips);
}

VEC_INLINE void depthwise_as(Int8Depthwise d, Int8Output out, bool flips)
{
    if (d.pixels < 4) {
        for (size_t first = 0; first < d.pixels; first++)
            depthwise_pixels(&d, &out, first, 1, flips);
        return;
    }
    for (size_t first = 0; first < d.pixels; first += 4)
        depthwise_pixels(&d, &out, size_min(first, d.pixels - 4), 4, flips);
}

static void depthwise(const Int8Depthwise *d, const Int8Output *out)
{
    if (d->flip)
        depthwise_as(*d, *out, true);
    else
        depthwise_as(*d, *out, false);
}

/* Runs the statement, which sees `at` and `n`, on whole vectors and then on what is left. */
#define EACH_VECTOR(count, statement)                        \
    do {                                                     \
        size_t at = 0;                                       \
        for (; at + VEC_LANES <= (count); at += VEC_LANES) { \
            const size_t n = VEC_LANES;                      \
            statement;                                       \
        }                                                    \
        const size_t n = (count)-at;                         \
        if (n)                                               \
            statement;                                       \
    } while (0)

static void range(const float *x, size_t count, float *low, float *high)
{
    vf least[4], most[4];
    EACH(i, 4U)
    {
        least[i] = vf_set(*low);
        most[i] = vf_set(*high);
    }
    for (size_t at = 0; at < count;) {
        bool whole = count - at >= (size_t)4 * VEC_LANES;
        EACH(i, 4U)
        {
            size_t n = whole ? VEC_LANES : size_min(count - at, VEC_LANES);
            vf v = whole ? vf_load(x + at) : vf_load_n(x + at, n);
            least[i] = vf_min(v, least[i]);
            most[i] = vf_max(v, most[i]);
            at += n;
        }
    }
    *low = -vf_largest(-vf_min(vf_min(least[0], least[1]), vf_min(least[2], least[3])));
    *high = vf_largest(vf_max(vf_max(most[0], most[1]), vf_max(most[2], most[3])));
}

VEC_INLINE vu quantized(vf x, ByteCode code)
{
    float zero = (float)code.zero_point;
    vf quanta = vf_min(vf_max(x / code.scale, vf_set(-zero)), vf_set(255 - zero));
    return (vu)(quanta + ROUNDER) + (uint32_t)(code.zero_point ^ code.flip);
}

/* The empty statement keeps the product from being fused into a sum, which would round otherwise.
 */
VEC_INLINE vf dequantized(vu bytes, ByteCode code)
{
    vf x = vf_of((bytes ^ code.flip) - (uint32_t)code.zero_point) * code.scale;
    SETTLE(x);
    return x;
}

static void quantize(uint8_t *y, const float *x, size_t count, ByteCode code)
{
    EACH_VECTOR(count, store_bytes(y + at, quantized(vf_load_n(x + at, n), code), n));
}

static void dequantize(float *y, const uint8_t *x, size_t count, ByteCode code)
{
    EACH_VECTOR(count, vf_store_n(y + at, dequantized(load_bytes(x + at, n), code), n));
}

VEC_INLINE vu combined(const Int8Binary *op, vu a, vu b)
{
    vf left = dequantized(a, op->a), right = dequantized(b, op->b);
    return quantized(op->multiplies ? left * right : left + right, op->y);
}

static void binary(const Int8Binary *given, uint8_t *y, const uint8_t *a, const uint8_t *b,
                   size_t count)
{
    const Int8Binary op = *given;
    const vu repeated = *b + (vu){0};
    EACH_VECTOR(count, store_bytes(y + at,
                                   combined(&op, load_bytes(a + at, n),
                                            op.b_repeats ? repeated : load_bytes(b + at, n)),
                                   n));
}

/* A byte shuffle reads a table of 16, so the vector code reads all 16 of those and then
 * chooses among them by the high bits. */
static void look_up(uint8_t *y, const uint8_t *x, size_t count, const uint8_t table[256])
{
    size_t at = 0;
#if defined(ISA_avx512)
    __m512i parts[16];
    EACH(part, 16U)
    parts[part] = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)(table + 16 * part)));
    for (; at + VEC_BYTES <= count; at += VEC_BYTES) {
        vu bytes = vu_load(x + at);
        __m512i low = (__m512i)(bytes & 0x0F0F0F0F), high = (__m512i)(bytes >> 4 & 0x0F0F0F0F),
                found[8];
        __mmask64 odd = _mm512_movepi8_mask(_mm512_slli_epi16(high, 7));
        EACH(pair, 8U)
        found[pair] = _mm512_mask_shuffle_epi8(_mm512_shuffle_epi8(parts[2 * pair], low), odd,
                                               parts[2 * pair + 1], low);
        EACH(bit, 3U)
        {
            odd = _mm512_movepi8_mask((__m512i)((vu)high << (6 - bit)));
            const size_t pairs = 4 >> bit;
            EACH(pair, pairs)
            found[pair] = _mm512_mask_blend_epi8(odd, found[2 * pair], found[2 * pair + 1]);
        }
        vu_store(y + at, (vu)found[0]);
    }
#endif
    for (; at < count; at++)
        y[at] = table[x[at]];
}

const Int8Kernels ISA_NAME(int8_kernels) = {
    .widening = {WIDENING_ROWS, 2, false, widening_tile},
    .pairing = {GEMM_ROWS, 1, false, pairing_tile},
#if defined(ISA_neon)
    .dot = {GEMM_ROWS, 1, true, dot_tile},
#else
    .dot = {GEMM_ROWS, 1, false, dot_tile},
#endif
#if defined(ISA_avx512) || defined(ISA_avx2)
    .has_pairing = true,
#endif
    .prepare = prepare,
    .copy_runs = copy_runs,
    .pack_panel = pack_panel,
    .sum_columns = sum_columns,
    .finish = finish,
    .depthwise = depthwise,
    .range = range,
    .quantize = quantize,
    .dequantize = dequantize,
    .binary = binary,
    .look_up = look_up,
};
