/* Tokens to text, one at a time. Everything here raises. */
#pragma once

#include "text/tokenizer.h"

typedef struct TextStream TextStream;

/* It skips special tokens. Its text is tokenizer_decode's, but for one case: where a run of byte
 * tokens turns out to be malformed, the characters that it has already given stay. */
TextStream *text_stream_new(Arena *arena, const Tokenizer *tokenizer);

/* Both return the whole characters that have become certain, which last until the next call. */
String text_stream_add(TextStream *stream, int32_t id);
String text_stream_finish(TextStream *stream);
