/* Within a generator: what its readers and its steps share. */
#pragma once

#include <pthread.h>

#include "generate/generator.h"

struct Sequence {
    Arena arena; /* which holds it */
    Generator *generator;
    SequenceSpec spec;
    int most_length;
    uint64_t prompt_hash; /* with its owner */

    /* Under the generator's lock. */
    Progress progress;
    Error error;
    Pick unread[MOST_UNREAD];
    int picked, read;
    bool is_released, is_listed;

    /* For whoever has the claim. */
    Sequence *older, *younger;
    Chain chain;
    Past past;
    Sampler *sampler;
    bool is_resting, is_unwanted;
    int computed_tokens; /* of its prompt */
    uint64_t last_step;
};

struct Generator {
    const Decoder *decoder;
    KvCache *cache;

    pthread_mutex_t lock;
    bool is_claimed, has_news;
    Sequence *arrivals; /* the youngest first */
    GeneratorStats stats;

    /* For whoever has the claim. */
    Sequence *oldest, *youngest;
    Arena *step_memory;
    int rows_since_round;
    bool favours_oldest, is_blocked;
    int most_holders; /* of pages, since a step lacked memory; 0 for any number */
};

/* These are for whoever has the claim. */

static inline bool holds_pages(const Sequence *s)
{
    return s->chain.page_count > 0;
}

static inline bool can_run(const Sequence *s)
{
    return holds_pages(s) && !s->is_resting;
}

/* Gives pages to as many as it can, and fails those that can never have theirs. */
void share_out_cache(Generator *generator);
/* The ledger has refused a step. False if setting sequences aside cannot help. */
bool make_room_for_step(Sequence *member);

/* Takes in the sequences that have started, and lets go of those that were released. */
void generator_take_news(Generator *generator);
/* Gives up the claim, unless there is news. */
bool generator_rest(Generator *generator);
void sequence_note_start(Sequence *sequence);
void sequence_add(Sequence *sequence, const Pick *pick); /* which may end it */
void sequence_fail(Sequence *sequence, const Error *why);
/* It gives up its cache, and computes it again when its turn comes. */
void sequence_set_aside(Sequence *sequence);
