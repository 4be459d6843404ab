#include <math.h>
#include <string.h>

#include "runtime/kernels/product/gemm.h"
#include "tests/unit/kernel_check.h"

static const Program times_operand = {
    3, {{OPCODE_RESULT, 0}, {OPCODE_LOAD, 1, {0}}, {OPCODE_MUL, 2, {0, 1}}}};

static Epilogue random_epilogue(size_t m, size_t n, Operand *operand)
{
    *operand = (Operand){guarded_floats(m * n), n, 1};
    const float *scale = random_below(2) ? guarded_floats(n) : NULL;
    return (Epilogue){scale,
                      random_below(2) ? guarded_floats(n) : NULL,
                      random_below(2) ? guarded_floats(m * (n + 1) - 1) : NULL,
                      n + 1,
                      random_below(2),
                      -0.5F,
                      2,
                      random_below(2) ? &times_operand : NULL,
                      operand,
                      scale && random_below(2) ? guarded_floats(n) : NULL,
                      random_below(2) ? guarded_floats(m * n) : NULL,
                      random_below(2) ? n : 0};
}

static double finished(const Epilogue *e, double x, size_t row, size_t column)
{
    x = plain_epilogue(e, x, row, column);
    return e->program
               ? x * ((const float *)e->operands->data)[row * e->operands->row_stride + column]
               : x;
}

static void check_sums(size_t m, size_t n, size_t k, bool folds)
{
    bool transposed = random_below(2);
    size_t k_stride = transposed ? 1 : n, n_stride = transposed ? k : 1, c_count = m * (n + 2) - 2;
    const float *a = guarded_floats(m * (k + 3) - 3), *b = guarded_floats(k * n);
    float *packed = guarded_floats(gemm_packed_count(k, n)), *unpacked = guarded_floats(k * n);
    gemm_pack(packed, b, k_stride, n_stride, k, n);
    gemm_unpack(unpacked, packed, k_stride, n_stride, k, n);
    assert_memory_equal(unpacked, b, k * n * sizeof(float));

    float *before = guarded_floats(c_count), *c = guarded_floats(c_count),
          *alone = guarded_floats(c_count);
    memcpy(c, before, c_count * sizeof(float));
    memcpy(alone, before, c_count * sizeof(float));
    Operand operand;
    Epilogue epilogue = random_epilogue(m, n, &operand);
    Gemm g = {m, n, k, a, k + 3, {packed}, c, n + 2, &epilogue, .accumulate = random_below(2)};
    g.folds = folds;
    gemm(&g);
    g.c = alone;
    gemm_part(&g, 0, m, 0, n);
    assert_memory_equal(c, alone, c_count * sizeof(float));

    for (size_t at = 0; at < c_count; at++) {
        size_t i = at / (n + 2), j = at % (n + 2);
        double sum = g.accumulate || j >= n ? before[at] : 0;
        for (size_t p = 0; p < k && j < n; p++)
            sum += (double)a[i * (k + 3) + p] * b[p * k_stride + j * n_stride];
        assert_close(c[at], j < n ? finished(&epilogue, sum, i, j) : sum, 1e-7 * (double)(k + 8));
    }
    guarded_free_all();
}

static void check_product(size_t m, size_t n, size_t k)
{
    check_sums(m, n, k, false);
    check_sums(m, n, k, true);
}

static void every_tile_shape(void **state)
{
    (void)state;
    for (size_t m = 1; m <= GEMM_ROWS + 1; m++)
        for (size_t n = 1; n <= gemm_kernels()->panel + 1; n++)
            check_product(m, n, random_below(20));
}

static void few_rows_across_panels(void **state)
{
    (void)state;
    size_t panel = gemm_kernels()->panel;
    for (size_t panels = 2; panels <= 2 * GEMM_ROWS + 1; panels++)
        for (size_t m = 1; m <= 3; m++)
            check_product(m, panels * panel + random_below(2) * random_below(panel),
                          random_below(90));
    check_product(1, 3001, 67);
}

static void blocked_and_threaded(void **state)
{
    (void)state;
    check_product(1, 333, 301);
    check_product(13, 131, 2100);
    check_product(301, 19, 1030);
    check_product(150, 201, 70);
    check_product(1001, 70, 9);
}

