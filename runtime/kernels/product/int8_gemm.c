#include "runtime/kernels/product/int8_gemm.h"

#include <stdlib.h>
#include <string.h>

#include "ir/support/stop.h"

enum { CACHE_LINE = 64, FINISH_ROWS = 4 * INT8_MAX_ROWS };

const Int8Multiplier *int8_multiplier(void)
{
    /* Asking the CPU can trap to a hypervisor, so each answer is kept: 1 for no and 2 for yes. */
    static _Atomic char answers[KERNEL_ISA_COUNT];
    if (!answers[kernel_isa]) {
        const char *wanted = getenv("INFERD_INT8_DOT");
        answers[kernel_isa] =
            (char)(1 + (int8_kernels()->has_dot() && !(wanted && !strcmp(wanted, "0"))));
    }
    return answers[kernel_isa] == 2 ? &int8_kernels()->dot : &int8_kernels()->widening;
}

static size_t panels_bytes(size_t k, size_t n)
{
    return round_up(k, 4) * round_up(n, int8_kernels()->lanes);
}

size_t int8_packed_bytes(size_t k, size_t n)
{
    return round_up(panels_bytes(k + 4, n), CACHE_LINE);
}

const int32_t *int8_column_sums(const int8_t *packed, size_t k, size_t n)
{
    return (const int32_t *)(packed + panels_bytes(k, n));
}

static size_t panel_width(size_t n, size_t first)
{
    return size_min(int8_kernels()->panel, round_up(n - first, int8_kernels()->lanes));
}

/* Runs the statement for each element, which is at `plain` in B and at `packed_at` once packed. */
#define EACH_ELEMENT(f, statement)                                                          \
    for (size_t j = 0; j < (f)->n && !stop_due((f)->k); j++) {                              \
        size_t within = j % int8_kernels()->panel, width = panel_width((f)->n, j - within); \
        size_t column = (j - within) * round_up((f)->k, 4) + within * 4;                    \
        for (size_t i = 0, tap = 0; i < (f)->k; tap++)                                      \
            for (size_t channel = 0; channel < (f)->run; channel++, i++) {                  \
                size_t plain = channel * (f)->k_stride + tap + j * (f)->n_stride;           \
                size_t packed_at = column + (i & ~(size_t)3) * width + i % 4;               \
                statement;                                                                  \
            }                                                                               \
    }

void int8_pack(int8_t *packed, const uint8_t *b, const Int8Factor *factor)
{
    const Int8Factor f = *factor;
    const Int8Kernels *kernels = int8_kernels();
    int32_t *sums = (int32_t *)(packed + panels_bytes(f.k, f.n));
    if (f.n_stride == 1 && f.run == f.k) {
        for (size_t j = 0; j < f.n && !stop_due(f.k); j += kernels->panel)
            kernels->pack_panel(packed + j * round_up(f.k, 4), sums + j, b + j, f.k_stride, f.k,
                                size_min(kernels->panel, f.n - j), (uint8_t)f.flip);
        return;
    }
    memset(packed, 0, int8_packed_bytes(f.k, f.n));
    EACH_ELEMENT(&f, ((uint32_t *)sums)[j] +=
                     (uint32_t)(packed[packed_at] = (int8_t)(b[plain] ^ f.flip)))
}

void int8_unpack(uint8_t *b, const int8_t *packed, const Int8Factor *factor)
{
    EACH_ELEMENT(factor, b[plain] = (uint8_t)((uint8_t)packed[packed_at] ^ factor->flip))
}

/* An odd number of cache lines, so that the rows of a tile do not compete for one set. It leaves
 * room for what copy_runs may write past a row. */
static size_t row_bytes(const Int8Multiplier *multiplier, size_t k)
{
    return (divide_up(round_up(k, 4) * multiplier->growth + INT8_MAX_PANEL, CACHE_LINE) | 1) *
           CACHE_LINE;
}

size_t int8_gemm_scratch(const Int8Multiplier *multiplier, size_t k, size_t rows)
{
    return round_up(rows * (row_bytes(multiplier, k) + sizeof(int32_t)), CACHE_LINE);
}

/* Where a tap falls on the input. Padding is at or past `input`, as what is negative wraps. */
static size_t tap_place(const Int8Axis *axis, size_t output, size_t tap)
{
    return output * axis->stride + tap * axis->dilation - axis->pad;
}

/* How many outputs from `first` on, up to `limit`, have no tap on the padding; or else 0. */
static size_t inner_outputs(const Int8Axis *axis, size_t first, size_t limit)
{
    size_t last_tap = tap_place(axis, first, axis->kernel - 1);
    if (tap_place(axis, first, 0) >= axis->input || last_tap >= axis->input)
        return 0;
    return size_min(limit, (axis->input - 1 - last_tap) / axis->stride + 1);
}

