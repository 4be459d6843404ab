/* Products through OpenBLAS. They raise if a stop is due, or if it cannot have its buffer. */
#pragma once

#include "ir/value/dtype.h"

typedef struct {
    void *data;
    int64_t pitch; /* between the rows in memory */
    bool transposed;
} BlasMatrix;

/* c[rows, width] = a[rows, depth] b[depth, width] + keep * c, in float32 or float64. */
void blas_multiply(DType dtype, int64_t rows, int64_t width, int64_t depth, BlasMatrix a,
                   BlasMatrix b, double keep, BlasMatrix c);

/* y[rows] += a[rows, depth] x[depth], in float32. */
void blas_add_product(int64_t rows, int64_t depth, BlasMatrix a, const float *x, float *y);

/* Calls that hold a buffer at one time. Any more wait for their turn. */
enum { BLAS_MOST_CALLERS = 64 };
