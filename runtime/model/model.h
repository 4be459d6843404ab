/* A loaded model. Every function here may be called from any thread. */
#pragma once

#include "ir/autodiff/autodiff.h"
#include "ir/ops/nn/objective.h"
#include "ir/overlay/overlay.h"
#include "runtime/passes/pipeline.h"
#include "runtime/plan/run.h"

typedef struct Model Model;

typedef struct {
    PassOptions passes; /* its names must outlive the model */
    size_t plan_cache_bytes;
} ModelOptions;

/* Imports the file and runs the load passes. The caller holds one reference. */
Model *model_try_load(const char *path, const ModelOptions *options, Error *err);
Model *model_try_from_module(Module *module, const ModelOptions *options,
                             Error *err); /* takes it */
Model *model_retain(Model *model);
void model_release(Model *model);
/* Hands a reference to the arena. Raises. */
Model *model_hold(Arena *arena, Model *model);

/* Packs the weights by planning for the declared shapes, with 1 for unknown dimensions. Fails only
 * if no input could be served: a model with unknown dimensions may just not take that guess. */
bool model_try_warm(Model *model, Error *err);
/* Plans its outputs for these shapes, one for each input. */
bool model_try_plan(Model *model, const Shape *shapes, Error *err);
/* That guess: 1 for every unknown dimension, and a vector of one for an unknown rank. */
Shape guess_shape(const Shape *declared);

const Module *model_module(const Model *model);

/* Until the model is shared, more can be built on its values, and given a name by which a query
 * asks for it. The second returns the name. These raise. */
Builder model_builder(Model *model);
const char *model_add_value(Model *model, const char *name, Expr *value);
/* The value of one of its outputs after the load passes, for as long as `holder`. Its Vars are
 * still the inputs', and those of the set, which may be NULL. */
Expr *model_loaded_value(Arena *holder, Model *model, const Port *output, const WeightSet *set);
/* A model of a Function that was built on those, which shares its weights and keeps it alive. The
 * ports have the names of the Function's parameters and results, and a run's overlay fills the Vars
 * of its set. Raises. */
Model *model_derive(Model *model, Expr *function);
bool model_runs_pass(const Model *model, const Pass *pass);
/* In place of its options' choice, before anything is planned. */
void model_round_products(Model *model, bool rounds);
bool model_rounds_products(const Model *model);

typedef struct {
    const char *name;
    SeedKind kind;
    Tensor tensor; /* for SEED_INDEX, an int64 scalar or vector */
    SeedAxis axis;
} Seed;

typedef struct {
    LossKind kind;
    const char *name; /* of the value */
    Tensor targets;
} Loss;

/* What to compute. Each distinct choice of names is compiled on first use, and cached. */
typedef struct {
    /* In any order, and checked here against the model. Those with an initializer, or that are
     * not needed, may be left out. */
    const NamedTensor *inputs;
    int input_count;
    bool feeds_any_value; /* an input may also name a weight or an intermediate value */
    const Dict *aliases;  /* or NULL; more names, for values of the module that may have none */
    Names outputs;        /* any values; with NULL items, the model's outputs */
    /* Gradients of sum(seed * value), or of the loss, with respect to each value in `wrt`. That may
     * also name the factors of the run's overlay. */
    const Seed *seeds;
    int seed_count;
    Loss loss;
    Names wrt;
    bool has_opt_level; /* in place of the model's */
    int opt_level;
    bool is_exact; /* whatever the precision, as it is with any `wrt` */
} Query;

/* In the run's arena, in the query's order. Names, strings' bytes and containers' items may point
 * into the query or the model. */
typedef struct {
    NamedTensor *outputs;
    int output_count;
    NamedTensor *gradients;
    int gradient_count;
    double loss;
} Answer;

bool model_try_run(Model *model, const Query *query, Run *run, Answer *answer, Error *err);
/* The same with the results in `into`, for work that runs models many times. */
Answer model_run(Arena *into, Model *model, const Query *query, const Run *like);

/* For Query.outputs, where a zeroed list would mean the model's. */
#define NO_OUTPUTS ((Names){&no_output_name, 0})
static const char *const no_output_name = "";

/* The input or output of that name, or NULL. */
const Port *model_input(const Model *model, const char *name);
const Port *model_output(const Model *model, const char *name);
/* As model_input, but raises with the nearest names. */
const Port *model_require_input(const Model *model, const char *name);
/* Raises as a run would, unless the model has such an input. */
void model_check_input(Arena *arena, Model *model, const NamedTensor *input);
/* Those that the query names, or else the model's. */
Names model_output_names(Arena *arena, const Model *model, const Query *query);

typedef struct {
    uint64_t plan_hits, plan_misses, plan_evictions;
    size_t plan_count, plan_bytes;
    size_t weight_bytes; /* originals and packed forms */
} ModelStats;

ModelStats model_stats(Model *model);
