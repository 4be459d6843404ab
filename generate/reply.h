/* Tokens to text as they come. The pieces are whole characters, and together are the text of
 * text/decode.h, up to the stop string that is the first to be complete. Everything here raises. */
#pragma once

#include "text/tokenizer.h"

typedef struct ReplyText ReplyText;

typedef struct {
    const Tokenizer *tokenizer;
    /* What the reply goes on from, which decides its first space. None for a chat's message. */
    const int32_t *prompt;
    int prompt_length;
    const String *stops; /* valid UTF-8, and none is empty */
    int stop_count;
} ReplySpec;

/* What the spec points to lasts as long as the arena. */
ReplyText *reply_text_new(Arena *arena, const ReplySpec *spec);

/* Both return the text that has become certain, which lasts until the next call. */
String reply_text_add(ReplyText *reply, int32_t id);
String reply_text_finish(ReplyText *reply);

bool reply_text_has_stopped(const ReplyText *reply); /* at a stop string: add no more */