static double squared_error(Gemm g, const float *b)
{
    gemm(&g);
    double squares = 0;
    for (size_t at = 0; at < g.m * g.n; at++) {
        double error = g.c[at];
        for (size_t p = 0; p < g.k; p++)
            error -= (double)((const float *)g.a)[at / g.n * g.k + p] * b[p * g.n + at % g.n];
        squares += error * error;
    }
    return squares;
}

static void folding_halves_the_error(void **state)
{
    (void)state;
    for (size_t m = 2; m <= 14; m += 12) {
        const size_t n = 150, k = 1500;
        float *b = guarded_floats(k * n), *packed = guarded_floats(gemm_packed_count(k, n));
        gemm_pack(packed, b, n, 1, k, n);
        Gemm g = {m, n, k, guarded_floats(m * k), k, {packed}, guarded_floats(m * n), n};
        double plain = squared_error(g, b);
        g.folds = true;
        assert_true(sqrt(squared_error(g, b) / plain) < 0.5);
        guarded_free_all();
    }
}

static void rows_behind_pointers(void **state)
{
    (void)state;
    enum { TAPS = 3, DEPTH = 5, ROWS = 4, COLUMNS = 7 };
    const float *pointers[TAPS * GEMM_ROWS] = {0}, *b = guarded_floats((size_t)TAPS * DEPTH * 16);
    for (size_t i = 0; i < (size_t)TAPS * ROWS; i++)
        pointers[i / ROWS * GEMM_ROWS + i % ROWS] = guarded_floats(DEPTH);
    float *c = guarded_floats((size_t)ROWS * COLUMNS);
    gemm_kernels()->tile(
        &(GemmTile){pointers, TAPS, DEPTH, b, 16, {c, COLUMNS, 0, 0, ROWS, COLUMNS}});
    for (size_t at = 0; at < (size_t)ROWS * COLUMNS; at++) {
        double sum = 0;
        for (size_t p = 0; p < (size_t)TAPS * DEPTH; p++)
            sum += (double)pointers[p / DEPTH * GEMM_ROWS + at / COLUMNS][p % DEPTH] *
                   b[p * 16 + at % COLUMNS];
        assert_close(c[at], sum, 1e-6);
    }
    guarded_free_all();
}

static void epilogue_in_place(void **state)
{
    (void)state;
    for (size_t n = 3; n < 40; n++) {
        Operand operand;
        Epilogue epilogue = random_epilogue(4, n, &operand);
        float *x = guarded_floats(4 * n), *y = guarded_floats(4 * n);
        memcpy(y, x, 4 * n * sizeof(float));
        epilogue_apply(&epilogue, &(Block){y + n + 2, n, 1, 2, 3, n - 2});
        for (size_t i = 0; i < 4 * n; i++)
            assert_close(
                y[i], i >= n && i % n >= 2 ? finished(&epilogue, x[i], i / n, i % n) : x[i], 1e-6);
        guarded_free_all();
    }
}

static void scale_and_bias_round_apart(void **state)
{
    (void)state;
    float a = 10, packed[16] = {1}, scale = 0.7F, bias = -7, c = 1;
    Epilogue epilogue = {&scale, &bias};
    gemm(&(Gemm){1, 1, 1, &a, 1, {packed}, &c, 1, &epilogue});
    epilogue_apply(&epilogue, &(Block){&a, 1, 0, 0, 1, 1});
    assert_true(c == 0 && a == 0);
}

static void clamp_keeps_nan(void **state)
{
    (void)state;
    float a = NAN, packed[16] = {1}, c = 0;
    gemm(&(Gemm){1, 1, 1, &a, 1, {packed}, &c, 1, &(Epilogue){.clamps = true, .high = 6}});
    assert_true(isnan(c));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tile_shape),           cmocka_unit_test(few_rows_across_panels),
        cmocka_unit_test(blocked_and_threaded),       cmocka_unit_test(rows_behind_pointers),
        cmocka_unit_test(epilogue_in_place),          cmocka_unit_test(clamp_keeps_nan),
        cmocka_unit_test(scale_and_bias_round_apart), cmocka_unit_test(folding_halves_the_error)};
    return RUN_FOR_EACH_ISA(tests);
}
