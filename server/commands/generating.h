/* `inferd run` and `inferd bench` for a model that generates. These raise. */
#pragma once

#include "config/json/json.h"
#include "task/generation.h"

/* Prints the reply as it comes. It is to a chat if the model has a template. */
void print_reply(const Task *task, Generator *generator, const char *text);

typedef struct {
    int prompt_tokens, reply_tokens;
    double prompt_rate, decode_rate; /* medians, in tokens a second */
} GenerationRates;

GenerationRates measure_generation(Arena *arena, const Task *task);
