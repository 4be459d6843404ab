/* What must hold of any tokenizer on any text. */
#pragma once

#include <assert.h>

#include "config/side/readers.h"
#include "ir/support/utf8.h"
#include "tests/fuzz/trial.h"
#include "text/points.h"

static inline const Tokenizer *parse_tokenizer(Arena *arena, String file)
{
    const json_t *json =
        json_loadb(file.bytes, file.length, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    return tokenizer_from_json(arena, json);
}

static inline void check_decoding(const Tokenizer *tokenizer, const int32_t *ids, int count)
{
    String text = tokenizer_decode(json_arena(), tokenizer, ids, count, count % 2);
    assert(utf8_valid(text.bytes, text.length));
}

/* The text is followed by a NUL. */
static inline void check_tokenizer(const Tokenizer *tokenizer, String text, int max_length)
{
    Arena *arena = json_arena();
    Tokens all = tokenizer_encode(arena, tokenizer, text, NULL, (EncodeOptions){false, true});
    Tokens bare = tokenizer_encode(arena, tokenizer, text, NULL, (EncodeOptions){0});
    int32_t *ids = ARENA_NEW(arena, int32_t, all.count);
    assert(bare.count == all.count);
    for (int i = 0; i < all.count; i++) {
        Token token = all.items[i];
        assert(token.id >= 0 && token.id < tokenizer_size(tokenizer));
        assert(token.id == bare.items[i].id && tokenizer_piece(tokenizer, token.id).bytes);
        assert(token.start <= token.end && token.end <= text.length);
        assert(!is_continuation(text.bytes[token.start]) &&
               !is_continuation(text.bytes[token.end]));
        ids[i] = token.id;
    }
    check_decoding(tokenizer, ids, all.count);

    /* Stopping early changes nothing. A template may repeat the text, so only the first counts. */
    EncodeOptions options = {false, true, max_length};
    Tokens cut = tokenizer_encode(arena, tokenizer, text, NULL, options);
    assert(cut.was_cut ? cut.count >= MIN(max_length, all.count) : cut.count == all.count);
    for (int i = 0; i < MIN(cut.count, max_length); i++)
        assert(cut.items[i].id == ids[i] && cut.items[i].start == all.items[i].start &&
               cut.items[i].end == all.items[i].end);

    options = (EncodeOptions){true, true, max_length, text.length % 2};
    Tokens pair = tokenizer_encode(arena, tokenizer, text, &text, options);
    for (int i = 0; i < pair.count; i++)
        assert(pair.items[i].id < tokenizer_size(tokenizer) && pair.items[i].end <= text.length);
}
