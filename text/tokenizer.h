/* Text to tokens and back, as Hugging Face's tokenizer.json describes it. A Tokenizer is immutable,
 * and any thread may use it. Everything here raises, and heeds the thread's Stop. */
#pragma once

#include "ir/support/arena.h"
#include "ir/support/string.h"

typedef struct Tokenizer Tokenizer;

typedef struct {
    int32_t id;
    uint32_t start, end; /* bytes of its text; 0 and 0 if inserted, or if offsets are not wanted */
    uint8_t type_id;
    bool is_inserted;  /* by the post-processor, as [CLS] is */
    bool is_of_second; /* text of a pair */
} Token;

typedef struct {
    Token *items;
    int count;
    bool was_cut;
} Tokens;

typedef struct {
    bool adds_special, wants_offsets;
    /* With the inserted tokens, or 0 for no limit. What lies past it need not be looked at. */
    int max_length;
    bool cuts_left;
    /* For each byte of the first text, or NULL. No special token is found where one is set. */
    const bool *is_plain;
} EncodeOptions;

/* The texts are valid UTF-8. `second` makes a pair, or is NULL. */
Tokens tokenizer_encode(Arena *arena, const Tokenizer *tokenizer, String first,
                        const String *second, EncodeOptions options);
String tokenizer_decode(Arena *arena, const Tokenizer *tokenizer, const int32_t *ids, int count,
                        bool skips_special);

/* What the token adds in the middle of a text. It may be a part of a character. A special token
 * gives its name, and an id that has no token nothing. */
String tokenizer_bytes(Arena *arena, const Tokenizer *tokenizer, int32_t id);

int32_t tokenizer_size(const Tokenizer *tokenizer);             /* one past the highest id */
int32_t tokenizer_id(const Tokenizer *tokenizer, String piece); /* or -1 */
String tokenizer_piece(const Tokenizer *tokenizer, int32_t id); /* NULL bytes if there is none */
