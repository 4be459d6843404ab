#include "runtime/kernels/rows/rows.h"

#include <float.h>

#include "ir/support/stop.h"
#include "runtime/kernels/isa/vec_double.h"
#include "runtime/kernels/isa/vec_math.h"
#include "runtime/kernels/rows/move.h"

/* Sums are gathered in runs this long, so that rounding error grows slowly with the length. */
enum { CHAINS = 4, ROW_RUN = 256 * VEC_LANES, COLUMN_RUN = 256 };

/* The ways to take one more vector into a running total. */
typedef enum Fold { FOLD_SUM, FOLD_SQUARES, FOLD_MAX, FOLD_MIN, FOLD_PEAK } Fold;

VEC_INLINE vf fold_start(Fold how)
{
    return vf_set(how < FOLD_MAX ? 0 : how == FOLD_MIN ? INFINITY : -INFINITY);
}

VEC_INLINE vf fold(Fold how, vf total, vf x)
{
    switch (how) {
    case FOLD_SUM:
        return total + x;
    case FOLD_SQUARES:
        return vf_fma(x, x, total);
    case FOLD_MAX:
        return vf_select(vf_is_nan(x), x, vf_max(x, total));
    case FOLD_MIN:
        return vf_select(vf_is_nan(x), x, vf_min(x, total));
    default:
        return vf_max(x, total); /* passes over NaN */
    }
}

VEC_INLINE vf merge(Fold how, vf a, vf b)
{
    return fold(how < FOLD_MAX ? FOLD_SUM : how, a, b);
}

VEC_INLINE vf fold_run(Fold how, const float *x, size_t length, float centre)
{
    vf total[CHAINS] = {fold_start(how), fold_start(how), fold_start(how), fold_start(how)};
    size_t i = 0;
    for (; i + (size_t)CHAINS * VEC_LANES <= length; i += (size_t)CHAINS * VEC_LANES) {
        UNROLL
        for (size_t c = 0; c < CHAINS; c++)
            total[c] = fold(how, total[c], vf_load(x + i + c * VEC_LANES) - centre);
    }
    for (; i < length; i += VEC_LANES) {
        size_t n = size_min(VEC_LANES, length - i);
        total[0] = fold(how, total[0],
                        vf_select(vi_first(n), vf_load_n(x + i, n) - centre, fold_start(how)));
    }
    return merge(how, merge(how, total[0], total[1]), merge(how, total[2], total[3]));
}

/* Folds x - centre. */
VEC_INLINE float fold_row(Fold how, const float *x, size_t length, float centre)
{
    vf total = fold_start(how);
    for (size_t i = 0; i < length && !(i && stop_due(ROW_RUN)); i += ROW_RUN)
        total = merge(how, total, fold_run(how, x + i, size_min(ROW_RUN, length - i), centre));
    if (VEC_LANES > 8)
        total = merge(how, total, VF_SWAP(total, 8));
    if (VEC_LANES > 4)
        total = merge(how, total, VF_SWAP(total, 4));
    total = merge(how, total, VF_SWAP(total, 2));
    return merge(how, total, VF_SWAP(total, 1))[0];
}

/* Means are summed in float64, so that equal numbers have their own value for a mean, and a norm
 * sees no deviation in them. */
VEC_INLINE double mean_of(const float *x, size_t length)
{
    vd sums[CHAINS] = {0};
    size_t i = 0;
    EACH_STRETCH(begin, end, length)
        for (; i + (size_t)CHAINS * DOUBLE_LANES <= end; i += (size_t)CHAINS * DOUBLE_LANES) {
            UNROLL
            for (size_t c = 0; c < CHAINS; c++)
                sums[c] += vd_load(x + i + c * DOUBLE_LANES);
        }
    for (i = length - length % ((size_t)CHAINS * DOUBLE_LANES); i < length; i += DOUBLE_LANES)
        sums[0] += vd_load_n(x + i, size_min(DOUBLE_LANES, length - i));
    return vd_sum((sums[0] + sums[1]) + (sums[2] + sums[3])) / (double)length;
}

/* Returns the sum of exp(x - peak), and writes the terms to y if `keeps`. */
VEC_INLINE float sum_exponentials(float *y, const float *x, size_t length, float peak, bool keeps)
{
    vf total = vf_zero();
    size_t i = 0;
    while (i + VEC_LANES <= length) {
        if (i && stop_due(ROW_RUN))
            return 0;
        vf sum = vf_zero();
        for (size_t end = size_min(i + ROW_RUN, length); i + VEC_LANES <= end; i += VEC_LANES) {
            vf e = vf_exp_term(vf_load(x + i) - peak);
            sum += e;
            if (keeps)
                vf_store(y + i, e);
        }
        total += sum;
    }
    if (i < length) {
        vf e = vf_exp_term(vf_load_n(x + i, length - i) - peak);
        total += (vf)((vi)e & vi_first(length - i));
        if (keeps)
            vf_store_n(y + i, e, length - i);
    }
    return vf_sum(total);
}

