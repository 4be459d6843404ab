/* Nothing is sorted. Each filter comes down to a least logit, and the row is seen in blocks, whose
 * peaks and masses say which few logits need a closer look. */
#include "generate/sampling.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/support/random.h"
#include "ir/support/stop.h"
#include "runtime/cpu/controls.h"
#include "runtime/cpu/sizes.h"
#include "runtime/kernels/rows/rows.h"

enum { BLOCK = 128 };

typedef struct {
    int32_t id, times_picked;
} SeenToken;

struct Sampler {
    Sampling sampling;
    size_t vocabulary;
    uint64_t random_state;
    SeenToken *seen; /* each id once; NULL without a penalty */
    size_t seen_count, seen_capacity;
};

static int compare_seen(const void *a, const void *b)
{
    return ((const SeenToken *)a)->id - ((const SeenToken *)b)->id;
}

static void start_seen(Arena *arena, Sampler *s, const int32_t *prompt, size_t length, size_t picks)
{
    s->seen_capacity = length + size_min(picks, s->vocabulary);
    s->seen = arena_uncleared(arena, (s->seen_capacity + 1) * sizeof *s->seen);
    for (size_t i = 0; i < length; i++)
        s->seen[i] = (SeenToken){prompt[i]};
    qsort(s->seen, length, sizeof *s->seen, compare_seen);
    for (size_t i = 0; i < length; i++)
        if (!i || s->seen[i].id != s->seen[s->seen_count - 1].id)
            s->seen[s->seen_count++] = s->seen[i];
}

Sampler *sampler_new(Arena *arena, const Sampling *sampling, int vocabulary, const int32_t *prompt,
                     int prompt_length, int most_picks)
{
    assert(sampling->likeliest_count <= MOST_LIKELIEST);
    Sampler *s = ARENA_NEW(arena, Sampler, 1);
    uint64_t seed = sampling->seed;
    *s = (Sampler){*sampling, (size_t)vocabulary, random_bits(&seed)};
    s->sampling.biases =
        arena_copy(arena, sampling->biases, (size_t)sampling->bias_count, sizeof(TokenScore));
    bool counts_prompt = sampling->repetition_penalty != 1;
    if (counts_prompt || sampling->presence_penalty != 0 || sampling->frequency_penalty != 0)
        start_seen(arena, s, prompt, counts_prompt ? (size_t)prompt_length : 0, (size_t)most_picks);
    return s;
}

static void note_picked(Sampler *s, int32_t id)
{
    size_t place = 0;
    while (place < s->seen_count && s->seen[place].id != id)
        place++;
    assert(place < s->seen_capacity);
    if (place == s->seen_count)
        s->seen[s->seen_count++] = (SeenToken){id};
    s->seen[place].times_picked++;
}

static float saturated(double x)
{
    return (float)(x > FLT_MAX ? FLT_MAX : x < -FLT_MAX ? -FLT_MAX : x);
}

static void adjust_logits(const Sampler *s, float *logits)
{
    const Sampling *how = &s->sampling;
    for (int i = 0; i < how->bias_count; i++)
        logits[how->biases[i].id] += how->biases[i].value;
    for (size_t i = 0; i < s->seen_count; i++) {
        SeenToken token = s->seen[i];
        double logit = logits[token.id];
        if (!isfinite(logit))
            continue;
        logit = logit > 0 ? logit / how->repetition_penalty : logit * how->repetition_penalty;
        if (token.times_picked)
            logit -= how->presence_penalty + (double)how->frequency_penalty * token.times_picked;
        logits[token.id] = saturated(logit);
    }
}

typedef struct {
    const float *logits;
    size_t length, blocks;
    float *peaks, *masses; /* of each block */
    float peak, inverse_temperature;
} Row;

static size_t block_length(const Row *row, size_t block)
{
    return size_min(BLOCK, row->length - block * BLOCK);
}

/* False if no token can be picked. */
static bool find_peaks(Row *row)
{
    const RowKernels *kernels = row_kernels();
    size_t last = row->blocks - 1;
    kernels->reduce_rows(row->peaks, row->logits, last, BLOCK, REDUCTION_MAX);
    kernels->reduce_rows(row->peaks + last, row->logits + last * BLOCK, 1, block_length(row, last),
                         REDUCTION_MAX);
    kernels->reduce_rows(&row->peak, row->peaks, 1, row->blocks, REDUCTION_MAX);
    return isfinite(row->peak);
}

static int32_t first_at_peak(const Row *row)
{
    size_t block = 0;
    while (row->peaks[block] != row->peak)
        block++;
    size_t id = block * BLOCK;
    while (row->logits[id] != row->peak)
        id++;
    return (int32_t)id;
}

static bool is_worse(TokenScore a, TokenScore b)
{
    return a.value < b.value || (a.value == b.value && a.id > b.id);
}

static void replace_worst(TokenScore *heap, size_t count, TokenScore token)
{
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], token))
            break;
        heap[at] = heap[child];
    }
    heap[at] = token;
}

/* Fills a heap that has its worst first. Where too few are possible, the rest are -infinity. */
static void find_best(const Row *row, TokenScore *heap, size_t count)
{
    for (size_t i = 0; i < count; i++)
        heap[i] = (TokenScore){0, -INFINITY};
    for (size_t block = 0; count && block < row->blocks; block++) {
        if (row->peaks[block] <= heap[0].value)
            continue;
        for (size_t id = block * BLOCK, end = id + block_length(row, block); id < end; id++)
            if (row->logits[id] > heap[0].value)
                replace_worst(heap, count, (TokenScore){(int32_t)id, row->logits[id]});
    }
}

