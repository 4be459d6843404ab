/* Why a model answered as it did. Everything here raises, and what it returns is in the run's
 * arena. */
#pragma once

#include "task/task.h"

typedef enum {
    METHOD_DEFAULT,
    METHOD_INTEGRATED,
    METHOD_GRADCAM,
    METHOD_SALIENCY,
    METHOD_SHAP,
    METHOD_COUNT
} ExplainMethod;

typedef struct {
    const Task *task;
    const Items *items;
    const ItemOptions *options;
    ExplainMethod method;
    int64_t target;    /* a class, or -1 for each item's best */
    const char *value; /* what is explained, or NULL for the usual */
    int64_t steps;     /* of an integration */
    const struct Table *background; /* or NULL */
} Question;

/* Of one row. `attributions` has a number for each of the task's columns. */
typedef struct {
    int64_t class_id; /* -1 where the model has no classes */
    float score;      /* of that class, as /infer gives it; or a regressor's output */
    double base_value, convergence_delta;
    const double *attributions;
} RowExplanation;

/* Explains each row, and puts the method that it took in the question. */
RowExplanation *explain_rows(Question *question, const Run *run);
