/* Finding a panel of codes, and loading its scales and zero points. */
#pragma once

#include "runtime/kernels/isa/floats.h"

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
    if (__builtin_expect(format == FORMAT_FLOAT32, 1))
        return load_floats(FORMAT_FLOAT32, panel, row * width + j);
    if (format <= FORMAT_BFLOAT16)
        return load_floats(format, panel, row * width + j);
    unsigned shift = formats[format].shift, bits = formats[format].bits;
    vu cell = vu_load(panel + 4 * ((row >> shift) * width + j));
    return vf_of(cell >> (unsigned)(row * bits % 32) & ((1U << bits) - 1));
}

VEC_INLINE Decoding decoding_of(const Scaling *s, Panel panel, size_t width, size_t block, size_t j)
{
    return (Decoding){row_of(panel.scales, s->scales.format, width, block, j),
                      panel.zero_points
                          ? row_of(panel.zero_points, s->zero_points.format, width, block, j)
                          : vf_set(s->zero_point)};
}

/* The scales are a stream of their own, which is too thin for the hardware to follow. Blocks past
 * the last are those of later panels. */
VEC_INLINE void prefetch_scales(const Scaling *s, Panel panel, size_t width, size_t block)
{
    size_t bytes = s->scales.format == FORMAT_FLOAT32 ? 4 : 2;
    prefetch_span((uintptr_t)panel.scales + block * width * bytes, width * 4);
}
