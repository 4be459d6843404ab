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
    int64_t target;                 /* a class, or -1 for each item's best */
    const char *value;              /* what is explained, or NULL for the usual */
    int64_t steps;                  /* of an integration */
    const struct Table *background; /* or NULL */

    bool target_is_label;
    const char *layer; /* the map for Grad-CAM, or NULL to find it */
    bool wants_overlay;
    bool hides_graph; /* nothing may name a node or an inner value */

    /* Where `items` is NULL. */
    const NamedTensor *inputs, *background_inputs;
    int input_count, background_input_count;

    bool has_trees; /* found on the way: the rows go to an ensemble, so no gradient is taken */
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

typedef struct {
    String text;
    int64_t start, end; /* in code points */
    bool is_of_second;  /* text of a pair */
    float attribution;
} Word;

/* Of one item. Tensors are one item together. */
typedef struct {
    /* For each row of the explained value, the class or the place that was explained. */
    const int64_t *targets;
    int64_t target_count;
    bool is_class; /* and then `score` is as /infer gives it; otherwise it is the number itself */
    float score;   /* of the first target */
    double convergence_delta;

    VEC(Word) words;
    bool was_cut;

    Tensor heatmap;
    float box[4];      /* what it covers, in the pixels of the upright original: x0, y0, x1, y1 */
    const char *layer; /* or NULL */
    String png;

    VEC(NamedTensor) attributions;
} Explanation;

/* One for each item, in the member that suits them. */
typedef struct {
    Explanation *items;
    RowExplanation *rows;
    int count;
} Explanations;

/* Puts the method that it took in the question. */
Explanations explain(Question *question, const Run *run);

const char *explain_method_name(ExplainMethod method);
ExplainMethod explain_method_named(const char *name);