/* y = (x - centre) * factor + offset */
VEC_INLINE void rescale(float *y, const float *x, size_t length, float centre, float factor,
                        float offset)
{
    size_t whole = length - length % VEC_LANES;
    EACH_STRETCH(begin, end, whole)
        for (size_t i = begin; i < end; i += VEC_LANES)
            vf_store(y + i, vf_fma(vf_load(x + i) - centre, vf_set(factor), vf_set(offset)));
    if (whole < length)
        vf_store_n(
            y + whole,
            vf_fma(vf_load_n(x + whole, length - whole) - centre, vf_set(factor), vf_set(offset)),
            length - whole);
}

/* A row that fits in one vector never leaves it. */
VEC_INLINE void softmax_short_row(float *y, const float *x, size_t length, bool logarithm)
{
    vf row = vf_select(vi_first(length), vf_load_n(x, length), fold_start(FOLD_PEAK));
    row -= vf_largest(fold(FOLD_PEAK, fold_start(FOLD_PEAK), row));
    vf terms = vf_exp_term(row);
    float sum = vf_sum(terms);
    vf_store_n(y, logarithm ? row - logf(sum) : terms / sum, length);
}

static void softmax_rows(float *y, const float *x, size_t rows, size_t length, bool logarithm)
{
    for (size_t r = 0; r < rows; r++, x += length, y += length) {
        if (length <= VEC_LANES) {
            softmax_short_row(y, x, length, logarithm);
            continue;
        }
        float peak = fold_row(FOLD_PEAK, x, length, 0);
        if (logarithm)
            rescale(y, x, length, peak, 1, -logf(sum_exponentials(y, x, length, peak, false)));
        else
            rescale(y, y, length, 0, 1 / sum_exponentials(y, x, length, peak, true), 0);
    }
}

VEC_INLINE void add_terms(float *x, size_t stride, size_t rows, size_t n, const vf *peak, vf *total)
{
    vf terms[ABREAST];
    EACH(r, rows) terms[r] = vf_load_n(x + r * stride, n) - peak[r];
    vf_exp_term_all(terms, rows);
    EACH(r, rows)
    {
        total[r] += n == VEC_LANES ? terms[r] : (vf)((vi)terms[r] & vi_first(n));
        vf_store_n(x + r * stride, terms[r], n);
    }
}

VEC_INLINE void exponentiate_rows(float *x, size_t stride, size_t rows, size_t length, float *peaks,
                                  float *sums)
{
    const size_t rest = length % VEC_LANES, whole = length - rest;
    vf peak[ABREAST], total[ABREAST] = {0};
    EACH(r, rows) peak[r] = vf_set(peaks[r]);
    for (size_t i = 0; i < whole; i += VEC_LANES)
        EACH(r, rows) peak[r] = vf_max(vf_load(x + r * stride + i), peak[r]);
    EACH(r, rows)
    {
        if (rest)
            peak[r] =
                vf_max(vf_select(vi_first(rest), vf_load_n(x + r * stride + whole, rest), peak[r]),
                       peak[r]);
        peaks[r] = vf_largest(peak[r]);
        peak[r] = vf_set(peaks[r] == -INFINITY ? 0 : peaks[r]);
    }
    for (size_t i = 0; i < whole; i += VEC_LANES)
        add_terms(x + i, stride, rows, VEC_LANES, peak, total);
    if (rest)
        add_terms(x + whole, stride, rows, rest, peak, total);
    EACH(r, rows) sums[r] = vf_sum(total[r]);
}

static void exponentiate(float *x, size_t stride, size_t rows, size_t length, float *peaks,
                         float *sums)
{
    size_t r = 0;
    for (; r + ABREAST <= rows; r += ABREAST)
        exponentiate_rows(x + r * stride, stride, ABREAST, length, peaks + r, sums + r);
    for (; r < rows; r++)
        exponentiate_rows(x + r * stride, stride, 1, length, peaks + r, sums + r);
}

