/* What each input of a decoder is for. Everything here raises. */
#pragma once

#include "ir/graph/module.h"

/* What the side files say. A zero says nothing. */
typedef struct {
    int context;              /* the most tokens of a prompt and its reply together */
    int key_heads, head_size; /* for a file that leaves them open in its ports */
} DecoderFacts;

typedef enum {
    INPUT_IDS,
    INPUT_MASK,
    INPUT_POSITIONS,
    INPUT_TYPES,
    INPUT_HAS_PAST,    /* which branch of a merged decoder runs */
    INPUT_KEPT_LOGITS, /* of how many positions; 0 for all */
    INPUT_PAST,
} InputRole;

typedef struct {
    const Port *port;
    InputRole role;
    /* Of a past: the output that replaces it, and its shape for one sequence, with an unknown
     * dimension for the positions. A recurrent state has none. */
    const Port *present;
    Shape shape;
} DecoderInput;

typedef struct {
    VEC(DecoderInput) inputs;
    int past_count;
    const Port *logits;
} DecoderPorts;

/* Whether it takes token ids and a past, and nothing that only an encoder could give. */
bool has_decoder_ports(const Module *module);

const DecoderPorts *decoder_ports(Arena *arena, const Module *module, DecoderFacts facts);

/* For a step of `rows` tokens after `past` others. The ids and the past are zeros. */
Shape decoder_input_shape(const DecoderInput *input, int64_t past, int64_t rows);
Tensor decoder_input_value(Arena *arena, const DecoderInput *input, int64_t past, int64_t rows);