/* Gathers the windows of neighbouring pixels whose taps meet the padding alike. */
static void gather_pixels(const Int8Gemm *g, size_t line, size_t x, size_t count, bool inner,
                          uint8_t *to, size_t stride)
{
    const Int8Windows *w = g->windows;
    const uint8_t *image = g->a + line / w->y.output * w->y.input * w->x.input * w->channels;
    size_t joined = inner && w->x.dilation == 1 && w->run == w->channels ? w->x.kernel : 1;
    size_t bytes = joined * w->run, y = line % w->y.output;
    for (size_t ky = 0; ky < w->y.kernel && !stop_due(count * w->x.kernel * w->run); ky++)
        for (size_t kx = 0; kx < w->x.kernel; kx += joined, to += bytes) {
            size_t from_y = tap_place(&w->y, y, ky), from_x = tap_place(&w->x, x, kx);
            if (from_y < w->y.input && from_x < w->x.input)
                int8_kernels()->copy_runs(to, stride,
                                          image + (from_y * w->x.input + from_x) * w->channels,
                                          w->x.stride * w->channels, bytes, count);
            else
                for (size_t i = 0; i < count; i++)
                    memset(to + i * stride, g->a_code.zero_point ^ g->a_code.flip, bytes);
        }
}

static void gather_windows(const Int8Gemm *g, size_t row, size_t rows, uint8_t *to, size_t stride)
{
    const Int8Axis *axis = &g->windows->x;
    for (size_t done = 0, count; done < rows; done += count) {
        size_t line = (row + done) / axis->output, x = (row + done) % axis->output;
        size_t inner = inner_outputs(axis, x, size_min(rows - done, axis->output - x));
        count = size_max(inner, 1);
        gather_pixels(g, line, x, count, inner > 0, to + done * stride, stride);
    }
}

typedef struct {
    const uint8_t *data;
    size_t stride;
    const int32_t *sums;
} Rows;

/* A's rows as tiles take them: where they are if that will do, and otherwise in the scratch. */
static Rows rows_for_tiles(const Int8Gemm *g, size_t row, size_t rows, uint8_t *scratch)
{
    const Int8Multiplier *multiplier = g->multiplier;
    const Int8Kernels *kernels = int8_kernels();
    size_t depth = round_up(g->k, 4), stride = row_bytes(multiplier, g->k);
    uint8_t sign = multiplier->signed_a ? INT8_SIGN : 0, flip = g->a_code.flip ^ sign;
    bool sums_wanted = g->out.b_zero != NULL,
         changes = flip || multiplier->growth > 1 || sums_wanted;
    Rows given = {g->a + (g->windows ? 0 : row * g->a_stride), g->a_stride};
    if (g->windows || depth != g->k || (changes && ((uintptr_t)given.data | given.stride) % 4)) {
        if (g->windows)
            gather_windows(g, row, rows, scratch, stride);
        else
            EACH_STRETCH(begin, end, g->k)
                if (!stop_due(rows * (end - begin) / 16))
                    kernels->copy_runs(scratch + begin, stride, given.data + begin, given.stride,
                                       end - begin, rows);
        /* B is zero there, so this matters only to the sums. */
        for (size_t r = 0; r < rows && sums_wanted; r++)
            memset(scratch + r * stride + g->k, g->a_code.flip, depth - g->k);
        given = (Rows){scratch, stride};
    }
    if (!changes)
        return given;
    int32_t *sums = (int32_t *)(scratch + rows * stride);
    for (size_t r = 0; r < rows && !stop_due(depth / 16); r++) {
        uint8_t *to = scratch + r * stride;
        const uint8_t *from = given.data + r * given.stride;
        sums[r] =
            kernels->prepare(to, from, depth, g->a_code.flip, multiplier->growth, sums_wanted);
        if (sign) {
            kernels->prepare(to, to, depth, sign, 1, false);
            sums[r] = (int32_t)((uint32_t)sums[r] - (uint32_t)g->k * sign);
        }
    }
    return (Rows){scratch, stride, sums};
}

static void finish_rows(const Int8Gemm *g, const Int8Sums *s)
{
    int8_kernels()->finish(&g->out, s);
    if (g->epilogue)
        epilogue_apply(g->epilogue,
                       &(Block){(float *)g->out.data + s->row * g->out.stride + s->column,
                                g->out.stride, s->row, s->column, s->rows, s->columns});
}