static float softmax_mass(const float *x, size_t length, float least, float peak, float factor)
{
    vf total = vf_zero();
    size_t i = 0;
    for (; i + (size_t)ABREAST * VEC_LANES <= length; i += (size_t)ABREAST * VEC_LANES) {
        vf terms[ABREAST];
        EACH(v, ABREAST) terms[v] = (vf_load(x + i + v * VEC_LANES) - peak) * factor;
        vf_exp_term_all(terms, ABREAST);
        EACH(v, ABREAST) total += (vf)((vi)terms[v] & (vf_load(x + i + v * VEC_LANES) >= least));
    }
    for (; i < length; i += VEC_LANES) {
        size_t n = size_min(VEC_LANES, length - i);
        vf part = vf_load_n(x + i, n);
        total += (vf)((vi)vf_exp_term((part - peak) * factor) & (part >= least) & vi_first(n));
    }
    return vf_sum(total);
}

static void scale_row(float *x, size_t length, float factor)
{
    rescale(x, x, length, 0, factor, 0);
}

static void softmax_columns(float *y, const float *x, size_t length, size_t stride, size_t columns,
                            bool logarithm)
{
    vf peak = fold_start(FOLD_PEAK), total = vf_zero();
    EACH_STRETCH(begin, end, length)
        for (size_t i = begin; i < end; i++)
            peak = fold(FOLD_PEAK, peak, vf_load_n(x + i * stride, columns));
    for (size_t first = 0; first < length && !stop_due(COLUMN_RUN); first += COLUMN_RUN) {
        vf sum = vf_zero();
        for (size_t i = first; i < size_min(first + COLUMN_RUN, length); i++) {
            vf shifted = vf_load_n(x + i * stride, columns) - peak, e = vf_exp_term(shifted);
            sum += e;
            vf_store_n(y + i * stride, logarithm ? shifted : e, columns);
        }
        total += sum;
    }
    vf factor = logarithm ? vf_set(1) : 1 / total, offset = logarithm ? -vf_log(total) : vf_zero();
    EACH_STRETCH(begin, end, length)
        for (size_t i = begin; i < end; i++)
            vf_store_n(y + i * stride, vf_fma(vf_load_n(y + i * stride, columns), factor, offset),
                       columns);
}

/* A row is normalised as (x - centre) * factor + offset. The centre is the float nearest to the
 * mean, and the offset makes up for the rest, which matters when the deviation is as small. */
typedef struct Moments {
    float centre, factor, offset;
} Moments;

VEC_INLINE void finish_vector(float *y, const float *x, Moments m, const float *scale,
                              const float *bias, size_t i, size_t n)
{
    vf unit = vf_fma(vf_load_n(x + i, n) - m.centre, vf_set(m.factor), vf_set(m.offset));
    vf_store_n(y + i,
               vf_fma(unit, scale ? vf_load_n(scale + i, n) : vf_set(1),
                      bias ? vf_load_n(bias + i, n) : vf_zero()),
               n);
}

static void finish_row(float *y, const float *x, const Normalization *norm, size_t group, Moments m)
{
    size_t run = norm->run, length = norm->channels * run;
    const float *scale = norm->scale ? norm->scale + group * norm->channels : NULL;
    const float *bias = norm->bias ? norm->bias + group * norm->channels : NULL;
    if (run > 1) {
        for (size_t c = 0; c < norm->channels && !stop_due(run); c++) {
            float gain = scale ? scale[c] : 1;
            rescale(y + c * run, x + c * run, run, m.centre, m.factor * gain,
                    m.offset * gain + (bias ? bias[c] : 0));
        }
        return;
    }
    size_t whole = length - length % VEC_LANES;
    EACH_STRETCH(begin, end, whole)
        for (size_t i = begin; i < end; i += VEC_LANES)
            finish_vector(y, x, m, scale, bias, i, VEC_LANES);
    if (whole < length)
        finish_vector(y, x, m, scale, bias, whole, length - whole);
}

/* For a row whose squares are too large or too small for float32. Returns its factor. */
static double normalize_in_double(float *y, const float *x, size_t length,
                                  const Normalization *norm)
{
    double mean = norm->centres ? mean_of(x, length) : 0, squares = 0;
    EACH_STRETCH(begin, end, length)
        for (size_t i = begin; i < end; i++)
            squares += (x[i] - mean) * (x[i] - mean);
    double factor = 1 / sqrt(squares / (double)length + norm->epsilon);
    EACH_STRETCH(begin, end, length)
        for (size_t i = begin; i < end; i++)
            y[i] = (float)((x[i] - mean) * factor);
    return factor;
}

/* Short rows go several at a time, so that one's sum is on its way while another's is waited for.
 */
