/* Products in 16-bit integers stay within their rounding error, whatever the data. An overflow
 * would be wrong by twice the product of the norms. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "runtime/cpu/cpu.h"
#include "runtime/cpu/pool.h"
#include "runtime/kernels/product/rounded.h"
#include "tests/unit/kernel_check.h"

typedef enum { PLAIN, EQUAL, SPARSE, SINGLE, OUTLIER, ZEROS, UNEVEN, PATTERNS } Pattern;

static void fill(float *x, size_t count, size_t stride, float size)
{
    Pattern pattern = (Pattern)random_below(PATTERNS);
    size_t chosen = random_below(2) ? 0 : random_below(count);
    for (size_t i = 0; i < count; i++) {
        float value = pattern == EQUAL                        ? 1
                      : pattern == SINGLE                     ? (float)(i == chosen)
                      : pattern == ZEROS                      ? 0
                      : pattern == SPARSE && random_below(20) ? 0
                                                              : random_float();
        bool is_small = (pattern == OUTLIER && i != chosen) || (pattern == UNEVEN && i > chosen);
        x[i * stride] = value * size * (is_small ? 1e-4F : 1);
    }
}

static float random_size(int least, int most)
{
    return (random_below(2) ? 1.F : -1.F) *
           ldexpf(1, least + (int)random_below((size_t)(most - least)));
}

static double norm_of(const float *x, size_t count, size_t stride)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)x[i * stride] * x[i * stride];
    return sqrt(squares);
}

static Panels rounded_copy(const float *b, size_t k, size_t n, Panels *exact)
{
    Factor f = {k, n, k, n, 1, FORMAT_FLOAT32, 32};
    void *floats = guarded_bytes(panels_bytes(FORMAT_FLOAT32, k, n));
    void *cells = guarded_bytes(round_up(rounded_bytes(k, n), sizeof(float)));
    panels_pack(&f, b, floats);
    rounded_pack(&f, b, cells);
    *exact = (Panels){floats};
    return rounded_panels(cells, k, n, exact);
}

static void check_product(size_t m, size_t n, size_t k)
{
    static const float specials[] = {NAN, INFINITY, -INFINITY, FLT_MAX, 1e25F};
    float *a = guarded_floats(m * k), *b = guarded_floats(k * n);
    bool *is_special = guarded_bytes(m);
    for (size_t i = 0; i < m; i++) {
        fill(a + i * k, k, 1, random_below(3) ? random_size(-8, 8) : random_size(-140, 100));
        is_special[i] = random_below(6) == 0;
        if (is_special[i])
            a[i * k + random_below(k)] = specials[random_below(5)];
    }
    for (size_t j = 0; j < n; j++)
        fill(b + j, k, n, random_size(-20, 10));
    Panels exact, rounded = rounded_copy(b, k, n, &exact);
    assert_int_equal(rounded.format, FORMAT_ROUNDED);

    float *wanted = guarded_floats(m * n), *got = guarded_floats(m * n),
          *alone = guarded_floats(m * n);
    Gemm g = {m, n, k, a, k, exact, wanted, n};
    gemm(&g);
    g.b = rounded;
    g.c = got;
    gemm_with_scratch(g);
    g.scratch_stride = gemm_scratch_bytes(&g);
    g.scratch = guarded_bytes(pool_size() * g.scratch_stride);
    for (g.m = 1, g.c = alone; g.c < alone + m * n; g.c += n, g.a = (const float *)g.a + k)
        gemm(&g);

    /* Half a unit in each number of a block, and a unit is at most 2^-15 of its norm. */
    double share = sqrt((double)size_min(k, ROUNDED_BLOCK)) * 0x1.1p-15 + 1e-6;
    for (size_t at = 0; at < m * n; at++) {
        size_t i = at / n, j = at % n;
        double bound = share * norm_of(a + i * k, k, 1) * norm_of(b + j, k, n) + 1e-34;
        assert_close(alone[at], got[at], 0);
        if (is_special[i])
            assert_close(got[at], wanted[at], 0);
        else if (!(fabs((double)got[at] - wanted[at]) <= bound))
            fail_msg("%zu x %zu x %zu: got %g, wanted %g", m, n, k, got[at], wanted[at]);
    }
    guarded_free_all();
}

static void no_data_overflows(void **state)
{
    (void)state;
    static const size_t depths[] = {1, 2, 3, 4, 5, 63, 64, 511, 512, 513, 1030};
    const Cpu real = cpu;
    for (size_t trial = 0; trial < 110; trial++) {
        cpu.has_dot[kernel_isa] = real.has_dot[kernel_isa] && trial % 2;
        check_product(1 + random_below(14), 1 + random_below(gemm_kernels()->panel + 9),
                      depths[trial % 11]);
    }
    cpu = real;
    check_product(300, 20, 100);
    check_product(30, 150, 600);
}

static void the_error_is_that_of_16_bits(void **state)
{
    (void)state;
    const size_t m = 12, n = 40, k = 768;
    float *wanted = guarded_floats(m * n), *got = guarded_floats(m * n);
    Panels exact, rounded = rounded_copy(guarded_floats(k * n), k, n, &exact);
    Epilogue epilogue = {.bias = guarded_floats(n), guarded_floats(m * n), n};
    Gemm g = {m, n, k, guarded_floats(m * k), k, exact, wanted, n, &epilogue};
    gemm(&g);
    g.b = rounded;
    g.c = got;
    gemm_with_scratch(g);
    for (size_t i = 0; i < m * n; i++)
        got[i] -= wanted[i];
    double error = norm_of(got, m * n, 1) / norm_of(wanted, m * n, 1);
    assert_true(error > 2e-5 && error < 3e-4);
    guarded_free_all();
}

static void weights_that_cannot_be_scaled_stay_exact(void **state)
{
    (void)state;
    static const float specials[] = {NAN, INFINITY, 1e35F};
    const size_t k = 600, n = 70;
    for (size_t i = 0; i < 3; i++) {
        float *b = guarded_floats(k * n);
        b[random_below(k * n)] = specials[i];
        Panels exact;
        assert_int_equal(rounded_copy(b, k, n, &exact).format, FORMAT_FLOAT32);
    }
    guarded_free_all();
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_data_overflows),
                                       cmocka_unit_test(the_error_is_that_of_16_bits),
                                       cmocka_unit_test(weights_that_cannot_be_scaled_stay_exact)};
    return RUN_FOR_EACH_ISA(tests);
}
