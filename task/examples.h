/* Items as what a model is trained on. These raise. */
#pragma once

#include "runtime/train/examples.h"
#include "task/task.h"

Examples examples_of_items(Arena *arena, const Task *task, const Items *items,
                           const ItemOptions *options);

/* For a model that generates: each text as a prompt, with its next tokens for labels. */
Examples examples_of_prompts(Arena *arena, const Task *task, const Items *texts);
