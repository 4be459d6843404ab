/* A model that gives the logits of the next token. Immutable, and any thread may use it.
 * Everything here raises. */
#pragma once

#include "ir/decoder/ports.h"
#include "ir/value/pages.h"
#include "runtime/model/model.h"

enum {
    MOST_PIECE_ROWS = 128, /* of one sequence's prompt, in one step */
    MOST_ROUND_ROWS = 32,  /* each of another sequence */
};

typedef struct {
    Model *model;
    const DecoderPorts *ports;
    int context, vocabulary;
    size_t page_bytes; /* what PAGE_TOKENS tokens add to a sequence's past */

    Model *cached;         /* its cached form, or NULL */
    const char *why_not;   /* it has none */
    bool keeps_rows_apart; /* so that sequences can share steps and prefixes */
    Overlay *overlay;      /* that it runs with, or NULL */
} Decoder;

/* The model is not yet shared. Raises if it cannot generate at all. */
const Decoder *decoder_new(Arena *arena, Model *model, DecoderFacts facts);

/* The same for overlays of that set, on pages of the same kind. The model may be shared. */
Decoder decoder_adapted(Arena *arena, const Decoder *base, const WeightSet *set);

/* The id, if the model has such a token. */
int32_t decoder_token(const Decoder *decoder, int64_t id);

/* It must leave room for a reply. */
void decoder_check_prompt(const Decoder *decoder, int length);

/* Compiles every plan that the cached form will need. It never raises: a plan that fails here is
 * tried again by the step that needs it, and the model serves tensors either way. */
void decoder_warm(const Decoder *decoder);

/* The view has one span, or spans of one row. Gives the logits of each one's last row. */
float *decoder_run_cached(Arena *arena, const Decoder *decoder, const int32_t *ids,
                          const CacheView *view);

/* What a decoder with no cached form carries from step to step. A zeroed one is empty. */
typedef struct {
    Arena arena;
    Tensor *tensors; /* by input */
} Past;

void past_free(void *past);

/* Runs ids[done] to ids[length - 1] through the model's own ports. Gives the last one's logits. */
Tensor decoder_run_ports(Arena *arena, const Decoder *decoder, const int32_t *ids, int done,
                         int length, Past *past);
