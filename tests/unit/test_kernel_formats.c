/* Every format that expands to floats gives the very bits of float32, for any caches.
 * Codes times rounded activations are held to plain loops. */
#include <math.h>
#include <string.h>

#include "runtime/cpu/cpu.h"
#include "runtime/kernels/product/nbits.h"
#include "tests/unit/kernel_check.h"

static const float levels[16] = {-1,    -0.7F, -0.5F, -0.4F, -0.3F, -0.2F, -0.1F, 0,
                                 0.08F, 0.16F, 0.25F, 0.34F, 0.44F, 0.56F, 0.72F, 1};

static float from_half(uint32_t bits)
{
    int exponent = (int)(bits >> 10 & 31);
    float size =
        ldexpf((float)(bits & 1023) + (exponent ? 1024.F : 0), (exponent ? exponent : 1) - 25);
    return bits >> 15 ? -size : size;
}

/* A random [k,n] matrix in a format: its cells, and its bare numbers by rows. */
typedef struct {
    Panels panels;
    float *numbers;
} Matrix;

static float random_number(Format format, uint32_t *bits)
{
    float x = random_float();
    memcpy(bits, &x, sizeof x);
    if (format == FORMAT_BFLOAT16) {
        *bits &= 0xFFFF0000;
        memcpy(&x, bits, sizeof x);
        *bits >>= 16;
    } else if (format == FORMAT_FLOAT16) {
        *bits = (uint32_t)(random_below(0x4000) | random_below(2) << 15); /* some are denormal */
        x = from_half(*bits);
    } else if (format != FORMAT_FLOAT32) {
        *bits = (uint32_t)random_below((size_t)1 << formats[format].bits);
        x = format == FORMAT_LEVELS ? levels[*bits] : (float)*bits;
    }
    return x;
}

static Matrix random_matrix(Format format, size_t k, size_t n)
{
    size_t bits = formats[format].bits;
    bool by_columns = random_below(2),
         is_dense = bits >= 8 || (k * n * bits % 8 == 0 && random_below(2));
    Factor f = {k, n, k, by_columns ? 1 : n, by_columns ? k : 1, format, is_dense ? bits : 8};
    f.offset = bits <= 8 && f.source_bits == 8 && random_below(2) ? (size_t)1 << (bits - 1) : 0;
    f.is_swapped = f.source_bits == 4 && random_below(2);
    size_t bytes = k * n * f.source_bits / 8;
    uint8_t *source = guarded_bytes(bytes), *again = guarded_bytes(bytes);
    Matrix m = {{.format = format}, guarded_floats(k * n)};
    for (size_t at = 0; at < k * n; at++) {
        uint32_t code;
        m.numbers[at] = random_number(format, &code);
        size_t place = ((at / n * f.k_stride + at % n * f.n_stride) ^ f.is_swapped) * f.source_bits;
        code -= (uint32_t)f.offset;
        if (f.source_bits < 8)
            source[place / 8] |= (uint8_t)(code << place % 8);
        else
            memcpy(source + place / 8, &code, f.source_bits / 8);
    }
    void *cells = guarded_bytes(panels_bytes(format, k, n));
    panels_pack(&f, source, cells);
    panels_unpack(&f, cells, again);
    assert_memory_equal(source, again, bytes);
    m.panels.cells = cells;
    return m;
}

static void add_scaling(Matrix *m, size_t k, size_t n, size_t length, Scaling *s)
{
    Format format = m->panels.format;
    *s = (Scaling){.block = length, .levels = levels};
    size_t blocks = divide_up(k, s->block);
    Matrix scales = random_matrix((Format)random_below(FORMAT_CODES_8), blocks, n), zeros = {0};
    if (format != FORMAT_LEVELS && random_below(3))
        zeros = random_matrix(random_below(2) ? format : FORMAT_FLOAT16, blocks, n);
    s->scales = scales.panels;
    s->zero_points = zeros.panels;
    s->zero_point = format == FORMAT_LEVELS ? 0 : 2;
    m->panels.scaling = s;
    for (size_t at = 0; at < k * n; at++) {
        size_t block = at / n / s->block * n + at % n;
        m->numbers[at] -= zeros.numbers ? zeros.numbers[block] : s->zero_point;
        m->numbers[at] *= scales.numbers[block];
    }
}

