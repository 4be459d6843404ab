/* The pass pipeline. pipeline.c has the list. */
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
    bool verify; /* check the IR after every pass */
} PassOptions;

typedef struct {
    Builder *b;
    PassOptions options;
    PassPhase phase;
    /* Whether the target can run an anchor with an epilogue, or an element-wise Call in one. */
    bool (*can_fuse)(const Expr *call);
    int threads;            /* that the target may give one run; 0 means 1 */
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

/* A pass defined in any file as `const Pass pass_ID`. */
#define PASS(id)                     \
    (__extension__({                 \
        extern const Pass pass_##id; \
        &pass_##id;                  \
    }))

Expr *passes_run(PassContext *context, PassPhase phase, Expr *function);

/* The Function for parameters of these types: composite operators expanded and Ifs decided
 * wherever the shapes now allow. It comes between the two phases, at every level. */
Expr *bind_shapes(PassContext *context, Expr *function, const Type *param_types);

/* Fails, with the known names, if the options name a pass that does not exist. */
bool passes_try_names(const PassOptions *options, Error *err);
bool pass_find(const char *name, PassPhase *phase); /* the last phase that has it */
