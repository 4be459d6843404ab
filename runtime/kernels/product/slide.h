/* How a window slides over an image whose channels are last. */
#pragma once

#include <stdbool.h>

#include "runtime/cpu/sizes.h"

/* Images always have three axes. Those of lower rank start with SLIDE_NONE. */
enum { SLIDE_DEPTH, SLIDE_HEIGHT, SLIDE_WIDTH, SLIDE_AXES };

/* Tap t of output o reads input o * stride + t * dilation - pad. */
typedef struct Slide {
    size_t input, output;
    size_t taps, stride, dilation;
    ptrdiff_t pad;
} Slide;

#define SLIDE_NONE ((Slide){1, 1, 1, 1, 1, 0})

typedef struct TapRange {
    size_t first, count;
    size_t input; /* that the first of them reads */
} TapRange;

static inline ptrdiff_t slide_start(const Slide *s, size_t output)
{
    return (ptrdiff_t)(output * s->stride) - s->pad;
}

/* The taps of one output that miss the padding. */
static inline TapRange slide_taps(const Slide *s, size_t output)
{
    ptrdiff_t start = slide_start(s, output), room = (ptrdiff_t)s->input - start;
    size_t first = start < 0 ? (size_t)-start : 0, end = room > 0 ? (size_t)room : 0;
    if (s->dilation > 1) {
        first = divide_up(first, s->dilation);
        end = divide_up(end, s->dilation);
    }
    end = size_min(end, s->taps);
    if (first >= end)
        return (TapRange){0};
    return (TapRange){first, end - first, (size_t)(start + (ptrdiff_t)(first * s->dilation))};
}

/* How many outputs have windows that miss the padding, from one that does. */
static inline size_t slide_whole_windows(const Slide *s, size_t output)
{
    size_t room = s->input - 1 - (size_t)slide_start(s, output) - (s->taps - 1) * s->dilation;
    return size_min(room / s->stride + 1, s->output - output);
}

static inline bool slide_is_identity(const Slide *s)
{
    return s->taps == 1 && s->stride == 1 && s->pad == 0 && s->input == s->output;
}

#define SLIDE_PRODUCT(axes, field) ((axes)[0].field * (axes)[1].field * (axes)[2].field)

typedef struct Pixel {
    size_t image, at[SLIDE_AXES];
} Pixel;

static inline Pixel output_pixel(const Slide *axes, size_t index)
{
    Pixel pixel;
    for (int i = SLIDE_AXES - 1; i >= 0; i--) {
        pixel.at[i] = index % axes[i].output;
        index /= axes[i].output;
    }
    pixel.image = index;
    return pixel;
}

/* Moves on by `count` outputs, at most to the start of the next line. */
static inline void pixel_advance(Pixel *pixel, const Slide *axes, size_t count)
{
    for (int i = SLIDE_AXES - 1; i >= 0; i--, count = 1) {
        pixel->at[i] += count;
        if (pixel->at[i] < axes[i].output)
            return;
        pixel->at[i] = 0;
    }
    pixel->image++;
}

/* The index of the first pixel of a line of the input. */
static inline size_t input_line(const Slide *axes, size_t image, size_t depth, size_t height)
{
    return ((image * axes[SLIDE_DEPTH].input + depth) * axes[SLIDE_HEIGHT].input + height) *
           axes[SLIDE_WIDTH].input;
}
