/* The 8-bit kernels against their definitions, on odd sizes and with every way to multiply. */
#include "tests/unit/kernel_check.h"

#include <math.h>

#include "runtime/cpu/cpu.h"
#include "runtime/kernels/product/int8_gemm.h"

/* Half are at an end of either range. */
static uint8_t *random_bytes(size_t count)
{
    static const uint8_t ends[] = {0, 127, 128, 255};
    uint8_t *bytes = guarded_bytes(count);
    for (size_t i = 0; i < count; i++)
        bytes[i] = random_below(2) ? ends[random_below(4)] : (uint8_t)random_below(256);
    return bytes;
}

static ByteCode random_code(void)
{
    return (ByteCode){random_below(2) ? INT8_SIGN : 0, (int32_t)random_below(256), 0.25F};
}

static void check_product(const Int8Multiplier *multiplier, size_t m, size_t k, size_t n)
{
    uint8_t *a = random_bytes(m * k), *b = random_bytes(k * n);
    bool turned = random_below(2), centred = random_below(2);
    Factor factor = {k, n, k, turned ? 1 : n, turned ? k : 1, FORMAT_BYTES, 8, random_code().flip};
    /* Most rows of cells are then safe for pairing, many of them only just. */
    for (size_t i = 0, narrows = random_below(2); narrows && i < k * n; i++)
        if (random_below(200))
            b[i] = (uint8_t)((random_below(2) ? 64 : random_below(129) - 64) - factor.offset);
    int8_t *packed = guarded_bytes(int8_packed_bytes(k, n));
    uint8_t *restored = guarded_bytes(k * n);
    int8_pack(&factor, b, packed);
    int8_order_cells(packed, k, n);
    panels_unpack(&factor, packed, restored);
    assert_memory_equal(restored, b, k * n);

    ByteCode code = random_code(), y_code = random_code();
    size_t table = round_up(n, gemm_kernels()->lanes);
    int32_t *offsets = guarded_bytes(table * 4), *zeros = guarded_bytes(table * 4);
    float *multipliers = guarded_floats(table);
    for (size_t j = 0; j < n; j++) {
        zeros[j] = centred ? 0 : (int32_t)random_below(256) - 128;
        offsets[j] = -int8_seen_zero(multiplier, code) *
                     (int8_column_sums(packed, k, n)[j] - (int32_t)k * zeros[j]);
        multipliers[j] /= 500;
    }
    int32_t *sums = guarded_bytes(m * n * 4);
    uint8_t *bytes = guarded_bytes(m * n);
    Int8Product product = {
        multiplier,
        code,
        {INT8_TO_INT32, offsets, centred ? NULL : zeros, multipliers, y_code, sums, n}};
    Gemm g = {m, n, k, a, k, {packed, FORMAT_BYTES, .int8 = &product}};
    gemm_with_scratch(g);
    product.out.target = INT8_TO_BYTES;
    product.out.data = bytes;
    gemm_with_scratch(g);

    for (size_t at = 0; at < m * n; at++) {
        size_t i = at / n, j = at % n;
        int32_t sum = 0;
        for (size_t d = 0; d < k; d++)
            sum +=
                ((a[i * k + d] ^ code.flip) - code.zero_point) *
                ((int8_t)(b[d * factor.k_stride + j * factor.n_stride] ^ factor.offset) - zeros[j]);
        assert_int_equal(sums[at], sum);
        double rounded = rint(sum * (double)multipliers[j] + y_code.zero_point);
        assert_int_equal(bytes[at] ^ y_code.flip, (int)fmin(fmax(rounded, 0), 255));
    }
    guarded_free_all();
}

static void products_are_exact(void **state)
{
    (void)state;
    const Int8Multiplier *ways[] = {int8_multiplier(NULL, 0, 0), &int8_kernels()->widening,
                                    &int8_kernels()->pairing};
    for (int trial = 0; trial < 150; trial++)
        check_product(ways[trial % 3], 1 + random_below(40), 1 + random_below(150),
                      1 + random_below(150));
    check_product(ways[2], 300, 70, 20);
}

static void pairing_is_chosen_where_few_pairs_could_saturate(void **state)
{
    (void)state;
    const Int8Kernels *kernels = int8_kernels();
    const Cpu real = cpu;
    cpu.has_dot[kernel_isa] = false;
    for (int8_t weight = 64; weight <= 65; weight++) {
        int8_t b[4] = {weight, 64}, *packed = guarded_bytes(int8_packed_bytes(4, 1));
        int8_pack(&(Factor){4, 1, 4, 1, 4, FORMAT_BYTES, 8}, (uint8_t *)b, packed);
        int8_order_cells(packed, 4, 1);
        assert_ptr_equal(int8_multiplier(packed, 4, 1), weight == 64 && kernels->has_pairing
                                                            ? &kernels->pairing
                                                            : &kernels->widening);
    }
    cpu = real;
    guarded_free_all();
}

static int quantized(float x, ByteCode code)
{
    return (int)fminf(fmaxf(rintf(x / code.scale) + (float)code.zero_point, 0), 255) ^ code.flip;
}

static float dequantized(uint8_t byte, ByteCode code)
{
    return (float)((byte ^ code.flip) - code.zero_point) * code.scale;
}

static void conversions_are_exact(void **state)
{
    (void)state;
    const Int8Kernels *kernels = int8_kernels();
    for (size_t count = 1; count < 300; count += 7) {
        Int8Binary op = {count % 2, count % 3 == 0, random_code(), random_code(), random_code()};
        const uint8_t *a = random_bytes(count), *b = random_bytes(count),
                      *table = random_bytes(256);
        uint8_t *combined = guarded_bytes(count), *found = guarded_bytes(count),
                *again = guarded_bytes(count);
        float *x = guarded_floats(count), low = 0, high = 0, least = 0, most = 0;
        kernels->dequantize(x, a, count, op.a);
        kernels->range(x, count, &low, &high);
        op.y.scale = 0.5F;
        kernels->quantize(again, x, count, op.y);
        kernels->binary(&op, combined, a, b, count);
        kernels->look_up(found, a, count, table);
        for (size_t i = 0; i < count; i++) {
            float other = dequantized(b[op.b_repeats ? 0 : i], op.b);
            assert_close(x[i], dequantized(a[i], op.a), 0);
            assert_int_equal(again[i], quantized(x[i], op.y));
            assert_int_equal(combined[i],
                             quantized(op.multiplies ? x[i] * other : x[i] + other, op.y));
            assert_int_equal(found[i], table[a[i]]);
            least = fminf(least, x[i]);
            most = fmaxf(most, x[i]);
        }
        assert_true(low == least && high == most);
        guarded_free_all();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_are_exact), cmocka_unit_test(conversions_are_exact),
        cmocka_unit_test(pairing_is_chosen_where_few_pairs_could_saturate)};
    return RUN_FOR_EACH_ISA(tests);
}
