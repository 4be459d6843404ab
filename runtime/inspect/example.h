/* Plausible inputs for a model that nobody has given any. */
#pragma once

#include "runtime/inspect/inspect.h"

typedef struct {
    const Port *port;
    Shape shape; /* for a sequence or an optional, that of an item */
    /* Elements are spread between these, or count up from `low` along the last axis and stop at
     * `high`. Strings are words. */
    double low, high;
    bool counts;
} Example;

typedef VEC(Example) Examples;

/* One for each input that has no initializer. Shapes that are not given are the nearest to the
 * usual ones that the type rules accept, or the usual ones if none is found. With `may_quote`, an
 * input's value can be a constant that the model compares it with. Raises. */
Examples model_examples(Arena *arena, const Model *model, const NamedShape *given, int count,
                        bool may_quote);

Tensor example_tensor(Arena *arena, const Example *example); /* not for containers; raises */
