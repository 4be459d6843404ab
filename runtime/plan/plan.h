/* A Function compiled for one set of argument shapes. Immutable, and shared by concurrent runs. */
#pragma once

#include "runtime/lower/schedule.h"
#include "runtime/plan/cache.h"
#include "runtime/plan/run.h"

/* What all plans of a model share. */
typedef struct {
    Cache cache;
    atomic_uint_fast64_t plan_hits, plan_misses;
} Engine;

/* A Function that can be planned and called. */
typedef struct {
    Expr *function;
    const PassOptions *options;
    CacheEntry *owner; /* whose memory it is in */
    unsigned fixed;    /* ARG_BITs of the arguments whose very values it is planned for */
} Routine;

/* A part of a Function whose shapes depend on data: a segment with a plan of its own, or one Call
 * that finds its shapes as it runs. Values pass between pieces in numbered slots. */
typedef struct {
    Routine segment; /* with no function for a Call */
    const Expr *call;
    StepInfo info;
    int *arg_slots; /* -1 for an omitted one */
    int arg_count;
    int first_result_slot, result_count;
    int last_reader; /* the piece that last needs its results; past the end if the caller does */
    VEC(int) frees;  /* the pieces whose last reader it is */
} Piece;

typedef struct {
    int slot;
    bool is_computed; /* by a piece; otherwise it is an argument or a constant */
} SplitResult;

typedef struct {
    VEC(Piece) pieces;
    /* The parameters come first. Constants, and Functions as their Routines, are filled in. */
    VEC(Tensor) slots;
    SplitResult *results;
} Split;

typedef struct {
    Expr *function; /* bound and, if it has a schedule, optimised */
    Schedule *schedule;
    Split *split;                 /* if there is no schedule */
    atomic_int_fast64_t usual_ns; /* of a run; 0 until there has been one */
} Plan;

/* Only fixed arguments' data is read. A plan lives as long as `holder`. Both raise. */
Plan *plan_find(Engine *engine, const Routine *routine, const Tensor *args, Arena *holder);
Plan *plan_get(Engine *engine, const Routine *routine, const Tensor *args, Arena *holder);

/* The two halves of making a plan, in the entry's memory. */
Plan *plan_optimize(CacheEntry *entry, const Routine *routine, const Type *param_types,
                    PassContext *context);
void plan_lower(CacheEntry *entry, const Routine *routine, Plan *plan);

/* runtime/plan/segments.c, for a bound Function. */
bool needs_split(Arena *scratch, Expr *function);
Split *split_function(CacheEntry *entry, const PassOptions *options, Expr *function);

/* The plan of a piece if that is a segment whose shapes are known ahead of any run, else NULL. */
Plan *plan_ahead(Engine *engine, const Piece *piece, Arena *holder);
