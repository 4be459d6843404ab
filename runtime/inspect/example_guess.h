/* First guesses at a model's inputs, from their names, their ranks and what reads them. */
#pragma once

#include "runtime/inspect/example.h"

typedef enum {
    SIZE_BATCH,
    SIZE_CHANNELS,
    SIZE_SIDE,    /* of an image */
    SIZE_SAMPLES, /* of audio */
    SIZE_LENGTH,  /* tokens, frames, or anything else */
    SIZE_PAST,    /* tokens in a cache */
    SIZE_MASK,    /* follows the sum of the last two, until it is set */
} SizeRole;

/* One unknown dimension, which several inputs may share. */
typedef struct {
    SizeRole role;
    int64_t usual, value; /* `value` is unknown for a mask that follows */
} Size;

typedef enum {
    FILL_FIXED,     /* as `low` and `high` say */
    FILL_POSITIONS, /* of the new tokens */
    FILL_PAST_LENGTH,
    FILL_TOTAL_LENGTH,
    FILL_LAST_POSITION,
} Fill;

typedef struct {
    Example example;
    Size *sizes[MAX_RANK]; /* NULL where the dimension is known */
    Fill fill;
} Guess;

typedef struct {
    VEC(Guess) inputs;
    VEC(Size *) sizes;
    const int64_t *past, *fresh; /* the dimensions that count old and new tokens; may be NULL */
} Guesses;

Guesses guess_inputs(Arena *arena, const Model *model, const NamedShape *given, int count,
                     bool may_quote);

/* Brings the examples in line with the sizes' values. */
void guesses_apply(Guesses *guesses);
