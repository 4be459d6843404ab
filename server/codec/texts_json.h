/* Texts as OpenAI's, Cohere's and TEI's clients send them, in the ambient arena. These raise. */
#pragma once

#include "server/codec/items_json.h"

/* For Route.body. */
#define TRUNCATION_BODY "truncate?:boolean truncation_direction?:string"

/* The list under a key that is required, or the one value that stands there. It is never empty. */
Values field_items(const Value *body, const char *key);

/* Strings, or objects with a `text`. */
Items documents_from_json(const Value *body, const char *key);
/* A string, a list of token ids, or a list of either. */
Items texts_or_ids_from_json(const Value *body, const char *key);
/* A list of token ids, or a list of such. */
const TokenIds *ids_from_json(const Value *body, const char *key, int *count);

/* `truncate`, `truncation_direction`, `prompt_name`, `dimensions` and `raw_scores` */
ItemOptions text_options_from_json(const Value *body);
