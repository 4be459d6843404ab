/* Token ids that a client sends in place of a text. */
#pragma once

#include "task/items.h"
#include "text/tokenizer.h"

/* Ids of another vocabulary would give a wrong answer and no error. So this raises unless they lie
 * between the special tokens that this tokenizer puts round a text. Those survive a cut. */
Tokens tokens_of_ids(Arena *arena, const Tokenizer *tokenizer, const TokenIds *ids,
                     EncodeOptions options, const char *what);
