#include <math.h>

#include "runtime/kernels/rows/rows.h"
#include "tests/unit/kernel_check.h"

static const AxisShape shapes[] = {{1, 1, 1},  {39, 3, 1},    {21, 7, 1},
                                   {7, 16, 1}, {150, 129, 1}, {2, 9001, 1},
                                   {3, 5, 7},  {2, 300, 37},  {2, 9, 531}};
enum { SHAPES = sizeof shapes / sizeof shapes[0] };

/* Some lines along the axis get an infinity or a NaN. */
static float *awkward_input(AxisShape s)
{
    const float awkward[] = {-INFINITY, NAN, INFINITY};
    float *x = guarded_floats(s.outer * s.length * s.inner);
    for (size_t i = 0; i < s.outer * s.length * s.inner; i++)
        x[i] = x[i] * 8 + 100;
    for (size_t line = 2; line < s.outer * s.inner; line += 2)
        x[(line / s.inner * s.length + random_below(s.length)) * s.inner + line % s.inner] =
            awkward[line % 3];
    return x;
}

static double exact_reduction(const float *x, AxisShape s, Reduction reduction)
{
    double total = x[0];
    for (size_t i = 1; i < s.length; i++) {
        double value = x[i * s.inner];
        if (reduction == REDUCTION_SUM || reduction == REDUCTION_MEAN)
            total += value;
        else if (isnan(value) || (reduction == REDUCTION_MAX ? value > total : value < total))
            total = value;
    }
    return reduction == REDUCTION_MEAN ? total / (double)s.length : total;
}

static size_t line_start(AxisShape s, size_t line)
{
    return line / s.inner * s.length * s.inner + line % s.inner;
}

static void reductions(void **state)
{
    (void)state;
    for (const AxisShape *s = shapes; s < shapes + SHAPES; s++) {
        float *x = awkward_input(*s), *y = guarded_floats(s->outer * s->inner);
        for (Reduction reduction = REDUCTION_SUM; reduction <= REDUCTION_MIN; reduction++) {
            reduce_axis(y, x, *s, reduction);
            for (size_t line = 0; line < s->outer * s->inner; line++) {
                double wanted = exact_reduction(x + line_start(*s, line), *s, reduction);
                assert_close(y[line], wanted, 1e-6 * fabs(wanted));
            }
        }
        guarded_free_all();
    }
}

static void softmaxes(void **state)
{
    (void)state;
    for (const AxisShape *s = shapes; s < shapes + SHAPES; s++) {
        size_t count = s->outer * s->length * s->inner;
        float *x = awkward_input(*s), *y = guarded_floats(count), *logs = guarded_floats(count);
        softmax(y, x, *s, false);
        softmax(logs, x, *s, true);
        for (size_t line = 0; line < s->outer * s->inner; line++) {
            size_t first = line_start(*s, line), end = first + s->length * s->inner;
            double peak = exact_reduction(x + first, *s, REDUCTION_MAX), sum = 0;
            for (size_t i = first; i < end; i += s->inner)
                sum += exp(x[i] - peak);
            for (size_t i = first; i < end; i += s->inner) {
                double wanted = exp(x[i] - peak) / sum;
                assert_close(y[i], wanted, 2e-6 * wanted);
                assert_close(logs[i], x[i] - peak - log(sum), 3e-6);
            }
        }
        guarded_free_all();
    }
}

static void check_normalized_row(const Normalization *norm, const float *y, const float *x,
                                 size_t group)
{
    size_t length = norm->channels * norm->run;
    double mean = norm->centres ? exact_reduction(x, (AxisShape){1, length, 1}, REDUCTION_MEAN) : 0,
           variance = 0;
    for (size_t i = 0; i < length; i++)
        variance += (x[i] - mean) * (x[i] - mean) / (double)length;
    for (size_t i = 0; i < length; i++) {
        size_t channel = group * norm->channels + i / norm->run;
        double wanted = (x[i] - mean) / sqrt(variance + norm->epsilon) *
                        (norm->scale ? norm->scale[channel] : 1);
        assert_close(y[i], wanted + (norm->bias ? norm->bias[channel] : 0), 2e-5);
    }
}

static void normalizations(void **state)
{
    (void)state;
    for (int trial = 0; trial < 60; trial++) {
        Normalization norm = {1 + random_below(12),
                              1 + random_below(3),
                              1 + random_below(trial % 2 ? 5 : 400),
                              trial % 2 ? 1 + random_below(300) : 1,
                              random_below(2),
                              0.5F};
        norm.scale = random_below(3) ? guarded_floats(norm.groups * norm.channels) : NULL;
        norm.bias = random_below(3) ? guarded_floats(norm.groups * norm.channels) : NULL;
        size_t length = norm.channels * norm.run;
        float *x = awkward_input((AxisShape){norm.rows, length, 1}),
              *y = guarded_floats(norm.rows * length);
        normalize(y, x, &norm);
        for (size_t row = 0; row < norm.rows; row++)
            check_normalized_row(&norm, y + row * length, x + row * length, row % norm.groups);
        guarded_free_all();
    }
}

