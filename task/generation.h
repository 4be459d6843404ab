/* What a decoder's side files add to it: prompts from texts and chats, and where a reply ends.
 * Everything here raises. */
#pragma once

#include "generate/generator.h"
#include "task/task.h"

typedef struct {
    const Decoder *decoder;
    const Tokenizer *tokenizer;
    const GenerationSpec *spec;
} Generation;

bool generation_recognises(const Task *task);
const void *generation_bind(Arena *arena, const Task *task);

/* NULL if the model does not generate. */
static inline const Generation *task_generation(const Task *task)
{
    return task->parts[PART_GENERATION];
}

const Generation *task_require_generation(const Task *task);

/* The model as its file has it, for NULL or "file"; or its "cached" form. */
Model *task_form(const Task *task, const char *form);

typedef struct {
    const int32_t *ids;
    int length;
} PromptIds;

/* Control tokens in it count as such. */
PromptIds prompt_from_text(Arena *arena, const Generation *generation, String text);
PromptIds prompt_from_ids(Arena *arena, const Generation *generation, const TokenIds *ids);

/* A message for a chat template, whose content stays text. Raises on an unknown role. */
Datum *chat_message(Arena *arena, const char *role, String content);
void chat_put(Arena *arena, Datum *dict, const char *key, Datum *value);
/* `variables` has `messages` and any others, and gains the model's own. */
PromptIds prompt_from_chat(Arena *arena, const Generation *generation, Datum *variables);
