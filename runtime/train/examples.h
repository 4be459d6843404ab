/* What a model is trained on: items, or tensors. Everything here raises. */
#pragma once

#include "runtime/model/forms.h"
#include "runtime/model/model.h"

typedef struct Examples {
    int count;
    int fixed_rows;  /* that the model insists on, or 0 */
    bool is_one_run; /* there is one example, which is a whole batch */
    /* Of items. Their `most_together` never depends on the load, since the sums of gradients do on
     * it. Tensors have none, and a batch of them is not divided. */
    const ItemFit *fits;
    /* The inputs of one run, in which an example may come more than once. Where each run is one
     * example, it may bring the loss's targets too. */
    Query (*fill)(const struct Examples *examples, Arena *arena, const int *places, int count);
    const void *context;
} Examples;

/* A query's inputs, whole or by their first axis. */
Examples examples_of_tensors(const Model *model, const Query *query, bool by_rows);

Tensor tensor_take_rows(Arena *arena, const Tensor *tensor, const int *places, int count);