/* A stretch of the depth at a time, which gives the same sums since they wrap. */
static void multiply_deep_tile(const Int8Multiplier *multiplier, const Int8Tile *tile)
{
    _Alignas(CACHE_LINE) int32_t sums[INT8_MAX_ROWS * INT8_MAX_PANEL] = {0};
    uint32_t *totals = memset(tile->sums, 0, tile->rows * INT8_MAX_PANEL * sizeof *totals);
    EACH_STRETCH(begin, end, tile->depth) {
        multiplier->tile(&(Int8Tile){tile->a + begin, tile->a_stride, tile->rows, end - begin,
                                     tile->b + begin * tile->width, tile->width, sums,
                                     .other_depth = tile->depth - (end - begin)});
        for (size_t i = 0; i < tile->rows * INT8_MAX_PANEL; i++)
            totals[i] += (uint32_t)sums[i];
    }
}

void int8_gemm_part(const Int8Gemm *g, size_t row, size_t rows, size_t column, size_t columns,
                    void *scratch)
{
    _Alignas(CACHE_LINE) int32_t sums[FINISH_ROWS * INT8_MAX_PANEL];
    const Rows a = rows_for_tiles(g, row, rows, scratch);
    size_t panel = int8_kernels()->panel, depth = round_up(g->k, 4), most = g->multiplier->rows;
    size_t tiles = divide_up(rows, most), height = rows / tiles, taller = rows % tiles;
    for (size_t j = column; j < column + columns; j += panel) {
        Int8Tile tile = {a.data, a.stride, 0, depth, g->packed + j * depth, panel_width(g->n, j)};
        tile.prefetch = (uintptr_t)tile.b + depth * tile.width;
        tile.prefetch_pitch = divide_up(4 * tile.width, size_max(tiles, 2));
        Int8Sums pending = {sums, a.sums, row, 0, j, size_min(panel, column + columns - j)};
        for (size_t t = 0; t < tiles; t++) {
            tile.rows = height + (t < taller);
            tile.sums = sums + pending.rows * INT8_MAX_PANEL;
            if (stop_due(depth + 64))
                return;
            if (depth > STOP_PERIOD)
                multiply_deep_tile(g->multiplier, &tile);
            else
                g->multiplier->tile(&tile);
            tile.prefetch += tile.prefetch_pitch * depth / 4;
            pending.rows += tile.rows;
            if (t + 1 < tiles)
                tile.a += tile.rows * a.stride;
            if (pending.rows + most <= FINISH_ROWS && t + 1 < tiles)
                continue;
            pending.row_sums = a.sums ? a.sums + (pending.row - row) : NULL;
            finish_rows(g, &pending);
            pending.row += pending.rows;
            pending.rows = 0;
        }
    }
}

/* The pointers of the taps, and an input row of padding for them to point at. */
size_t int8_depthwise_scratch(const Int8Windows *w)
{
    return round_up(w->y.kernel * w->x.kernel * sizeof(uint8_t *) + w->x.input * w->channels,
                    CACHE_LINE);
}

void int8_depthwise_row(const Int8Gemm *g, const int32_t *weights, size_t row, void *scratch)
{
    const Int8Windows *w = g->windows;
    size_t tap_count = w->y.kernel * w->x.kernel, y = row % w->y.output;
    size_t line_bytes = w->x.input * w->channels;
    const uint8_t **taps = scratch, *image = g->a + row / w->y.output * w->y.input * line_bytes;
    const uint8_t *padding = memset(taps + tap_count, g->a_code.zero_point ^ g->a_code.flip,
                                    inner_outputs(&w->y, y, 1) ? w->channels : line_bytes);
    Int8Depthwise d = {taps,    tap_count,     w->channels, 0, w->x.stride * w->channels,
                       weights, g->a_code.flip};
    size_t pixel_work = tap_count * divide_up(w->channels, 16), most = 4 + STOP_PERIOD / pixel_work;
    for (size_t x = 0; x < w->x.output && !stop_due(d.pixels * pixel_work); x += d.pixels) {
        for (size_t ky = 0; ky < w->y.kernel; ky++)
            for (size_t kx = 0; kx < w->x.kernel; kx++) {
                size_t from_y = tap_place(&w->y, y, ky), from_x = tap_place(&w->x, x, kx);
                taps[ky * w->x.kernel + kx] =
                    from_y < w->y.input && from_x < w->x.input
                        ? image + from_y * line_bytes + from_x * w->channels
                        : padding;
            }
        d.pixels = size_max(inner_outputs(&w->x, x, size_min(w->x.output - x, most)), 1);
        d.row = row * w->x.output + x;
        int8_kernels()->depthwise(&d, &g->out);
    }
}
