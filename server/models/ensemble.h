/* An ensemble as it is served: steps that are known to fit together, each with the very version of
 * its member that it was checked against. When a member changes, the loader binds it again. */
#pragma once

#include "server/models/served.h"

enum { MAX_ENSEMBLE_STEPS = 1024, MAX_ENSEMBLE_DEPTH = 32 };

/* One of the ensemble's tensors. */
typedef struct {
    const char *name;
    Type type;
    int writer;       /* a step, or -1 for an input of the ensemble */
    VEC(int) readers; /* steps, each once for every time that it reads */
    bool is_optional;
    Names labels; /* that its writer has for it */
} Edge;

typedef struct {
    const char *name; /* of the member's input or output */
    int edge;
    const Port *input; /* NULL for an output */
    Shape shape;       /* that an input must have */
} StepPort;

typedef VEC(StepPort) StepPorts;

typedef struct {
    const StepConfig *config;
    ServedModel *member;
    StepPorts inputs, outputs;
    const char *label; /* "step 2 (model 'm')" */
} EnsembleStep;

typedef struct Ensemble {
    VEC(EnsembleStep) steps; /* as in the config */
    VEC(int) order;          /* of those, writers before readers */
    VEC(Edge) edges;
    Dict edges_by_name; /* to their places, from 1 */
    int size;           /* its steps and those of the ensembles in it */
    int depth;          /* 1 if no member is an ensemble */
    bool has_sequences; /* some member's requests come in sequences */
} Ensemble;

/* Sets the ensemble of a version that has its name and config, and a model that has the same ports
 * and shows the steps. Raises, naming the step. */
void ensemble_bind(ServedModel *served);

/* The version that a step would be bound to now, or NULL. The arena keeps it. Raises. */
ServedModel *ensemble_member(Arena *arena, const StepConfig *step);

void ensemble_check_depth(int depth); /* raises */
const char *ensemble_step_label(Arena *arena, const ModelConfig *config, int index);
int ensemble_edge(const Ensemble *ensemble, const char *name); /* -1 if it has none such */

/* Between a model that batches and one that does not, a batch of one comes or goes. */
Shape shape_across_edge(const Shape *given, const Shape *wanted, const ModelConfig *reader);
