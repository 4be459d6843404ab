/* What the feeder of texts offers beside its Feeder. */
#pragma once

#include "task/feeder.h"

enum { MAX_TEXT_BYTES = 16 << 20 };

/* These two raise unless the model has a tokenizer, and that prompt. NULL names its default. */
const Tokenizer *task_tokenizer(const Task *task);
String task_prompted(Arena *arena, const Task *task, String text, const char *prompt_name);

/* Raises unless it is UTF-8, and within the limit. */
void require_text(String text, const char *what);

/* In tokens; 0 unless a tokenizer feeds the model. */
int task_max_length(const Task *task);

/* The model's inputs for the token ids and for the attention mask, or NULL. */
const Port *task_ids_input(const Task *task);
const Port *task_mask_input(const Task *task);

/* With offsets, if the task is token classification or the options want them. */
const Tokens *feed_tokens(const Feed *feed, int place);
/* What those offsets are into: the item after any prompt, and perhaps in lower case. */
TextItem feed_encoded_text(Arena *arena, const Feed *feed, int place);
