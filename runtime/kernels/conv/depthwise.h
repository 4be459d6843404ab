/* Convolution whose groups are narrower than a vector, so that lanes are input channels. */
#pragma once

#include "runtime/kernels/product/epilogue.h"
#include "runtime/kernels/product/slide.h"

enum { DEPTHWISE_LINES = 8 };

/* What one line of outputs reads. */
typedef struct DepthwiseLine {
    const float *x;       /* the first line of the input that its windows touch */
    size_t height;        /* how many they touch */
    const float *weights; /* for those lines: [line][tap][group width][channel] */
} DepthwiseLine;

/* A rectangle of outputs. */
typedef struct DepthwiseArea {
    DepthwiseLine lines[DEPTHWISE_LINES];
    size_t line_count;
    size_t channels;
    size_t x_pitch;     /* floats between the lines under a window */
    size_t line_pixels; /* between lines of outputs */
    size_t group_width; /* a power of two */
    size_t window;      /* the weights of one channel */
    Slide across;
    size_t first;             /* output of each line */
    Block first_line;         /* whole groups of channels */
    const Epilogue *epilogue; /* or NULL */
} DepthwiseArea;

typedef struct DepthwiseKernels {
    void (*run)(const DepthwiseArea *area);
} DepthwiseKernels;

KERNEL_FAMILY(DepthwiseKernels, depthwise_kernels)
