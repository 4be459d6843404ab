/* What the readers of tokenizer.json share. It all raises. */
#pragma once

#include "config/side/side_files.h"
#include "text/tables.h"

/* A copy of a member that is a short string. Without a fallback it must be there. */
String tokenizer_text(Arena *arena, const json_t *object, const char *key, const char *fallback);
/* A member that must be a list. */
const json_t *tokenizer_list(const json_t *object, const char *key);

/* The normalizer, the pre-tokenizer, the post-processor and the decoder. */
void read_tokenizer_stages(Arena *arena, Tokenizer *tokenizer, const json_t *json);