static void check_gradient_row(const Normalization *norm, const float *dx, const float *x,
                               const float *dy)
{
    size_t length = norm->channels;
    AxisShape row = {1, length, 1};
    double mean = norm->centres ? exact_reduction(x, row, REDUCTION_MEAN) : 0;
    double shift = norm->centres ? exact_reduction(dy, row, REDUCTION_MEAN) : 0;
    double variance = norm->epsilon, along = 0;
    for (size_t i = 0; i < length; i++) {
        variance += (x[i] - mean) * (x[i] - mean) / (double)length;
        along += (x[i] - mean) * dy[i] / (double)length;
    }
    for (size_t i = 0; i < length; i++)
        assert_close(dx[i] * sqrt(variance), dy[i] - shift - (x[i] - mean) * along / variance,
                     2e-5);
}

/* Some rows have squares that float32 cannot hold. */
static void normalization_gradients(void **state)
{
    (void)state;
    for (int trial = 0; trial < 60; trial++) {
        size_t length = 1 + random_below(trial % 10 ? 200 : 9000);
        Normalization norm = {1 + random_below(5), 1, length, 1, random_below(2), 0.5F};
        size_t count = norm.rows * length;
        float *x = guarded_floats(count), *dy = guarded_floats(count), *dx = guarded_floats(count);
        for (size_t i = 0; i < count; i++)
            dx[i] = x[i] = trial % 3 ? x[i] + 1000 : x[i] * 1e25F;
        normalize_gradient(dx, trial % 2 ? x : dx, dy, &norm);
        for (size_t at = 0; at < count; at += length)
            check_gradient_row(&norm, dx + at, x + at, dy + at);
        guarded_free_all();
    }
}

/* Some rows of dy are far from 0, which must cost no digits. */
static void softmax_gradients(void **state)
{
    (void)state;
    for (int trial = 0; trial < 40; trial++) {
        AxisShape shape = {1 + random_below(5), 1 + random_below(trial % 10 ? 200 : 9000), 1};
        size_t count = shape.outer * shape.length;
        float *y = guarded_floats(count), *dy = guarded_floats(count), *dx = guarded_floats(count);
        softmax(y, y, shape, false);
        for (size_t i = 0; i < count; i++)
            dx[i] = dy[i] += trial % 3 ? 0 : 1000;
        softmax_gradient(dx, y, trial % 2 ? dy : dx, shape);
        for (size_t at = 0; at < count; at += shape.length) {
            double sum = 0, weight = 0;
            for (size_t i = at; i < at + shape.length; i++) {
                sum += (double)y[i] * dy[i];
                weight += y[i];
            }
            for (size_t i = at; i < at + shape.length; i++)
                assert_close(dx[i] / y[i], dy[i] - sum / weight, 1e-6);
        }
        guarded_free_all();
    }
}

/* Rows of one number, and of its nearest neighbours. */
static void flat_rows(void **state)
{
    (void)state;
    for (int trial = 0; trial < 60; trial++) {
        Normalization norm = {2,
                              1,
                              1 + random_below(trial % 2 ? 5 : 900),
                              trial % 2 ? 1 + random_below(300) : 1,
                              true,
                              1e-30F};
        size_t length = norm.channels * norm.run;
        float *x = guarded_floats(2 * length), *y = guarded_floats(2 * length);
        float number = ldexpf(random_float(), (int)random_below(30));
        for (size_t i = 0; i < 2 * length; i++)
            x[i] = i < length || random_below(2) ? number : nextafterf(number, INFINITY);
        normalize(y, x, &norm);
        for (size_t row = 0; row < 2; row++)
            check_normalized_row(&norm, y + row * length, x + row * length, 0);
        reduce_axis(y, x, (AxisShape){1, length, 1}, REDUCTION_MEAN);
        assert_close(y[0], number, 0);
        reduce_axis(y, x, (AxisShape){1, norm.channels, norm.run}, REDUCTION_MEAN);
        assert_close(y[0], number, 0);
        guarded_free_all();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reductions),        cmocka_unit_test(softmaxes),
        cmocka_unit_test(normalizations),    cmocka_unit_test(normalization_gradients),
        cmocka_unit_test(softmax_gradients), cmocka_unit_test(flat_rows)};
    return RUN_FOR_EACH_ISA(tests);
}