static void normalize_rows(float *y, const float *x, const Normalization *norm, size_t begin,
                           size_t end)
{
    enum { TOGETHER = 8, SHORT_ROW = 1024 };
    size_t length = norm->channels * norm->run, together = length <= SHORT_ROW ? TOGETHER : 1;
    for (size_t first = begin; first < end; first += together) {
        size_t rows = size_min(together, end - first), at = first * length;
        float centres[TOGETHER] = {0}, rests[TOGETHER] = {0}, variances[TOGETHER];
        for (size_t r = 0; norm->centres && r < rows; r++) {
            double mean = mean_of(x + at + r * length, length);
            centres[r] = (float)mean;
            rests[r] = (float)(mean - centres[r]);
        }
        for (size_t r = 0; r < rows; r++)
            variances[r] =
                fold_row(FOLD_SQUARES, x + at + r * length, length, centres[r]) / (float)length -
                rests[r] * rests[r] + norm->epsilon;
        for (size_t r = 0; r < rows; r++, at += length) {
            size_t group = (first + r) % norm->groups;
            if (variances[r] >= FLT_MIN && variances[r] <= FLT_MAX) {
                float factor = 1 / sqrtf(variances[r]);
                finish_row(y + at, x + at, norm, group,
                           (Moments){centres[r], factor, -rests[r] * factor});
            } else {
                normalize_in_double(y + at, x + at, length, norm);
                finish_row(y + at, y + at, norm, group, (Moments){.factor = 1});
            }
        }
    }
}

