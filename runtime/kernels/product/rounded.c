#include "runtime/kernels/product/rounded.h"

#include <math.h>
#include <string.h>

#include "ir/support/stop.h"
#include "runtime/cpu/cpu.h"

/* A sum times the scale of a column with a larger norm could overflow. */
static const double LARGEST_NORM = 0x1p100;

static size_t cells_in_row(size_t k)
{
    return divide_up(k, 2) + divide_up(k, ROUNDED_BLOCK);
}

/* The costs are counted in what one multiplication saves. */
bool rounding_pays(size_t m, size_t n, size_t k, bool gathers)
{
    enum { OF_A_NUMBER = 28, OF_AN_OUTPUT = 14, OF_A_ROW = 2800 };
    size_t cost = (gathers ? 3 : 1) * OF_A_NUMBER * k + OF_AN_OUTPUT * n + OF_A_ROW;
    return m <= rounded_kernels()->most_rows && k <= ROUNDED_MAX_DEPTH && k * n >= cost;
}

/* The panels are followed by whether they can be used. */
static size_t verdict_offset(size_t k, size_t n)
{
    return panels_bytes(FORMAT_ROUNDED, 2 * cells_in_row(k), n);
}

size_t rounded_bytes(size_t k, size_t n)
{
    return verdict_offset(k, n) + sizeof(bool);
}

/* Rows `first` to `end` of one panel. False if they cannot be scaled. */
static bool pack_block(const Factor *f, const float *source, size_t first, size_t end,
                       size_t columns, size_t width, float *scales)
{
    double squares[WIDEST_PANEL] = {0}, factors[WIDEST_PANEL] = {0};
    float largest[WIDEST_PANEL] = {0};
    for (size_t i = first; i < end; i++) {
        const float *row = source + factor_row(f, i);
        for (size_t j = 0; j < columns; j++) {
            float size = fabsf(row[j * f->n_stride]);
            squares[j] += (double)size * size;
            largest[j] = size > largest[j] ? size : largest[j];
        }
    }
    for (size_t j = 0; j < columns; j++) {
        if (!(sqrt(squares[j]) <= LARGEST_NORM))
            return false;
        float scale =
            (float)fmax(sqrt(squares[j]) / ROUNDED_B_NORM, largest[j] / (INT16_MAX - 1.0));
        scales[j] = isnormal(scale) ? scale : 0;
        factors[j] = isnormal(scale) ? 1.0 / scale : 0;
    }
    for (size_t i = first; i < end; i++) {
        const float *row = source + factor_row(f, i);
        char *pairs = (char *)(scales + (1 + (i - first) / 2) * width);
        for (size_t j = 0; j < columns; j++) {
            int16_t number = (int16_t)lrint(row[j * f->n_stride] * factors[j]);
            memcpy(pairs + (2 * j + i % 2) * sizeof number, &number, sizeof number);
        }
    }
    return true;
}

void rounded_pack(const Factor *f, const float *source, void *cells)
{
    memset(cells, 0, rounded_bytes(f->k, f->n));
    for (size_t column = 0; column < f->n; column += gemm_kernels()->panel) {
        size_t width = panel_width(f->n, column);
        for (size_t first = 0; first < f->k; first += ROUNDED_BLOCK)
            if (!pack_block(
                    f, source + column * f->n_stride, first, size_min(first + ROUNDED_BLOCK, f->k),
                    size_min(width, f->n - column), width,
                    (float *)cells + column * cells_in_row(f->k) + cells_in_row(first) * width))
                return;
    }
    ((bool *)cells)[verdict_offset(f->k, f->n)] = true;
}

Panels rounded_panels(const void *cells, size_t k, size_t n, const Panels *exact)
{
    if (!((const bool *)cells)[verdict_offset(k, n)])
        return *exact;
    return (Panels){cells, FORMAT_ROUNDED, .padding = 2 * cells_in_row(k) - k, .exact = exact};
}

static size_t row_bytes(const Gemm *g)
{
    return spread_row_bytes(cells_in_row(g->k) * sizeof(float));
}

static Rows prepare(const Gemm *g, Rows given, size_t count, char *to)
{
    const RoundedKernels *kernels = rounded_kernels();
    Rows rows = {to, row_bytes(g), cpu.has_dot[kernel_isa] ? kernels->dot_tile : kernels->tile,
                 GEMM_ROWS};
    bool *declined = (bool *)(to + count * rows.stride);
    for (size_t r = 0; r < count && !stop_due(g->k / 8); r++) {
        declined[r] = !kernels->round_row(to + r * rows.stride,
                                          (const float *)(given.data + r * given.stride), g->k);
        if (declined[r])
            rows.declined = declined;
    }
    return rows;
}

const IntegerRules rounded_rules = {sizeof(float), row_bytes, prepare};
