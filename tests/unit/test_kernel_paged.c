/* Attention over pages, against plain loops, and against itself when the rows come otherwise. */
#include <math.h>

#include "runtime/cpu/cpu.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"
#include "runtime/kernels/attention/paged.h"
#include "tests/unit/kernel_check.h"

enum { MOST_TOKENS = 700, MOST_PAGES = MOST_TOKENS / PAGE_TOKENS + 1, SPARE_ROWS = 2 };

typedef struct {
    CachedLayer layer;
    size_t tokens;
    const float *query, *key, *value;
} Trial;

static size_t out_width(const Trial *t)
{
    return t->layer.heads * t->layer.value_size;
}

/* Full of NaN, as what a page held before must not matter. */
static void make_pages(const Trial *t, float *pages[MOST_PAGES])
{
    size_t floats = t->layer.offset + t->layer.key_heads * page_head_floats(&t->layer);
    for (size_t i = 0; i * PAGE_TOKENS < t->tokens; i++) {
        pages[i] = guarded_bytes(floats * sizeof(float));
        for (size_t k = 0; k < floats; k++)
            pages[i][k] = NAN;
    }
}

/* The spans take the trial's tokens from `first` on. */
static void run(const Trial *t, CacheView view, size_t first, size_t rows, float *out)
{
    const CachedLayer *l = &t->layer;
    size_t stride = paged_worker_floats(l) * sizeof(float);
    paged_attention(&(PagedAttention){l, &view, rows, t->query + first * l->heads * l->key_size,
                                      t->key + first * l->key_heads * l->key_size,
                                      t->value + first * l->key_heads * l->value_size,
                                      out + first * out_width(t),
                                      guarded_bytes(paged_shared_floats(l, rows) * sizeof(float)),
                                      guarded_bytes(pool_size() * stride), stride});
}

static void check_row(const Trial *t, size_t row, size_t head, const float *got)
{
    const CachedLayer *l = &t->layer;
    size_t key_head = head / (l->heads / l->key_heads);
    size_t first = l->window && row >= l->window ? row + 1 - l->window : 0;
    double weights[MOST_TOKENS], total = 0;
    for (size_t key = first; key <= row; key++) {
        double score = 0;
        for (size_t i = 0; i < l->key_size; i++)
            score += (double)t->query[(row * l->heads + head) * l->key_size + i] *
                     t->key[(key * l->key_heads + key_head) * l->key_size + i] * l->scale;
        total += weights[key] = exp(l->softcap ? l->softcap * tanh(score / l->softcap) : score);
    }
    for (size_t i = 0; i < l->value_size; i++) {
        double sum = 0;
        for (size_t key = first; key <= row; key++)
            sum += weights[key] * t->value[(key * l->key_heads + key_head) * l->value_size + i];
        assert_close(got[i], sum / total, 2e-5);
    }
}

static Trial random_trial(bool is_long)
{
    size_t key_heads = 1 + random_below(2), most_size = is_long ? 20 : 90;
    Trial t = {{key_heads * (1 + random_below(is_long ? 3 : 27)), key_heads,
                1 + random_below(most_size), 1 + random_below(most_size),
                random_below(2) ? 1 + random_below(is_long ? 400 : 9) : 0, 16 * random_below(3),
                0.9F, (float)random_below(2) * 1.5F},
               is_long ? MOST_TOKENS - random_below(200) : 3 + random_below(70)};
    t.query = guarded_floats(t.tokens * t.layer.heads * t.layer.key_size);
    t.key = guarded_floats(t.tokens * key_heads * t.layer.key_size);
    t.value = guarded_floats(t.tokens * key_heads * t.layer.value_size);
    return t;
}

static void rows_have_the_same_bits_however_they_come(void **state)
{
    (void)state;
    for (int trial = 0; trial < 12; trial++) {
        Trial t = random_trial(trial % 3 == 0);
        size_t width = out_width(&t), row_bytes = width * sizeof(float);
        float *pages[MOST_PAGES], *whole = guarded_floats((t.tokens + SPARE_ROWS) * width);
        make_pages(&t, pages);
        run(&t, (CacheView){&(CacheSpan){pages, 0, t.tokens}, 1}, 0, t.tokens + SPARE_ROWS, whole);
        for (size_t row = 0; row < t.tokens; row += 1 + random_below(t.tokens / 10 + 1))
            for (size_t head = 0; head < t.layer.heads; head++)
                check_row(&t, row, head, whole + row * width + head * t.layer.value_size);
        assert_memory_equal(whole + (t.tokens + 1) * width, whole + (t.tokens - 1) * width,
                            row_bytes);

        float *parts = guarded_floats(t.tokens * width);
        make_pages(&t, pages);
        for (size_t done = 0, rows; done < t.tokens; done += rows) {
            rows =
                size_min(random_below(2) ? 1 : 1 + random_below(t.tokens / 4 + 1), t.tokens - done);
            size_t cut = random_below(rows);
            CacheSpan spans[] = {{pages, done, rows - cut}, {pages, done + rows - cut, cut}};
            run(&t, (CacheView){spans, cut ? 2 : 1}, done, rows, parts);
        }
        assert_memory_equal(parts, whole, t.tokens * row_bytes);
        guarded_free_all();
    }
}

int main(void)
{
    cpu.hand_off = 1; /* so that even these are shared out */
    const struct CMUnitTest tests[] = {cmocka_unit_test(rows_have_the_same_bits_however_they_come)};
    return RUN_FOR_EACH_ISA(tests);
}
