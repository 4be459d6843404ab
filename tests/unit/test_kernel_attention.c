#include <math.h>

#include "runtime/kernels/attention/attention.h"
#include "tests/unit/kernel_check.h"

enum { MOST_KEYS = 1300 };

static Operand random_matrix(size_t rows, size_t columns, bool by_rows)
{
    if (by_rows)
        return (Operand){guarded_floats(rows * (columns + 3) - 3), columns + 3, 1};
    return (Operand){guarded_floats(rows * columns), 1, rows};
}

static double at(Operand matrix, size_t row, size_t column)
{
    return ((const float *)matrix.data)[row * matrix.row_stride + column * matrix.column_stride];
}

/* Hides a run of keys from each query: for some the first blocks, for some all. */
static AttentionMask random_mask(size_t queries, size_t keys)
{
    MaskKind kind = (MaskKind)random_below(3);
    size_t rows = random_below(3) ? queries : 1;
    float *floats = guarded_floats(rows * keys);
    uint8_t *bools = guarded_bytes(rows * keys);
    for (size_t i = 0; i < rows; i++) {
        size_t begin = random_below(2) * random_below(keys),
               end = random_below(3) ? random_below(keys) : keys;
        for (size_t j = 0; j < keys; j++) {
            bool hidden = j >= begin && j < end;
            floats[i * keys + j] = hidden ? -INFINITY : floats[i * keys + j];
            bools[i * keys + j] = hidden == (kind == MASK_DROP);
        }
    }
    const void *data = kind == MASK_ADD ? (void *)floats : bools;
    return (AttentionMask){
        kind, random_below(2) ? -INFINITY : -3.4e38F, {data, rows > 1 ? keys : 0, 1}};
}

static Operand random_flags(size_t queries)
{
    uint8_t *flags = guarded_bytes(queries);
    for (size_t i = 0; i < queries; i++)
        flags[i] = random_below(4) == 0;
    return (Operand){flags, 1, 0};
}

static float exact_score(const Attention *head, size_t query, size_t key)
{
    double sum = 0;
    for (size_t i = 0; i < head->depth; i++)
        sum += at(head->q, query, i) * at(head->k, i, key);
    float score = (float)sum * head->scale;
    for (const AttentionMask *mask = head->masks; mask < head->masks + head->mask_count; mask++) {
        if (mask->kind == MASK_ADD)
            score += (float)at(mask->values, query, key);
        else if (((const uint8_t *)mask->values.data)[query * mask->values.row_stride + key] ==
                 (mask->kind == MASK_DROP))
            score = mask->fill;
    }
    return score;
}

static void check_query(const Attention *head, size_t query)
{
    double weights[MOST_KEYS], peak = -INFINITY, total = 0;
    for (size_t key = 0; key < head->keys; key++)
        peak = fmax(peak, weights[key] = exact_score(head, query, key));
    for (size_t key = 0; key < head->keys; key++)
        total += weights[key] = exp(weights[key] - peak);
    bool zeroed = (isnan(total) && head->zeroes_nan) ||
                  (head->hidden.data && ((const uint8_t *)head->hidden.data)[query]);
    for (size_t j = 0; j < head->value_depth; j++) {
        double wanted = 0;
        for (size_t key = 0; key < head->keys; key++)
            wanted += weights[key] / total * at(head->v, key, j);
        assert_close(head->out[query * head->out_stride + j], zeroed ? 0 : wanted, 5e-6);
    }
}

static void random_heads(void **state)
{
    (void)state;
    for (int trial = 0; trial < 80; trial++) {
        bool is_long = trial % 4 == 0;
        size_t queries = 1 + random_below(is_long ? 20 : 70),
               keys = 1 + random_below(is_long ? MOST_KEYS : 70);
        Attention head = {keys,
                          1 + random_below(40),
                          1 + random_below(is_long ? 20 : 80),
                          .scale = 0.7F,
                          .mask_count = random_below(ATTENTION_MAX_MASKS + 1),
                          .zeroes_nan = random_below(2)};
        head.q = random_matrix(queries, head.depth, true);
        head.k = random_matrix(head.depth, keys, random_below(2));
        head.v = random_matrix(keys, head.value_depth, random_below(2));
        head.out_stride = head.value_depth + 1;
        head.out = guarded_floats(queries * head.out_stride - 1);
        for (size_t i = 0; i < head.mask_count; i++)
            head.masks[i] = random_mask(queries, keys);
        if (random_below(2))
            head.hidden = random_flags(queries);
        float *scratch = guarded_floats(attention_scratch_floats(&head));
        size_t cut = random_below(queries);
        attention_rows(&head, 0, cut, scratch);
        attention_rows(&head, cut, queries - cut, scratch);
        for (size_t query = 0; query < queries; query++)
            check_query(&head, query);
        guarded_free_all();
    }
}

static void scratch_is_bounded(void **state)
{
    (void)state;
    assert_true(attention_scratch_floats(&(Attention){1000000, 64, 64}) <=
                2 * attention_scratch_floats(&(Attention){1000, 64, 64}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_heads),
                                       cmocka_unit_test(scratch_is_bounded)};
    return RUN_FOR_EACH_ISA(tests);
}
