/* One text to its tokens, before truncation and the template. */
#pragma once

#include "text/steps.h"

typedef struct {
    int32_t id;
    Span span;
    uint32_t leading_spaces, trailing_spaces; /* only if offsets are to be trimmed */
} Found;

typedef VEC(Found) FoundTokens;

typedef struct {
    const Tokenizer *tokenizer;
    Work work;
    bool aligns, trims;
    const bool *is_plain; /* of the text in hand, or NULL; it needs `aligns` */
    int wanted;           /* it may stop once it has found so many */
    FoundTokens found;
    StepMemory *memories; /* one for each step of the pre-tokenizer, then the normalizer's */
    Room symbols, queue;
} Encoder;

/* All the tokens, or at least the first `wanted`. */
FoundTokens encoder_run(Encoder *encoder, String text, const bool *is_plain, int wanted);

static inline bool encoder_has_enough(const Encoder *encoder)
{
    return encoder->found.count >= encoder->wanted;
}

/* Whether any of these bytes, of which there are some, came from plain ones. */
bool encoder_sees_plain(Encoder *encoder, const Aligned *text, size_t start, size_t end);

static inline bool is_special_id(const Tokenizer *tokenizer, int32_t id)
{
    return id >= 0 && tokenizer->piece_flags[id] & PIECE_SPECIAL;
}

/* Plain text spells no special token. */
static inline bool encoder_forbids(Encoder *encoder, int32_t id, const Aligned *text, size_t start,
                                   size_t end)
{
    return encoder->is_plain && is_special_id(encoder->tokenizer, id) &&
           encoder_sees_plain(encoder, text, start, end);
}

/* For the models: a token that covers these bytes of the word. */
void encoder_emit(Encoder *encoder, int32_t id, const Aligned *word, size_t start, size_t end);
int32_t encoder_unknown_id(const Encoder *encoder); /* raises if there is none */

static inline bool can_spell_in_bytes(const Tokenizer *tokenizer, String text)
{
    for (size_t at = 0; tokenizer->has_byte_fallback && at < text.length; at++)
        if (tokenizer->byte_ids[(uint8_t)text.bytes[at]] < 0)
            return false;
    return tokenizer->has_byte_fallback;
}

/* A word is not empty. */
void word_piece_encode(Encoder *encoder, const Aligned *word);
void bpe_encode(Encoder *encoder, const Aligned *word);
void unigram_encode(Encoder *encoder, const Aligned *word);
