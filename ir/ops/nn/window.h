/* The geometry of a sliding window, with auto_pad, ceil_mode and the defaults resolved.
 * On each axis, tap k of output o reads input  o * stride - pad_begin + k * dilation,  and that sum
 * never overflows. Everything here raises on attributes and shapes that do not fit together. */
#pragma once

#include "ir/graph/builder.h"

enum { MAX_SPATIAL_RANK = MAX_RANK - 2 };

/* No stride, dilation, pad or kernel_shape attribute is larger. */
#define MAX_WINDOW_ATTR ((int64_t)INT32_MAX)

/* Sizes are unknown (negative) where the shapes' are, and the pads mean nothing then. */
typedef struct {
    int64_t input, output;
    int64_t kernel, stride, dilation;
    int64_t pad_begin, pad_end; /* with ceil_mode the last window may reach past pad_end */
} WindowAxis;

typedef struct {
    int rank; /* spatial axes, or UNKNOWN_RANK */
    int64_t batch, groups;
    int64_t in_channels, out_channels; /* of all groups together */
    WindowAxis axes[MAX_SPATIAL_RANK];
} Window;

/* Attribute lists to start an ATTR_SPECS with. */
#define SLIDING_ATTRS                            \
    {"strides", ATTR_INTS}, {"pads", ATTR_INTS}, \
    {                                            \
        "dilations", ATTR_INTS                   \
    }
#define CONV_ATTRS                                                         \
    SLIDING_ATTRS, {"auto_pad", ATTR_STRING}, {"kernel_shape", ATTR_INTS}, \
    {                                                                      \
        "group", ATTR_INT                                                  \
    }

Window window_of_conv(const Attrs *attrs, const Shape *x, const Shape *weights);
Window window_of_pool(const Attrs *attrs, const Shape *x);

/* The window of the Conv whose transpose this is: its input is ConvTranspose's result and its
 * output is `x`. output_padding is taken off pad_end, which can make that negative. */
Window window_of_conv_transpose(const Attrs *attrs, const Shape *x, const Shape *weights);

Shape window_input_shape(const Window *window); /* [batch, channels, spatial...] */
Shape window_output_shape(const Window *window);
Shape window_kernel_shape(const Window *window); /* spatial axes only */

/* Products over the spatial axes. */
int64_t window_input_size(const Window *window);
int64_t window_output_size(const Window *window);
int64_t window_tap_count(const Window *window);

/* kernel_shape, strides, dilations, pads and group, spelled out. Negative pads become 0. */
const Attrs *window_attrs(Builder *b, const Window *window);

/* How many inputs a window covers from its first tap to its last. */
static inline int64_t window_extent(const WindowAxis *axis)
{
    return (axis->kernel - 1) * axis->dilation + 1;
}

typedef struct {
    int64_t begin, end; /* begin <= end */
} IndexRange;

/* The i in [0, count) for which 0 <= start + i * pitch < size. The pitch is positive. */
static inline IndexRange multiples_within(int64_t start, int64_t pitch, int64_t count, int64_t size)
{
    int64_t begin = start >= 0 ? 0 : (-start - 1) / pitch + 1;
    int64_t end = start >= size ? 0 : MIN(count, (size - 1 - start) / pitch + 1);
    return (IndexRange){MIN(begin, end), end};
}

/* The taps of one output, and the outputs of one tap, that fall on the input and not on padding. */
static inline IndexRange window_taps_inside(const WindowAxis *axis, int64_t output)
{
    return multiples_within(output * axis->stride - axis->pad_begin, axis->dilation, axis->kernel,
                            axis->input);
}

static inline IndexRange window_outputs_inside(const WindowAxis *axis, int64_t tap)
{
    return multiples_within(tap * axis->dilation - axis->pad_begin, axis->stride, axis->output,
                            axis->input);
}
