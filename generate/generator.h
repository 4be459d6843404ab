/* Continuous batching: the sequences of one decoder, their cache, and the step that advances them
 * together. Any thread may call these. A sequence's tokens do not depend on what else runs. */
#pragma once

#include "generate/decoder.h"
#include "generate/kv_cache.h"
#include "generate/sampling.h"

typedef struct Generator Generator;
typedef struct Sequence Sequence;

/* With 0 bytes the cache has its default size. Every sequence is released before the arena is
 * freed, and nobody then has the claim. Raises. */
Generator *generator_new(Arena *arena, const Decoder *decoder, size_t cache_bytes);

typedef struct {
    const int32_t *prompt;
    int prompt_length;
    int max_tokens;         /* 0 for as many as the context has room for */
    const int32_t *end_ids; /* each is the last token, once picked */
    int end_count;
    Sampling sampling;
    Owner owner;
    /* Optional: there is something to read. It is called under the generator's lock, and never
     * after sequence_release. */
    void (*notify)(void *context);
    void *context;
    bool notifies_each_token; /* and not only when it has ended, or has many unread */
    const Decoder *decoder;   /* one that was adapted from the generator's, or NULL for that */
} SequenceSpec;

/* Copies the spec, into memory that is charged to the ledger. Raises for an empty prompt, an id
 * that the model lacks, a prompt that fills the context (`text_too_long`), and what the whole
 * cache could not hold (`kv_cache_full`). */
Sequence *sequence_start(Generator *generator, const SequenceSpec *spec);

typedef enum {
    SEQUENCE_WAITING, /* for room in the cache */
    SEQUENCE_RUNNING,
    SEQUENCE_STOPPED, /* its last token was one of end_ids */
    SEQUENCE_AT_LENGTH,
    SEQUENCE_FAILED,
} SequenceState;

typedef struct {
    int count; /* of the picks that were read */
    SequenceState state;
    bool has_more;                      /* it has failed, which the next read will say */
    int cached_tokens;                  /* of the prompt, that it did not compute itself */
    int64_t started_ns, first_token_ns; /* on clock_ns(), or 0 */
    const Error *error;                 /* if it has failed */
} Progress;

/* Takes all its picks. With MOST_UNREAD waiting it rests, and gives up its cache if others need
 * that. */
enum { MOST_UNREAD = 64 };
Progress sequence_read(Sequence *sequence, Pick picks[MOST_UNREAD]);
/* Stops it, if it has not ended. It does not wait for a step. */
void sequence_release(Sequence *sequence);

/* True if there is work, and nobody has the claim to it. The caller then has, and calls
 * generator_step, on any threads, until that says it is done, or else generator_abandon. Ask after
 * each start, read and release. None of the three raises. */
bool generator_claim(Generator *generator);
typedef enum {
    PACE_DONE,
    PACE_NOW,
    PACE_LATER, /* in a moment: another model has the memory that it needs */
} Pace;
Pace generator_step(Generator *generator);
/* Fails every sequence with that error, and gives up the claim. */
void generator_abandon(Generator *generator, const Error *why);

typedef struct {
    uint64_t prompt_tokens, cached_tokens, generated_tokens, steps, preemptions;
    int sequences; /* that have not ended */
    KvUsage cache;
} GeneratorStats;

GeneratorStats generator_stats(Generator *generator);
