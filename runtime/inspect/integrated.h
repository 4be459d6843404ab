/* Integrated gradients: the mean gradient along the line from a baseline to the real value, by the
 * midpoint rule, times the distance. */
#pragma once

#include "runtime/model/model.h"

enum { MAX_INTEGRATION_STEPS = 65536 };

typedef struct {
    int64_t steps;
    /* For each name in the query's `wrt`, what broadcasts to its shape, or NULL for zeros. */
    const Tensor *const *baselines;
    /* Above 1, up to so many points go into one run, joined along the first axis of every input
     * and seed. The model must then keep its rows apart. */
    int64_t most_together;
} Integration;

/* As model_run, with the attributions for gradients. Returns their sum less
 * the change in the differentiated sum. `wrt` names inputs, or one other value, or any
 * values if the query may feed them. */
double model_integrate(Model *model, const Query *query, const Integration *integration,
                       const Run *run, Answer *answer);