static void check_bits(Format format, size_t m, size_t n, size_t k, bool folds)
{
    bool is_turned = random_below(3) == 0;
    size_t rows = is_turned ? n : k, columns = is_turned ? k : n;
    Matrix b = random_matrix(format == FORMAT_STRIDED ? FORMAT_FLOAT32 : format, rows, columns);
    Scaling scaling;
    bool is_coded = format >= FORMAT_CODES_8 && format <= FORMAT_LEVELS;
    if (is_coded)
        add_scaling(&b, rows, columns, 16 * (1 + random_below(random_below(2) ? 4 : rows)),
                    &scaling);
    size_t k_stride = is_turned ? 1 : n, n_stride = is_turned ? k : 1;
    b.panels.is_turned = is_turned;
    if (format == FORMAT_STRIDED)
        b.panels = (Panels){b.numbers, format, .k_stride = k_stride, .n_stride = n_stride};
    float *packed = guarded_floats(gemm_packed_count(k, n));
    gemm_pack(packed, b.numbers, k_stride, n_stride, k, n);

    Epilogue epilogue = {.bias = guarded_floats(n), guarded_floats(m * n), n};
    float *wanted = guarded_floats(m * n), *got = guarded_floats(m * n);
    memcpy(got, wanted, m * n * sizeof *got);
    Gemm g = {m,      n, k,         guarded_floats(m * k),        k, {packed},
              wanted, n, &epilogue, .accumulate = random_below(2)};
    g.folds = folds;
    gemm(&g);
    g.b = b.panels;
    g.c = got;
    if (random_below(4) == 0) {
        float *turned = guarded_floats(m * k);
        for (size_t i = 0; i < m * k; i++)
            turned[i] = ((const float *)g.a)[i % m * k + i / m];
        g.a = turned;
        g.a_stride = m;
        g.a_is_turned = true;
    }
    gemm_with_scratch(g);
    assert_memory_equal(got, wanted, m * n * sizeof *got);
    guarded_free_all();
}

static void check_format(Format format, size_t m, size_t n, size_t k)
{
    check_bits(format, m, n, k, false);
    if (k > FOLD_DEPTH)
        check_bits(format, m, n, k, true);
}

static void small_products(void **state)
{
    (void)state;
    for (size_t trial = 0; trial < 320; trial++)
        check_format((Format)(trial % (FORMAT_STRIDED + 1)),
                     random_below(3) ? 1 + random_below(8) : 1,
                     1 + random_below(3 * gemm_kernels()->panel),
                     random_below(2) ? 1 + random_below(100) : 16 * (1 + random_below(6)));
}

static void blocks_for_any_caches(void **state)
{
    (void)state;
    const Cpu real = cpu;
    for (Format format = 0; format <= FORMAT_STRIDED; format++) {
        cpu.l1_bytes = (size_t)16384 << random_below(4);
        cpu.l2_bytes = (size_t)262144 << random_below(4);
        check_format(format, 1, 300, 700);
        check_format(format, 9, 70, 1100);
        check_format(format, 130, 35, 530);
        cpu.l2_bytes = 262144;
        check_format(format, 100, 140, 530);
        check_format(format, 100, 70, 1060);
        check_format(format, 400, 530, 130);
    }
    cpu = real;
}

static void thin_products(void **state)
{
    (void)state;
    for (int trial = 0; trial < 24; trial++) {
        size_t thin = 1 + random_below(32), other = 1 + random_below(70);
        size_t n = 256 + (random_below(2) ? random_below(500) : 64 * random_below(8));
        check_format(FORMAT_STRIDED, trial % 2 ? thin : other, n, trial % 2 ? other : thin);
    }
}

/* Some of these depths end in a block of a few rows, which a tile must not read past. */
static void narrow_products(void **state)
{
    (void)state;
    for (size_t n = 1; n <= 33; n++)
        for (size_t k = 64; k <= 768; k += 64)
            check_format(FORMAT_STRIDED, 1 + random_below(30), n, k + random_below(4));
}

/* Of one row and one column. `size` gets the sum of the terms' sizes. */
static double rounded_sum(const float *a, const float *b, size_t n, size_t k, size_t block,
                          double *size)
{
    double sum = *size = 0;
    for (size_t first = 0; first < k; first += block) {
        float largest = 0;
        size_t end = size_min(first + block, k);
        for (size_t i = first; i < end; i++)
            largest = fmaxf(largest, fabsf(a[i]));
        for (size_t i = first; i < end && largest > 0; i++) {
            double term = (double)rintf(a[i] * (127 / largest)) * largest / 127 * b[i * n];
            sum += term;
            *size += fabs(term) + largest;
        }
    }
    return sum;
}

