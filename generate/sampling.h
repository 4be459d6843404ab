/* From a row of logits to the next token. */
#pragma once

#include <stdint.h>

#include "ir/support/arena.h"

enum { MOST_LIKELIEST = 20 };

typedef struct {
    int32_t id;
    float value;
} TokenScore;

typedef struct {
    float temperature; /* 0 takes the likeliest */
    int top_k;         /* 0 for all. It and top_p keep every equal of the last token they keep. */
    float top_p, min_p;
    float presence_penalty, frequency_penalty, repetition_penalty;
    int bias_count;
    const TokenScore *biases;
    uint64_t seed;
    bool wants_logprobs;
    int likeliest_count;
} Sampling;

#define PLAIN_SAMPLING ((Sampling){.temperature = 1, .top_p = 1, .repetition_penalty = 1})

/* Raises, with the API's name, on a number that is out of its range. */
void sampling_check(const Sampling *sampling);

/* The values are the model's own log-probabilities, if those were wanted. The likeliest come
 * best first, and leave out what is impossible. */
typedef struct {
    TokenScore token, likeliest[MOST_LIKELIEST];
    int likeliest_count;
} Pick;

typedef struct Sampler Sampler;

/* It copies what it needs, and has room for `most_picks`. Every id is below `vocabulary`. */
Sampler *sampler_new(Arena *arena, const Sampling *sampling, int vocabulary, const int32_t *prompt,
                     int prompt_length, int most_picks);

size_t sampler_scratch_bytes(int vocabulary);

/* Overwrites the logits. False if they hold a NaN or +inf, or nothing finite. It never raises or
 * allocates, so it may be a task of the pool. */
bool sampler_pick(Sampler *sampler, float *logits, void *scratch, Pick *pick);