/* Of x and y - centre. */
VEC_INLINE float dot_product(const float *x, const float *y, size_t length, float centre)
{
    vf total = vf_zero();
    for (size_t i = 0; i < length && !(i && stop_due(ROW_RUN));) {
        vf sums[CHAINS] = {0};
        size_t end = size_min(i + ROW_RUN, length);
        for (; i + (size_t)CHAINS * VEC_LANES <= end; i += (size_t)CHAINS * VEC_LANES)
            EACH(c, (size_t)CHAINS)
        sums[c] = vf_fma(vf_load(x + i + c * VEC_LANES), vf_load(y + i + c * VEC_LANES) - centre,
                         sums[c]);
        for (; i < end; i += VEC_LANES) {
            size_t n = size_min(VEC_LANES, end - i);
            sums[0] = vf_fma(vf_load_n(x + i, n), vf_load_n(y + i, n) - centre, sums[0]);
        }
        total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    return vf_sum(total);
}

/* dy is often far from 0 and nearly level, so what rounding has left of its mean is taken off too.
 */
static void softmax_gradient_row(float *dx, const float *y, const float *dy, size_t length)
{
    float mean = dot_product(y, dy, length, 0), rest = dot_product(y, dy, length, mean);
    EACH_STRETCH(begin, end, length)
        for (size_t i = begin; i < end; i += VEC_LANES) {
            size_t n = size_min(VEC_LANES, end - i);
            vf_store_n(dx + i, vf_load_n(y + i, n) * (vf_load_n(dy + i, n) - mean - rest), n);
        }
}

/* The normalised row goes to dx first. Then dy loses its part along that, and its mean. */
static void normalize_gradient_row(float *dx, const float *x, const float *dy,
                                   const Normalization *norm)
{
    size_t length = norm->channels * norm->run;
    double mean = norm->centres ? mean_of(x, length) : 0;
    float centre = (float)mean, rest = (float)(mean - centre);
    float variance =
        fold_row(FOLD_SQUARES, x, length, centre) / (float)length - rest * rest + norm->epsilon;
    float factor = 1 / sqrtf(variance);
    if (variance >= FLT_MIN && variance <= FLT_MAX)
        rescale(dx, x, length, centre, factor, -rest * factor);
    else
        factor = (float)normalize_in_double(dx, x, length, norm);
    vf along = vf_set(-dot_product(dx, dy, length, 0) / (float)length);
    float shift = norm->centres ? (float)mean_of(dy, length) : 0;
    EACH_STRETCH(begin, end, length)
        for (size_t i = begin; i < end; i += VEC_LANES) {
            size_t n = size_min(VEC_LANES, end - i);
            vf left = vf_fma(vf_load_n(dx + i, n), along, vf_load_n(dy + i, n) - shift);
            vf_store_n(dx + i, left * factor, n);
        }
}

/* Calls `function` with the fold of a reduction as a constant first argument. */
#define WITH_FOLD(reduction, function, ...)                           \
    ((reduction) == REDUCTION_MAX   ? function(FOLD_MAX, __VA_ARGS__) \
     : (reduction) == REDUCTION_MIN ? function(FOLD_MIN, __VA_ARGS__) \
                                    : function(FOLD_SUM, __VA_ARGS__))

/* Short rows are folded side by side, one to a lane. */
VEC_INLINE vf fold_rows(Fold how, const float *x, size_t rows, size_t length)
{
    _Alignas(64) float lanes[VEC_LANES][VEC_LANES];
    if (length > VEC_LANES) {
        for (size_t r = 0; r < rows; r++)
            lanes[0][r] = fold_row(how, x + r * length, length, 0);
        return vf_load_n(lanes[0], rows);
    }
    move_kernels()->transpose(lanes[0], VEC_LANES, x, length, rows, length);
    vf total = vf_load_n(lanes[0], rows);
    for (size_t i = 1; i < length; i++)
        total = fold(how, total, vf_load_n(lanes[i], rows));
    return total;
}

static void average_columns(float *y, const float *x, size_t length, size_t stride, size_t columns)
{
    vd sums[REDUCE_COLUMNS / DOUBLE_LANES];
    size_t whole = columns / DOUBLE_LANES, rest = columns % DOUBLE_LANES;
    memset(sums, 0, (whole + (rest > 0)) * sizeof(vd));
    EACH_STRETCH(begin, end, length)
        for (size_t i = begin; i < end; i++, x += stride) {
            for (size_t v = 0; v < whole; v++)
                sums[v] += vd_load(x + v * DOUBLE_LANES);
            if (rest)
                sums[whole] += vd_load_n(x + whole * DOUBLE_LANES, rest);
        }
    for (size_t j = 0; j < columns; j += DOUBLE_LANES)
        vd_store_n(y + j, sums[j / DOUBLE_LANES] / (double)length,
                   size_min(DOUBLE_LANES, columns - j));
}

static void average_rows(float *y, const float *x, size_t rows, size_t length)
{
    if (length > VEC_LANES) {
        for (size_t r = 0; r < rows; r++)
            y[r] = (float)mean_of(x + r * length, length);
        return;
    }
    _Alignas(64) float lanes[VEC_LANES][VEC_LANES];
    move_kernels()->transpose(lanes[0], VEC_LANES, x, length, rows, length);
    average_columns(y, lanes[0], length, VEC_LANES, rows);
}

static void reduce_rows(float *y, const float *x, size_t rows, size_t length, Reduction reduction)
{
    for (size_t r = 0; r < rows; r += VEC_LANES) {
        size_t n = size_min(VEC_LANES, rows - r);
        if (reduction == REDUCTION_MEAN)
            average_rows(y + r, x + r * length, n, length);
        else
            vf_store_n(y + r, WITH_FOLD(reduction, fold_rows, x + r * length, n, length), n);
    }
}

VEC_INLINE void fold_columns(Fold how, vf *totals, const float *x, size_t length, size_t stride,
                             size_t columns)
{
    vf runs[REDUCE_COLUMNS / VEC_LANES];
    size_t whole = columns / VEC_LANES, rest = columns % VEC_LANES, vectors = whole + (rest > 0);
    for (size_t v = 0; v < vectors; v++)
        totals[v] = runs[v] = fold_start(how);
    EACH_STRETCH(begin, end, length)
        for (size_t i = begin; i < end; i++) {
            const float *row = x + i * stride;
            for (size_t v = 0; v < whole; v++)
                runs[v] = fold(how, runs[v], vf_load(row + v * VEC_LANES));
            if (rest)
                runs[whole] = fold(how, runs[whole], vf_load_n(row + whole * VEC_LANES, rest));
            if ((i + 1) % COLUMN_RUN != 0 && i + 1 < length)
                continue;
            for (size_t v = 0; v < vectors; v++) {
                totals[v] = merge(how, totals[v], runs[v]);
                runs[v] = fold_start(how);
            }
        }
}

static void reduce_columns(float *y, const float *x, size_t length, size_t stride, size_t columns,
                           Reduction reduction)
{
    if (reduction == REDUCTION_MEAN) {
        average_columns(y, x, length, stride, columns);
        return;
    }
    vf totals[REDUCE_COLUMNS / VEC_LANES];
    WITH_FOLD(reduction, fold_columns, totals, x, length, stride, columns);
    for (size_t j = 0; j < columns; j += VEC_LANES)
        vf_store_n(y + j, totals[j / VEC_LANES], size_min(VEC_LANES, columns - j));
}

const RowKernels ISA_NAME(row_kernels) = {VEC_LANES,    softmax_rows,   softmax_columns,
                                          exponentiate, softmax_mass,   softmax_gradient_row,
                                          scale_row,    normalize_rows, normalize_gradient_row,
                                          reduce_rows,  reduce_columns};
