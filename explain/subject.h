/* One item as the model gets it, and the number that is explained for it. These raise. */
#pragma once

#include "explain/explain.h"
#include "task/feeder.h"

typedef struct {
    Question *question;
    const Run *run; /* its arena holds what is found */
    Arena *scratch; /* for this item alone */
    const Feed *feed;
    int place;
    Explanation *found;

    /* Set by subject_open. */
    Model *model;
    Query query;        /* the inputs, and later the seed */
    const char *output; /* the name that the model has for the value, or for what it becomes */
    Expr *value;
    Dict aliases;
} Subject;

void subject_open(Subject *subject, const NamedTensor *inputs, int input_count);

/* A name for the value in the subject's queries. */
const char *subject_name(Subject *subject, const char *role, Expr *value);

/* Runs the model, and chooses the target. Returns the numbers of `also`, unless that is NULL. */
Tensor subject_predict(Subject *subject, const char *also);

/* These need the target. With `given`, what lies before `wrt` does not run again. */
Tensor subject_gradient(const Subject *subject, const char *wrt, const Tensor *given);
/* Returns the attributions, in the order of `wrt`, and sets the convergence delta. Up to
 * `most_together` points of the path share a run, if the model keeps its rows apart. */
const NamedTensor *subject_integrate(const Subject *subject, Names wrt,
                                     const Tensor *const *baselines, int64_t most_together);

/* Settles the method, for what only has that one. */
void subject_require_integrated(const Subject *subject, const char *what);

/* Each fills `found`. */
void explain_words(Subject *subject);
void explain_picture(Subject *subject);
void explain_tensors(Subject *subject);
