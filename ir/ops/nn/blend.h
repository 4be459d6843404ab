/* Weighted sums of scattered pixels, taken alike in each channel of a float32 or float64 image. */
#pragma once

#include "ir/value/tensor.h"

typedef struct {
    int64_t offset; /* in a plane */
    double weight;
} Tap;

typedef struct {
    const Tap *taps;
    const int64_t *ends; /* of each sum's taps, which follow those of the sum before */
    int64_t count;
} Blends;

typedef struct {
    void *first;
    int64_t pitch; /* in elements */
} Planes;

/* Sum i of a channel goes to element i of that channel's plane in `to`. */
void blend_planes(const Blends *blends, DType dtype, int64_t channels, Planes to, Planes from);
