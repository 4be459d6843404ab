/* Packing, which only moves numbers and so can be undone. */
#include "runtime/kernels/product/panels.h"

#include <string.h>

#include "ir/support/stop.h"
#include "runtime/cpu/sizes.h"
#include "runtime/kernels/product/gemm.h"

size_t panel_width(size_t n, size_t column)
{
    const GemmKernels *kernels = gemm_kernels();
    return size_min(kernels->panel, (n - column + kernels->lanes - 1) & ~(kernels->lanes - 1));
}

size_t gemm_packed_count(size_t k, size_t n)
{
    return k * round_up(n, gemm_kernels()->lanes);
}

size_t panels_bytes(Format format, size_t k, size_t n)
{
    return gemm_packed_count(cells_down(format, k), n) * cell_bytes(format);
}

void gemm_pack(float *packed, const float *b, size_t k_stride, size_t n_stride, size_t k, size_t n)
{
    const GemmKernels *kernels = gemm_kernels();
    for (size_t j = 0; j < n && k > 0 && !stop_due(4 * k); j += kernels->panel)
        EACH_STRETCH(i, end, k)
            kernels->pack_panel(packed + j * k + i * panel_width(n, j),
                                b + i * k_stride + j * n_stride, k_stride, n_stride, end - i,
                                size_min(kernels->panel, n - j));
}

void gemm_unpack(float *b, const float *packed, size_t k_stride, size_t n_stride, size_t k,
                 size_t n)
{
    size_t panel = gemm_kernels()->panel;
    for (size_t first = 0; first < n; first += panel) {
        size_t width = panel_width(n, first), columns = size_min(panel, n - first);
        for (size_t i = 0; i < k; i++)
            for (size_t j = 0; j < columns; j++)
                memcpy(b + i * k_stride + (first + j) * n_stride,
                       packed + first * k + i * width + j, sizeof *b);
    }
}

#define INLINE static inline __attribute__((always_inline))

INLINE uint32_t mask_of(size_t bits)
{
    return UINT32_MAX >> (32 - bits);
}

INLINE uint32_t read_bits(const void *from, size_t index, size_t bits)
{
    uint32_t number = 0;
    memcpy(&number, (const char *)from + index * bits / 8, divide_up(bits, 8));
    return number >> index * bits % 8 & mask_of(bits);
}

INLINE void write_bits(void *to, size_t index, size_t bits, uint32_t number)
{
    uint8_t *first = (uint8_t *)to + index * bits / 8;
    size_t shift = index * bits % 8;
    if (bits < 8)
        number = (*first & ~(mask_of(bits) << shift)) | (number & mask_of(bits)) << shift;
    memcpy(first, &number, divide_up(bits, 8));
}

/* One panel, from `from` to `to`. The cells are the latter if it packs. */
INLINE void move_panel(Factor f, const void *from, void *to, size_t column, bool packs,
                       size_t source_bits)
{
    const size_t bits = formats[f.format].bits, each = (size_t)1 << formats[f.format].shift;
    const size_t cell_bits = source_bits == 16 ? 16 : 32, down = cells_down((Format)f.format, f.k);
    const size_t width = panel_width(f.n, column), columns = size_min(width, f.n - column);
    for (size_t i = 0, at = column * down; i < f.k && !stop_due(each * width); i += each) {
        size_t rows[16], count = size_min(each, f.k - i);
        for (size_t r = 0; r < count; r++)
            rows[r] = factor_row(&f, i + r) + column * f.n_stride;
        for (size_t j = 0; j < width; j++, at++) {
            uint32_t cell = packs ? 0 : read_bits(from, at, cell_bits);
            for (size_t r = 0; r < count && j < columns; r++) {
                size_t index = (rows[r] + j * f.n_stride) ^ f.is_swapped;
                if (packs)
                    cell |=
                        ((read_bits(from, index, source_bits) + (uint32_t)f.offset) & mask_of(bits))
                        << r * bits;
                else
                    write_bits(to, index, source_bits,
                               (cell >> r * bits & mask_of(bits)) - (uint32_t)f.offset);
            }
            if (packs)
                write_bits(to, at, cell_bits, cell);
        }
    }
}

INLINE void move_numbers(const Factor *f, const void *from, void *to, bool packs)
{
    for (size_t column = 0; column < f->n && !stop_due(1); column += gemm_kernels()->panel)
        _Pragma("GCC unroll 5") for (size_t bits = 2; bits <= 32; bits *= 2)
        {
            if (f->source_bits == bits)
                move_panel(*f, from, to, column, packs, bits);
        }
}

/* Whether the source has the cells ready made, so that they can be moved as floats are. */
static bool has_whole_cells(const Factor *f)
{
    size_t each = (size_t)1 << formats[f->format].shift;
    return f->source_bits * each == 32 && f->run == f->k && !f->offset && !f->is_swapped &&
           (each == 1 || (f->k_stride == 1 && f->k % each == 0 && f->n_stride % each == 0));
}

void panels_pack(const Factor *f, const void *source, void *cells)
{
    unsigned shift = formats[f->format].shift;
    if (has_whole_cells(f))
        gemm_pack(cells, source, f->k_stride, f->n_stride >> shift, f->k >> shift, f->n);
    else
        move_numbers(f, source, cells, true);
}

void panels_unpack(const Factor *f, const void *cells, void *source)
{
    unsigned shift = formats[f->format].shift;
    if (has_whole_cells(f))
        gemm_unpack(source, cells, f->k_stride, f->n_stride >> shift, f->k >> shift, f->n);
    else
        move_numbers(f, cells, source, false);
}
