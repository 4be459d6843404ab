/* What a pass is, and what it is given. runtime/passes/pipeline.c has the list. */
#pragma once

#include "ir/graph/rewrite.h"

enum { MAX_OPT_LEVEL = 3 };

typedef enum {
    PHASE_LOAD,  /* once a model; shapes may be partial; Functions inside are entered */
    PHASE_SHAPE, /* once a plan, so it must be quick; all shapes are static, no composites left */
} PassPhase;

typedef struct {
    const char *name;
    PassPhase phase;
    int level;
    bool ran, changed;
    double ms;
    int nodes_before, nodes_after;
} PassRecord;

typedef VEC(PassRecord) PassRecords;

typedef struct {
    int level;
    Names disabled, required;
    bool verify;          /* check the IR after every pass */
    bool rounds_products; /* the back end may: --precision fast */
    bool is_exact;        /* no product rounds its operands, whatever that or the file allows */
    bool folds_sums;      /* of deep products with weights, for half the rounding error */
} PassOptions;

typedef struct Target Target; /* the back end's, for its own passes */

typedef struct {
    Builder *b;
    PassOptions options;
    PassPhase phase;
    const Target *target;   /* in the shape phase */
    PassRecords *records;   /* in the builder's arena; may be NULL */
    const char *stop_after; /* the last run of this pass ends the phase; may be NULL */
    Walk walk;              /* of the Function that a pass is given */
} PassContext;

typedef struct {
    const char *name;
    int level; /* the lowest that runs it */
    /* One of the two. A rule's r->context is the PassContext. */
    RewriteRule rewrite;
    Expr *(*run)(PassContext *context, Expr *function);
    /* Optional: whether the answer depends on the pass, which then runs at any level. */
    bool (*is_needed)(const Walk *walk);
} Pass;

/* Whether the level or a list of names has it run, needed or not. */
bool pass_is_chosen(const PassOptions *options, const Pass *pass);

/* A pass defined in any file as `const Pass pass_ID`. */
#define PASS(id)                     \
    (__extension__({                 \
        extern const Pass pass_##id; \
        &pass_##id;                  \
    }))
