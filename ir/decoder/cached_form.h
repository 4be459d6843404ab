/* Turns a decoder into its cached form, in which no shape holds the length of the past:
 *
 *     (input_ids [1, rows], positions [1, rows], cache, picks [count]) -> logits [count,
 * vocabulary]
 *
 * Each attention is a CachedAttention, there is no mask, and only the rows that `picks` names go
 * through the last layers. The Vars of an overlay are further parameters. */
#pragma once

#include "ir/decoder/ports.h"

typedef struct {
    Expr *function;
    size_t page_floats;
    int64_t vocabulary;
    int64_t context; /* as given, or less if a table of positions is shorter */
    bool
        mixes_rows; /* a row's logits depend on the rows beside it, as under dynamic quantization */
} CachedForm;

/* `outputs` is a Tuple of the logits and then each past's present, in a graph whose Vars are the
 * ports'. Raises with what does not fit. */
CachedForm cached_form_of(Builder *b, Expr *outputs, const DecoderPorts *ports, int64_t context);
