/* The sampler against a plain one that sorts. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "generate/sampling.h"
#include "runtime/cpu/controls.h"
#include "tests/unit/kernel_check.h"

enum { MOST_TOKENS = 700 };

static Arena arena;

typedef struct {
    Sampler *sampler;
    int vocabulary;
    float *logits;
    void *scratch;
} Fixture;

static Fixture start(Sampling how, int vocabulary, const int32_t *prompt, int length, int picks)
{
    guarded_free_all();
    arena_free(&arena);
    return (Fixture){sampler_new(&arena, &how, vocabulary, prompt, length, picks), vocabulary,
                     guarded_bytes((size_t)vocabulary * sizeof(float)),
                     guarded_bytes(sampler_scratch_bytes(vocabulary))};
}

static bool can_pick(Fixture f, const float *logits, Pick *pick)
{
    memcpy(f.logits, logits, (size_t)f.vocabulary * sizeof *logits);
    return sampler_pick(f.sampler, f.logits, f.scratch, pick);
}

static Pick pick_from(Fixture f, const float *logits)
{
    Pick pick;
    assert_true(can_pick(f, logits, &pick));
    assert_in_range(pick.token.id, 0, f.vocabulary - 1);
    return pick;
}

/* Some are impossible, and in every other row many are equal. */
static int random_logits(float *logits)
{
    int count = 1 + (int)random_below(random_below(4) ? MOST_TOKENS : 20);
    bool is_coarse = random_below(2);
    for (int i = 0; i < count; i++) {
        float logit = 4 * (random_float() + random_float() + random_float());
        logits[i] = i && !random_below(9) ? -INFINITY : is_coarse ? roundf(logit) : logit;
    }
    return count;
}

static int best_first(const void *a, const void *b)
{
    const TokenScore *x = a, *y = b;
    return x->value != y->value ? (x->value < y->value) - (x->value > y->value) : x->id - y->id;
}

static const TokenScore *sorted(const float *logits, int count)
{
    static TokenScore tokens[MOST_TOKENS];
    for (int i = 0; i < count; i++)
        tokens[i] = (TokenScore){i, logits[i]};
    qsort(tokens, (size_t)count, sizeof *tokens, best_first);
    return tokens;
}

static void plain_chances(Sampling how, const float *logits, int count, double *chances)
{
    const TokenScore *tokens = sorted(logits, count);
    double total = 0, before = 0, kept = 0;
    for (int i = 0; i < count; i++) {
        bool is_cut = how.top_k && i >= how.top_k && tokens[i].value < tokens[how.top_k - 1].value;
        double shifted = (double)tokens[i].value - tokens[0].value;
        total += chances[tokens[i].id] = is_cut ? 0 : exp(shifted / how.temperature);
    }
    bool is_within = true;
    for (int i = 0; i < count; i++) {
        double *chance = &chances[tokens[i].id];
        if (i && tokens[i].value < tokens[i - 1].value)
            is_within = before < how.top_p * total;
        before += *chance;
        kept += *chance = is_within && *chance >= how.min_p ? *chance : 0;
    }
    for (int i = 0; i < count; i++)
        chances[i] /= kept;
}

/* Pearson's test, with rare outcomes pooled. A right sampler fails less than once in a million. */
static void check_counts(const int *counts, const double *chances, int outcomes, int draws)
{
    double statistic = 0, expected = 0, found = 0, unpooled = draws;
    int pools = 0;
    for (int i = 0; i < outcomes; i++) {
        assert_true(chances[i] > 0 || !counts[i]);
        expected += chances[i] * draws;
        unpooled -= chances[i] * draws;
        found += counts[i];
        if (i + 1 < outcomes && (expected < 20 || unpooled < 20))
            continue;
        statistic += (found - expected) * (found - expected) / expected;
        pools++;
        expected = found = 0;
    }
    if (!(statistic < pools + 2 * sqrt(14.0 * pools) + 28))
        fail_msg("chi-square is %g for %d pools", statistic, pools);
}

static void check_distribution(Sampling how, const float *logits, int count, int draws)
{
    double chances[MOST_TOKENS];
    int counts[MOST_TOKENS] = {0};
    plain_chances(how, logits, count, chances);
    Fixture f = start(how, count, NULL, 0, draws);
    for (int i = 0; i < draws; i++)
        counts[pick_from(f, logits).token.id]++;
    check_counts(counts, chances, count, draws);
}

