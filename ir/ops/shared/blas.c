#include "ir/ops/shared/blas.h"

#include "ir/support/error.h"

#include <cblas.h>
#include <inttypes.h>
#include <limits.h>

static int blas_size(int64_t size)
{
    if (size > INT_MAX)
        raise_error(ERR_UNSUPPORTED, "a matrix side of %" PRId64 " is too large", size);
    return (int)size;
}

void blas_multiply(DType dtype, int64_t rows, int64_t width, int64_t depth, BlasMatrix a,
                   BlasMatrix b, double keep, BlasMatrix c)
{
    enum CBLAS_TRANSPOSE form_a = a.transposed ? CblasTrans : CblasNoTrans;
    enum CBLAS_TRANSPOSE form_b = b.transposed ? CblasTrans : CblasNoTrans;
    int m = blas_size(rows), n = blas_size(width), k = blas_size(depth);
    int lda = blas_size(a.pitch), ldb = blas_size(b.pitch), ldc = blas_size(c.pitch);
    if (dtype == DT_F32)
        cblas_sgemm(CblasRowMajor, form_a, form_b, m, n, k, 1, a.data, lda, b.data, ldb,
                    (float)keep, c.data, ldc);
    else
        cblas_dgemm(CblasRowMajor, form_a, form_b, m, n, k, 1, a.data, lda, b.data, ldb, keep,
                    c.data, ldc);
}
