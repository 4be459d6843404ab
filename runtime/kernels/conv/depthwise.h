/* Convolution whose groups are narrower than a vector, so that lanes are input channels. */
#pragma once

#include "runtime/kernels/epilogue.h"
#include "runtime/kernels/slide.h"

/* A part of one line of outputs. */
typedef struct DepthwiseLine {
    const float *x;       /* the first line of the input that the window touches */
    size_t lines, x_step; /* how many it touches, and the floats between them */
    const float *weights; /* for those lines: [line][tap][group width][channel] */
    size_t group_width;   /* a power of two */
    Slide across;
    size_t first;             /* output of the line */
    Block out;                /* pixels by all channels */
    const Epilogue *epilogue; /* or NULL */
} DepthwiseLine;

typedef struct DepthwiseKernels {
    void (*line)(const DepthwiseLine *line);
} DepthwiseKernels;

KERNEL_FAMILY(DepthwiseKernels, depthwise_kernels)