static void distributions(void **state)
{
    (void)state;
    for (int trial = 0; trial < 48; trial++) {
        float logits[MOST_TOKENS];
        int count = random_logits(logits);
        Sampling how = PLAIN_SAMPLING;
        how.seed = (uint64_t)trial;
        how.temperature = exp2f(2 * random_float() + 0.5F);
        how.top_k = trial & 1 ? 1 + (int)random_below(40) : 0;
        how.top_p = trial & 2 ? 0.55F + 0.44F * random_float() : 1;
        how.min_p = trial & 4 ? 0.16F + 0.15F * random_float() : 0;
        check_distribution(how, logits, count, 1500);
    }
}

static void extreme_settings(void **state)
{
    (void)state;
    static const float rows[][6] = {{-1, 0, 80, 79.99999F, 80, -INFINITY},
                                    {0, -1, 0, 0.1F, -INFINITY, -0.0F},
                                    {-1e37F, 1e37F, 0, 9e36F, -INFINITY, 1}};
    static const Sampling settings[] = {
        {FLT_TRUE_MIN, 0, 1},
        {1e-30F, 0, 0.9F, 0.1F},
        {FLT_MAX, 2, 1},
        {FLT_MAX, 0, 1},
        {1, 0, 0},
        {1, 0, 0.2F},
        {1, 0, 1, 1},
        {1, 1, 1},
        {1, 6, 1},
        {1, INT32_MAX, 0.99F},
    };
    FloatMode mode = cpu_set_flush(false);
    for (size_t row = 0; row < COUNT_OF(rows); row++)
        for (size_t i = 0; i < COUNT_OF(settings); i++) {
            Sampling how = settings[i];
            how.repetition_penalty = 1;
            cpu_set_flush(how.temperature == 1);
            check_distribution(how, rows[row], 6, 200);
        }
    cpu_restore(mode);
}

static void seeds(void **state)
{
    (void)state;
    enum { SEEDS = 3000, TOKENS = 4 };
    static const float flat[TOKENS];
    static int32_t firsts[SEEDS][2];
    Sampling how = PLAIN_SAMPLING;
    Fixture f = start(how, TOKENS, NULL, 0, 2);
    for (int i = 0; i < 2 * SEEDS; i++) {
        how.seed = (uint64_t)(i % SEEDS);
        f.sampler = sampler_new(&arena, &how, TOKENS, NULL, 0, 2);
        for (int k = 0; k < 2; k++) {
            int32_t id = pick_from(f, flat).token.id;
            if (i >= SEEDS)
                assert_int_equal(id, firsts[i - SEEDS][k]);
            firsts[i % SEEDS][k] = id;
        }
    }
    /* Two tokens of a seed and two of the next are a number below 256, and any is as likely. */
    int counts[256] = {0};
    double chances[256];
    for (int i = 0; i < 256; i++)
        chances[i] = 1.0 / 256;
    for (int i = 0; i < SEEDS; i += 2)
        counts[firsts[i][0] + 4 * firsts[i + 1][0] + 16 * firsts[i][1] + 64 * firsts[i + 1][1]]++;
    check_counts(counts, chances, 256, SEEDS / 2);
}

static void check_logprobs(Pick pick, const float *logits, int count, int wanted)
{
    const TokenScore *tokens = sorted(logits, count);
    double total = 0;
    int possible = 0;
    for (int i = 0; i < count; i++) {
        total += exp((double)logits[i]);
        possible += logits[i] > -INFINITY;
    }
    assert_close(pick.token.value, logits[pick.token.id] - log(total), 1e-5);
    assert_int_equal(pick.likeliest_count, MIN(wanted, possible));
    for (int i = 0; i < pick.likeliest_count; i++) {
        assert_int_equal(pick.likeliest[i].id, tokens[i].id);
        assert_close(pick.likeliest[i].value, tokens[i].value - log(total), 1e-5);
    }
}

