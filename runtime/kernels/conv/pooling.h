/* Pooling and its gradient in float32, on images whose channels are last. */
#pragma once

#include "runtime/cpu/dispatch.h"
#include "runtime/kernels/product/slide.h"

typedef enum PoolingKind {
    POOLING_MAX, /* the first of equals wins, and NaN wins only as the first of a window of them */
    POOLING_SUM,
    POOLING_MEAN,        /* of the inputs under the window */
    POOLING_PADDED_MEAN, /* of the inputs and the padding */
} PoolingKind;

typedef struct Pooling {
    PoolingKind kind;
    size_t batch, channels;
    Slide axes[SLIDE_AXES];
    ptrdiff_t pad_end[SLIDE_AXES]; /* for POOLING_PADDED_MEAN; a window may reach past it */
} Pooling;

/* `workers` is pool_size(), or 1 to stay on this thread. */
void pooling_run(const Pooling *pooling, const float *x, float *y, size_t workers);

/* Only POOLING_MAX reads x. */
void pooling_gradient(const Pooling *pooling, const float *x, const float *dy, float *dx);

/* Some channels of a run of outputs. */
typedef struct PoolingPart {
    const Pooling *pooling;
    size_t first, count;
    size_t channel, channels;
} PoolingPart;

typedef struct PoolingKernels {
    void (*forward)(const PoolingPart *part, const float *x, float *y);
    void (*backward)(const PoolingPart *part, const float *x, const float *dy,
                     float *dx); /* adds */
} PoolingKernels;

KERNEL_FAMILY(PoolingKernels, pooling_kernels)