static void check_nbits(Format format, size_t m, size_t n, size_t k, size_t block)
{
    size_t stored = round_up(k, block);
    Matrix b = random_matrix(format, stored, n);
    Scaling scaling;
    add_scaling(&b, stored, n, block, &scaling);
    b.panels.padding = stored - k;
    float *a = guarded_floats(m * k), *c = guarded_floats(m * n), *alone = guarded_floats(n);
    memset(a, 0, size_min(k, block) * random_below(2) * sizeof *a);
    size_t spoilt = random_below(2 * m); /* a row, or none */
    if (spoilt < m)
        a[spoilt * k + random_below(k)] = random_below(2) ? NAN : -INFINITY;
    Epilogue epilogue = {.bias = guarded_floats(n), guarded_floats(m * n), n};
    Gemm g = {m, n, k, a, k, nbits_panels(b.panels, k), c, n, &epilogue};
    gemm_with_scratch(g);
    for (size_t i = 0; i < m * n; i++) {
        double size, sum = rounded_sum(a + i / n * k, b.numbers + i % n, n, k, block, &size);
        assert_close(c[i], i / n == spoilt ? NAN : plain_epilogue(&epilogue, sum, i / n, i % n),
                     1e-6 * (size + 1));
    }
    /* A row has the same bits alone, and without dot products. */
    const Cpu real = cpu;
    cpu.has_dot[kernel_isa] = false;
    size_t row = random_below(m);
    gemm_with_scratch(
        (Gemm){1, n, k, a + row * k, k, g.b, alone, n, &epilogue, .epilogue_row = row});
    cpu = real;
    if (row != spoilt)
        assert_memory_equal(alone, c + row * n, n * sizeof *c);
    guarded_free_all();
}

static void codes_times_rounded_activations(void **state)
{
    (void)state;
    for (size_t trial = 0; trial < 90; trial++)
        check_nbits((Format)(FORMAT_CODES_8 + trial % 3), 1 + random_below(10),
                    1 + random_below(2 * gemm_kernels()->panel + 8), 1 + random_below(300),
                    (size_t)16 << trial % 5);
    check_nbits(FORMAT_CODES_4, 250, 21, 70, 32);
    check_nbits(FORMAT_CODES_4, 3, 400, 1100, 64);
}

static void the_largest_integers_do_not_saturate(void **state)
{
    (void)state;
    enum { K = NBITS_MAX_BLOCK };
    float a[2 * K], c[2], scales[16] = {1};
    uint8_t *cells = memset(guarded_bytes(16 * (size_t)K), 255, 16 * (size_t)K);
    for (size_t i = 0; i < 2 * (size_t)K; i++)
        a[i] = i < K ? 127 : -127;
    Scaling scaling = {{scales}, .block = K};
    for (Format format = FORMAT_CODES_8; format <= FORMAT_CODES_2; format++) {
        Panels b = nbits_panels((Panels){cells, format, .scaling = &scaling}, K);
        gemm_with_scratch((Gemm){2, 1, K, a, K, b, c, 1});
        assert_true(c[0] == (float)(K * 127 * ((1 << formats[format].bits) - 1)) && c[1] == -c[0]);
    }
    guarded_free_all();
}

static void float16_keeps_infinity_and_nan(void **state)
{
    (void)state;
    uint16_t halves[] = {0x7C00, 0xFC00, 0x7E00, 0x7BFF, 0x0001}, cells[16];
    float a = 1, c[5];
    panels_pack(&(Factor){1, 5, 1, 5, 1, FORMAT_FLOAT16, 16}, halves, cells);
    gemm_with_scratch((Gemm){1, 5, 1, &a, 1, {cells, FORMAT_FLOAT16}, c, 5});
    assert_true(c[0] == INFINITY && c[1] == -INFINITY && isnan(c[2]));
    assert_true(c[3] == 65504 && c[4] == 0x1p-24F);
    guarded_free_all();
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(small_products),
                                       cmocka_unit_test(blocks_for_any_caches),
                                       cmocka_unit_test(thin_products),
                                       cmocka_unit_test(narrow_products),
                                       cmocka_unit_test(codes_times_rounded_activations),
                                       cmocka_unit_test(the_largest_integers_do_not_saturate),
                                       cmocka_unit_test(float16_keeps_infinity_and_nan)};
    return RUN_FOR_EACH_ISA(tests);
}
