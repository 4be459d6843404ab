/* A Resize, resolved: which inputs each output of an axis blends, and how. It all raises. */
#pragma once

#include "ir/graph/expr.h"

typedef enum { RESIZE_NEAREST, RESIZE_LINEAR, RESIZE_CUBIC } ResizeMode;

/* A fraction, so that a coordinate takes one division, which never misses a whole or a half. */
typedef struct {
    double above, below;
} ResizeScale;

typedef struct {
    int64_t input, output;
    ResizeScale scale;
    bool in_float32;             /* the scale is one of `scales`, not a ratio of sizes */
    double crop_begin, crop_end; /* 0 and 1 but in tf_crop_and_resize */
} ResizeAxis;

typedef struct {
    const Attrs *attrs;
    int rank;
    ResizeAxis axes[MAX_RANK];
} Resizing;

/* Output o is the sum over k < count[o] of  weights[o * width + k] * input[first[o] + k].
 * A count of 0 means the extrapolation value. */
typedef struct {
    int64_t width;
    int64_t *first, *count;
    double *weights;
} ResizeTaps;

/* Also checks the other attributes that name a choice. */
ResizeMode resize_mode(const Attrs *attrs);
bool resize_crops(const Attrs *attrs);

/* Any of the three may be NULL or empty. Where `x` is unknown, so may the outputs be. */
Resizing resizing_of(const Attrs *attrs, const Shape *x, const Tensor *roi, const Tensor *scales,
                     const Tensor *sizes);

bool resize_keeps_axis(const Resizing *resizing, int axis);
ResizeTaps resize_taps(Arena *arena, const Resizing *resizing, int axis);

/* The weight of the cubic convolution kernel with parameter `a` at a distance, and its slope. */
double cubic_weight(double distance, double a);
double cubic_slope(double distance, double a);
