/* Kernels that need a whole row before they can answer: softmax, normalisations, reductions. */
#pragma once

#include <stddef.h>

#include "runtime/cpu/dispatch.h"

/* A dense tensor seen as [outer, length, inner], worked on along `length`, which is not 0. */
typedef struct AxisShape {
    size_t outer, length, inner;
} AxisShape;

typedef enum Reduction {
    REDUCTION_SUM,
    REDUCTION_MEAN,
    REDUCTION_MAX,
    REDUCTION_MIN,
} Reduction;

/* y = (x - mean) / sqrt(variance + epsilon) * scale + bias, for each row.
 *
 * A row is `channels` runs of `run` elements, and each run has one scale and one bias. Rows take
 * turns through `groups` sets of these. LayerNorm has runs of 1 and one group; InstanceNorm has
 * one channel to a row. */
typedef struct Normalization {
    size_t rows, groups, channels, run;
    bool centres; /* false for RMSNorm, which takes the mean to be 0 */
    float epsilon;
    const float *scale, *bias; /* [groups][channels], or NULL */
} Normalization;

/* All of these run on the pool. But for a reduction, y may be x. */
void softmax(float *y, const float *x, AxisShape shape, bool logarithm);
/* Along the last axis, from the softmax y. dx may be dy, but not y. */
void softmax_gradient(float *dx, const float *y, const float *dy, AxisShape shape);
void normalize(float *y, const float *x, const Normalization *norm);
/* Of a norm with no scale. dx may be x, but not dy. */
void normalize_gradient(float *dx, const float *x, const float *dy, const Normalization *norm);
void reduce_axis(float *y, const float *x, AxisShape shape, Reduction reduction);

typedef struct RowKernels {
    size_t lanes;
    void (*softmax_rows)(float *y, const float *x, size_t rows, size_t length, bool logarithm);
    /* Along the rows of at most `lanes` adjacent columns. */
    void (*softmax_columns)(float *y, const float *x, size_t length, size_t stride, size_t columns,
                            bool logarithm);
    /* One short part of a softmax whose rows come in parts. Raises each peak to cover its row,
     * replaces x with exp(x - peak), or zeros while the peak is -infinity, and gives each row's
     * sum. */
    void (*exponentiate)(float *x, size_t stride, size_t rows, size_t length, float *peaks,
                         float *sums);
    /* The sum of exp((x - peak) * factor) over each x >= least of a short row. The peak is finite
     * and covers the row, and the factor is finite and above 0. */
    float (*softmax_mass)(const float *x, size_t length, float least, float peak, float factor);
    void (*softmax_gradient_row)(float *dx, const float *y, const float *dy, size_t length);
    void (*scale_row)(float *x, size_t length, float factor);
    void (*normalize_rows)(float *y, const float *x, const Normalization *norm, size_t begin,
                           size_t end);
    void (*normalize_gradient_row)(float *dx, const float *x, const float *dy,
                                   const Normalization *norm);
    void (*reduce_rows)(float *y, const float *x, size_t rows, size_t length, Reduction reduction);
    /* Along the rows of at most REDUCE_COLUMNS adjacent columns. */
    void (*reduce_columns)(float *y, const float *x, size_t length, size_t stride, size_t columns,
                           Reduction reduction);
} RowKernels;

enum { REDUCE_COLUMNS = 256 };

KERNEL_FAMILY(RowKernels, row_kernels)
