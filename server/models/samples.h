/* The inputs that a config makes up: a sequence's first state, and warm-ups. These raise. */
#pragma once

#include "server/models/served.h"

/* A tensor for each of the config's states, whose files are in the folder's initial_state/. */
const Tensor *initial_state_read(Arena *arena, const ServedModel *served, const char *folder);

/* Runs the config's model_warmup, whose files are in the folder's warmup/. */
void warmup_run(Arena *arena, const ServedModel *served, const char *folder,
                const atomic_bool *cancelled);