/* Each of the four adjustments alone, and in every company. */
static void greedy_with_penalties_and_logprobs(void **state)
{
    (void)state;
    enum { PICKS = 25, PROMPT = 12 };
    for (int trial = 0; trial < 64; trial++) {
        float logits[MOST_TOKENS], adjusted[MOST_TOKENS];
        int count = random_logits(logits), times[MOST_TOKENS] = {0};
        bool is_in_prompt[MOST_TOKENS] = {0};
        for (int i = 0; trial & 16 && i < count; i++)
            logits[i] -= 9;
        int32_t prompt[PROMPT];
        const TokenScore *best = sorted(logits, count);
        for (int i = 0; i < PROMPT; i++)
            is_in_prompt[prompt[i] = best[random_below((size_t)MIN(count, 8))].id] = true;
        TokenScore biases[] = {{prompt[0], -2.5F}, {count - 1, 9}};
        Sampling how = {.repetition_penalty = trial & 1 ? 2 : 1,
                        .presence_penalty = trial & 2 ? 1.5F : 0,
                        .frequency_penalty = trial & 4 ? 0.75F : 0,
                        .biases = biases,
                        .bias_count = trial & 8 ? 2 : 0,
                        .wants_logprobs = trial & 32,
                        .likeliest_count = (int)random_below(MOST_LIKELIEST + 1)};
        Fixture f = start(how, count, prompt, PROMPT, PICKS);
        for (int step = 0; step < PICKS; step++) {
            memcpy(adjusted, logits, (size_t)count * sizeof *logits);
            for (int i = 0; i < how.bias_count; i++)
                adjusted[biases[i].id] += biases[i].value;
            for (int i = 0; i < count; i++) {
                if (is_in_prompt[i] || times[i])
                    adjusted[i] *= powf(how.repetition_penalty, adjusted[i] < 0 ? 1 : -1);
                adjusted[i] -=
                    (float)times[i] * how.frequency_penalty + (times[i] ? how.presence_penalty : 0);
            }
            Pick pick = pick_from(f, logits);
            assert_int_equal(pick.token.id, sorted(adjusted, count)[0].id);
            if (how.wants_logprobs)
                check_logprobs(pick, logits, count, how.likeliest_count);
            times[pick.token.id]++;
        }
    }
}

static void logprobs_are_of_the_raw_logits_when_sampling(void **state)
{
    (void)state;
    float logits[MOST_TOKENS];
    for (int trial = 0; trial < 20; trial++) {
        int count = random_logits(logits);
        Sampling how = {
            3, 9, 0.8F, 0.01F, 1, 1, 1.5F, .wants_logprobs = true, .likeliest_count = 5};
        Fixture f = start(how, count, NULL, 0, 5);
        for (int step = 0; step < 5; step++)
            check_logprobs(pick_from(f, logits), logits, count, 5);
    }
}

static void logits_that_are_not_finite(void **state)
{
    (void)state;
    enum { COUNT = 261 };
    float logits[COUNT];
    Pick pick;
    for (int32_t id = 0; id < COUNT; id++) {
        /* A penalty this small must not make a logit infinite itself. */
        Sampling how = {(float)(id % 2), 3, 0.5F, .repetition_penalty = FLT_MIN,
                        .wants_logprobs = id % 3 == 0};
        Fixture f = start(how, COUNT, &id, 1, 1);
        for (int i = 0; i < COUNT; i++)
            logits[i] = -INFINITY;
        assert_false(can_pick(f, logits, &pick));
        logits[id] = 100;
        assert_int_equal(pick_from(f, logits).token.id, id);
        memset(logits, 0, sizeof logits);
        logits[id] = NAN;
        assert_false(can_pick(f, logits, &pick));
        logits[id] = INFINITY;
        assert_false(can_pick(f, logits, &pick));
    }
}

static void memory_goes_with_the_tokens(void **state)
{
    (void)state;
    Sampling how = {1, 40, 0.9F, 0.1F, 1, 1, 1.5F};
    start(how, 1 << 18, (int32_t[]){5, 1 << 17, 5}, 3, 100);
    assert_in_range(arena.bytes, 1, 1 << 14);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(distributions),
        cmocka_unit_test(extreme_settings),
        cmocka_unit_test(seeds),
        cmocka_unit_test(greedy_with_penalties_and_logprobs),
        cmocka_unit_test(logprobs_are_of_the_raw_logits_when_sampling),
        cmocka_unit_test(logits_that_are_not_finite),
        cmocka_unit_test(memory_goes_with_the_tokens),
    };
    int failures = RUN_FOR_EACH_ISA(tests);
    arena_free(&arena);
    return failures;
}
