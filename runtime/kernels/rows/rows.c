/* Deals rows, or strips of columns, to the pool. */
#include "runtime/kernels/rows/rows.h"

#include "runtime/cpu/controls.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"

typedef struct RowJob {
    float *y;
    const float *x;
    AxisShape shape;
    size_t strip; /* columns in one item of work */
    bool logarithm;
    Reduction reduction;
    const Normalization *norm;
    const float *dy;
} RowJob;

static void run_strips(RowJob *job, RangeTask task)
{
    AxisShape shape = job->shape;
    parallel_ranges(shape.outer * divide_up(shape.inner, job->strip),
                    2 * shape.length * size_min(job->strip, shape.inner), task, job);
}

static void softmax_range(void *context, size_t begin, size_t end)
{
    const RowJob *job = context;
    const RowKernels *kernels = row_kernels();
    size_t length = job->shape.length, inner = job->shape.inner;
    size_t strips = divide_up(inner, job->strip);
    FloatMode saved = cpu_set_flush(true);
    if (inner == 1)
        kernels->softmax_rows(job->y + begin * length, job->x + begin * length, end - begin, length,
                              job->logarithm);
    for (size_t i = begin; inner > 1 && i < end; i++) {
        size_t column = i % strips * job->strip, at = i / strips * length * inner + column;
        kernels->softmax_columns(job->y + at, job->x + at, length, inner,
                                 size_min(job->strip, inner - column), job->logarithm);
    }
    cpu_restore(saved);
}

void softmax(float *y, const float *x, AxisShape shape, bool logarithm)
{
    run_strips(&(RowJob){y, x, shape, row_kernels()->lanes, .logarithm = logarithm}, softmax_range);
}

static void softmax_gradient_range(void *context, size_t begin, size_t end)
{
    const RowJob *job = context;
    size_t length = job->shape.length;
    for (size_t at = begin * length; at < end * length; at += length)
        row_kernels()->softmax_gradient_row(job->y + at, job->x + at, job->dy + at, length);
}

void softmax_gradient(float *dx, const float *y, const float *dy, AxisShape shape)
{
    run_strips(&(RowJob){dx, y, shape, 1, .dy = dy}, softmax_gradient_range);
}

static void normalize_range(void *context, size_t begin, size_t end)
{
    const RowJob *job = context;
    row_kernels()->normalize_rows(job->y, job->x, job->norm, begin, end);
}

void normalize(float *y, const float *x, const Normalization *norm)
{
    AxisShape shape = {norm->rows, norm->channels * norm->run, 1};
    run_strips(&(RowJob){y, x, shape, 1, .norm = norm}, normalize_range);
}

static void normalize_gradient_range(void *context, size_t begin, size_t end)
{
    const RowJob *job = context;
    size_t length = job->shape.length;
    for (size_t at = begin * length; at < end * length; at += length)
        row_kernels()->normalize_gradient_row(job->y + at, job->x + at, job->dy + at, job->norm);
}

void normalize_gradient(float *dx, const float *x, const float *dy, const Normalization *norm)
{
    AxisShape shape = {norm->rows, norm->channels * norm->run, 1};
    run_strips(&(RowJob){dx, x, shape, 1, .norm = norm, .dy = dy}, normalize_gradient_range);
}

static void reduce_range(void *context, size_t begin, size_t end)
{
    const RowJob *job = context;
    const RowKernels *kernels = row_kernels();
    size_t length = job->shape.length, inner = job->shape.inner;
    size_t strips = divide_up(inner, job->strip);
    if (inner == 1)
        kernels->reduce_rows(job->y + begin, job->x + begin * length, end - begin, length,
                             job->reduction);
    for (size_t i = begin; inner > 1 && i < end; i++) {
        size_t column = i % strips * job->strip, first = i / strips * inner;
        kernels->reduce_columns(job->y + first + column, job->x + first * length + column, length,
                                inner, size_min(job->strip, inner - column), job->reduction);
    }
}

void reduce_axis(float *y, const float *x, AxisShape shape, Reduction reduction)
{
    run_strips(&(RowJob){y, x, shape, REDUCE_COLUMNS, .reduction = reduction}, reduce_range);
}
