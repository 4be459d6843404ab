/* Finds strings or numbers among the elements of a tensor. */
#pragma once

#include "ir/support/containers.h"
#include "ir/value/tensor.h"

/* A zeroed one is empty. */
typedef struct {
    Dict places;
    DType dtype;
} Vocabulary;

/* Of a repeated key the last counts. Strings are not copied. Raises. */
Vocabulary vocabulary_of(Arena *arena, const Tensor *keys);

/* Whether elements of this type can be looked up: strings among strings, numbers among numbers. */
bool vocabulary_takes(const Vocabulary *vocabulary, DType dtype);

/* The index of the key that equals element `index`, or -1. A number is first converted to the
 * keys' kind, and NaN finds NaN. */
int64_t vocabulary_find(const Vocabulary *vocabulary, const Tensor *tensor, int64_t index);
int64_t vocabulary_find_string(const Vocabulary *vocabulary, String string);
