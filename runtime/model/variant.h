/* A Function cut from a model's graph for one choice of inputs, outputs and gradients, after the
 * load passes. The model's own outputs are one such choice. All of it raises. */
#pragma once

#include "runtime/model/model.h"
#include "runtime/plan/plan.h"

struct Model {
    Module *module;
    ModelOptions options;
    Engine engine;
    Arena arena;
    Dict inputs, outputs; /* from names to Ports */
    struct Variant *main;
    bool rounds_activations; /* its file lets some product do so */
    ExprList main_outputs;   /* what that fetches */
    Model *source;           /* that it was derived from, or NULL */
    atomic_int references;
};

/* Imported values, in an order that does not depend on the request's. */
typedef struct {
    int level;
    ExprList overridden; /* fed, though the graph has a value for them */
    ExprList fetched;
    VEC(SeededValue) seeds; /* without arguments */
    ExprList wrt;
    bool is_exact; /* though the model rounds its products */
    LossKind loss;
    Expr *lost;           /* the value that the loss is of */
    const WeightSet *set; /* of the run's overlay, or NULL */
    const bool *own_wrt;  /* by place in that; or NULL */
} Cut;

/* What fills a parameter that no overlay does: the tensor fed for `value`, or else the argument of
 * a seed, or of the loss. */
typedef struct {
    const Expr *value;
    int seed;
} ParameterFeed;

enum { FEED_OF_LOSS = -1 };

typedef struct Variant {
    /* It gives the fetched values, the gradients of `wrt` and of `own_wrt`, and if there is a loss
     * the two parts of its Objective. */
    Routine routine;
    PassOptions options;
    VEC(ParameterFeed) feeds;
    PassRecords load_passes; /* kept for the main variant only */
} Variant;

/* Sorts a list of values and drops repeats. */
void cut_normalize(ExprList *values);
int cut_place(const ExprList *normalized, const Expr *value);

/* The variant lives as long as `holder`. Without `may_compile` it is NULL if not yet cached. */
Variant *variant_get(Model *model, const Cut *cut, bool may_compile, Arena *holder);

typedef struct {
    Map values; /* from an imported value to its Tensor */
    const Seed *seeds;
    Tensor targets;
} Feeds;

/* Runs it, for those who choose values that have no names. The results are in the run's arena. */
Tensor *variant_run(Model *model, const Cut *cut, const Feeds *feeds, Run *run);
/* Checks the inputs of a query, and adds them to both. */
void variant_feed(Arena *arena, Model *model, const Query *query, Cut *cut, Feeds *feeds);

/* Makes model->main, which is never evicted. */
void variant_compile_main(Model *model);
