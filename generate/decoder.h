/* A model that gives the logits of the next token. Immutable, and any thread may use it. */
#pragma once

#include "runtime/model/model.h"

/* What the side files say. A zero says nothing. */
typedef struct {
    int context;              /* the most tokens of a prompt and its reply together */
    int key_heads, head_size; /* for a file that leaves them open in its ports */
} DecoderFacts;

typedef struct {
    Model *model;
    int context, vocabulary;
    const struct DecoderPorts *ports;
    /* The cached form. Without one the model runs through its own ports, and `warning` says why. */
    Model *cached;
    const struct CacheLayout *layout;
    const char *warning;
} Decoder;

/* Whether it takes token ids and a past, and gives logits. */
bool decoder_recognises(const Model *model);

/* The model is not yet shared. Raises if it cannot generate at all. */
const Decoder *decoder_new(Arena *arena, Model *model, DecoderFacts facts);

/* Compiles every plan that generating will need. Raises. */
void decoder_warm(const Decoder *decoder);
