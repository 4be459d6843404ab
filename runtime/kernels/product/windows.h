/* A convolution as a product: the windows over an image are gathered into the rows of A. */
#pragma once

#include <stdint.h>

#include "runtime/kernels/product/slide.h"

/* Over [batch, height, width] pixels, of each of which a window takes the first `run_bytes`. */
typedef struct Windows {
    Slide y, x;
    size_t pixel_bytes, run_bytes;
    uint8_t padding; /* every byte of what lies outside */
} Windows;

/* Where a tap falls on the input. Padding is at or past `input`, as what is negative wraps. */
static inline size_t tap_input(const Slide *s, size_t output, size_t tap)
{
    return (size_t)slide_start(s, output) + tap * s->dilation;
}

/* How many outputs from `first` on, up to `limit`, have no tap on the padding; or else 0. */
static inline size_t outputs_inside(const Slide *s, size_t first, size_t limit)
{
    if (tap_input(s, first, 0) >= s->input || tap_input(s, first, s->taps - 1) >= s->input)
        return 0;
    return size_min(limit, slide_whole_windows(s, first));
}

/* Writes `count` windows from that of output pixel `first`, and up to 64 bytes past each. */
void gather_windows(const Windows *w, const void *images, size_t first, size_t count, char *to,
                    size_t stride);