/* The mass of the logits from `least` up, where the peak has 1. It also sets each block's. */
static double weigh(const Row *row, float least)
{
    const RowKernels *kernels = row_kernels();
    double total = 0;
    for (size_t block = 0; block < row->blocks; block++) {
        row->masses[block] =
            row->peaks[block] < least
                ? 0
                : kernels->softmax_mass(row->logits + block * BLOCK, block_length(row, block),
                                        least, row->peak, row->inverse_temperature);
        total += row->masses[block];
    }
    return total;
}

/* Never a place that has no mass. */
static size_t draw_place(const float *masses, size_t count, uint64_t *random_state)
{
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += masses[i];
    double point = total * (double)(random_bits(random_state) >> 12) * 0x1p-52;
    size_t place = 0;
    double sum = masses[0];
    while (sum <= point && place + 1 < count)
        sum += masses[++place];
    return place;
}

/* From what was last weighed. */
static int32_t draw_token(const Row *row, float least, uint64_t *random_state)
{
    size_t block = draw_place(row->masses, row->blocks, random_state);
    size_t length = block_length(row, block);
    const float *logits = row->logits + block * BLOCK;
    float masses[BLOCK] = {0};
    for (size_t i = 0; i < length; i++)
        if (logits[i] >= least)
            masses[i] = expf((logits[i] - row->peak) * row->inverse_temperature);
    return (int32_t)(block * BLOCK + draw_place(masses, length, random_state));
}

/* A token is within top_p if the likelier ones have less than that share. If the one that is drawn
 * is not, the next is drawn from those, which on average halves the mass. */
static int32_t sample(Sampler *s, Row *row, TokenScore *heap)
{
    const Sampling *how = &s->sampling;
    row->inverse_temperature = fmaxf(saturated(1 / (double)how->temperature), FLT_MIN);
    float least = -FLT_MAX;
    if (how->top_k > 0 && (size_t)how->top_k < row->length) {
        find_best(row, heap, (size_t)how->top_k);
        least = heap[0].value;
    }
    double nucleus = how->top_p < 1 ? how->top_p * weigh(row, least) : INFINITY;
    if (how->min_p > 0)
        least = fmaxf(least, row->peak + how->temperature * logf(fminf(how->min_p, 1)));
    if (how->min_p > 0 || how->top_p >= 1)
        weigh(row, least);
    for (;;) {
        int32_t id = draw_token(row, least, &s->random_state);
        if (how->top_p >= 1 || row->logits[id] == row->peak)
            return id;
        least = nextafterf(row->logits[id], INFINITY);
        if (weigh(row, least) < nucleus)
            return id;
    }
}

static float logprob_of(float logit, double log_total)
{
    return saturated(fmin(logit - log_total, 0));
}

static void list_likeliest(const Row *row, size_t count, double log_total, Pick *pick)
{
    TokenScore heap[MOST_LIKELIEST] = {0};
    find_best(row, heap, count);
    while (count--) {
        if (heap[0].value > -INFINITY) {
            pick->likeliest[count] = (TokenScore){heap[0].id, logprob_of(heap[0].value, log_total)};
            pick->likeliest_count++;
        }
        replace_worst(heap, count, heap[count]);
    }
}

size_t sampler_scratch_bytes(int vocabulary)
{
    size_t length = (size_t)vocabulary;
    return round_up(
        length * sizeof(TokenScore) + (length + 2 * divide_up(length, BLOCK)) * sizeof(float), 64);
}

static bool pick_token(Sampler *s, float *logits, void *scratch, Pick *pick)
{
    const Sampling *how = &s->sampling;
    size_t length = s->vocabulary, blocks = divide_up(length, BLOCK);
    TokenScore *heap = scratch;
    float *peaks = (float *)(heap + length), *masses = peaks + blocks, *raw = masses + blocks;
    Row row = {logits, length, blocks, peaks, masses, .inverse_temperature = 1};
    double log_total = 0;
    *pick = (Pick){0};
    if (how->wants_logprobs) {
        if (!find_peaks(&row))
            return false;
        log_total = row.peak + log(weigh(&row, -FLT_MAX));
        list_likeliest(&row, (size_t)how->likeliest_count, log_total, pick);
        memcpy(raw, logits, length * sizeof *raw);
    }
    adjust_logits(s, logits);
    if (!find_peaks(&row))
        return false;
    int32_t id = how->temperature > 0 ? sample(s, &row, heap) : first_at_peak(&row);
    pick->token = (TokenScore){id, how->wants_logprobs ? logprob_of(raw[id], log_total) : 0};
    if (s->seen)
        note_picked(s, id);
    return true;
}

bool sampler_pick(Sampler *sampler, float *logits, void *scratch, Pick *pick)
{
    /* No kernel may return early, and the number just above a logit of 0 must not count as 0. */
    Stop *stop = stop_watch(NULL);
    FloatMode mode = cpu_set_flush(false);
    bool has_picked = pick_token(sampler, logits, scratch, pick);
    cpu_restore(mode);
    stop_watch(stop);
    return has_picked;
}

static void check_range(const char *name, float number, float least, float most)
{
    require(number >= least && number <= most, "%s: expected a number from %g to %g, got %g", name,
            least, most, number);
}

void sampling_check(const Sampling *s)
{
    check_range("temperature", s->temperature, 0, 100);
    check_range("top_p", s->top_p, 0, 1);
    check_range("min_p", s->min_p, 0, 1);
    check_range("presence_penalty", s->presence_penalty, -2, 2);
    check_range("frequency_penalty", s->frequency_penalty, -2, 2);
    check_range("repetition_penalty", s->repetition_penalty, 0.01F, 100);
    for (int i = 0; i < s->bias_count; i++)
        check_range("logit_bias", s->biases[i].value, -100, 100);
}
