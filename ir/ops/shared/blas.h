/* The reference operators' matrix product. */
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
