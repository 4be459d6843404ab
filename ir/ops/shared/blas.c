/* Nothing interrupts a call of OpenBLAS, so products are halved until each takes milliseconds. */
#include "ir/ops/shared/blas.h"

#include <cblas.h>
#include <inttypes.h>
#include <limits.h>

#include "ir/support/memory.h"
#include "ir/support/stop.h"

enum {
    MOST_MULTIPLIES = 1 << 28,
    MOST_VECTOR_MULTIPLIES = 1 << 22,
    NARROWEST = 32, /* a shorter side saves no time, which then goes to reading memory */
};

static int blas_size(int64_t size)
{
    if (size > INT_MAX)
        raise_error(ERR_UNSUPPORTED, "a matrix side of %" PRId64 " is too large", size);
    return (int)size;
}

static BlasMatrix part_from(DType dtype, BlasMatrix m, int64_t row, int64_t column)
{
    int64_t offset = m.transposed ? column * m.pitch + row : row * m.pitch + column;
    m.data = (char *)m.data + (size_t)offset * dtype_size(dtype);
    return m;
}

static int64_t half_of(int64_t side)
{
    return side / 2 / NARROWEST * NARROWEST;
}

static void multiply_at_once(DType dtype, int m, int n, int k, BlasMatrix a, BlasMatrix b,
                             double keep, BlasMatrix c)
{
    enum CBLAS_TRANSPOSE form_a = a.transposed ? CblasTrans : CblasNoTrans;
    enum CBLAS_TRANSPOSE form_b = b.transposed ? CblasTrans : CblasNoTrans;
    int lda = blas_size(a.pitch), ldb = blas_size(b.pitch), ldc = blas_size(c.pitch);
    if (dtype == DT_F32)
        cblas_sgemm(CblasRowMajor, form_a, form_b, m, n, k, 1, a.data, lda, b.data, ldb,
                    (float)keep, c.data, ldc);
    else
        cblas_dgemm(CblasRowMajor, form_a, form_b, m, n, k, 1, a.data, lda, b.data, ldb, keep,
                    c.data, ldc);
}

void blas_multiply(DType dtype, int64_t rows, int64_t width, int64_t depth, BlasMatrix a,
                   BlasMatrix b, double keep, BlasMatrix c)
{
    double multiplies = (double)MAX(rows, NARROWEST) * (double)MAX(width, NARROWEST) *
                        (double)MAX(depth, NARROWEST);
    int64_t longest = MAX(MAX(rows, width), depth), half = half_of(longest), rest = longest - half;
    if (multiplies <= MOST_MULTIPLIES) {
        stop_check((int64_t)multiplies / NARROWEST);
        multiply_at_once(dtype, (int)rows, (int)width, (int)depth, a, b, keep, c);
    } else if (longest == rows) {
        blas_multiply(dtype, half, width, depth, a, b, keep, c);
        blas_multiply(dtype, rest, width, depth, part_from(dtype, a, half, 0), b, keep,
                      part_from(dtype, c, half, 0));
    } else if (longest == width) {
        blas_multiply(dtype, rows, half, depth, a, b, keep, c);
        blas_multiply(dtype, rows, rest, depth, a, part_from(dtype, b, 0, half), keep,
                      part_from(dtype, c, 0, half));
    } else {
        blas_multiply(dtype, rows, width, half, a, b, keep, c);
        blas_multiply(dtype, rows, width, rest, part_from(dtype, a, 0, half),
                      part_from(dtype, b, half, 0), 1, c);
    }
}

/* Whole lines of the matrix stay together while they can, so that it is read in order. */
void blas_add_product(int64_t rows, int64_t depth, BlasMatrix a, const float *x, float *y)
{
    if (rows * depth <= MOST_VECTOR_MULTIPLIES) {
        stop_check(rows * depth);
        cblas_sgemv(a.transposed ? CblasColMajor : CblasRowMajor, CblasNoTrans, (int)rows,
                    (int)depth, 1, a.data, blas_size(a.pitch), x, 1, 1, y, 1);
    } else if (a.transposed ? depth < 2 * (int64_t)NARROWEST : rows >= 2 * (int64_t)NARROWEST) {
        int64_t half = half_of(rows);
        blas_add_product(half, depth, a, x, y);
        blas_add_product(rows - half, depth, part_from(DT_F32, a, half, 0), x, y + half);
    } else {
        int64_t half = half_of(depth);
        blas_add_product(rows, half, a, x, y);
        blas_add_product(rows, depth - half, part_from(DT_F32, a, 0, half), x + half, y);
    }
}
