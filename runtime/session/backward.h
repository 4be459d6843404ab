/* Sends gradients back along a session's tape. */
#pragma once

#include "runtime/session/weights.h"

typedef struct {
    const char *handle; /* of the forward array */
    int64_t index;
    SessionValue value;
} SlotSeed;

typedef struct {
    const char *model_name;
    Names wrt;
    Callee callee;          /* the one being served, if any; the tape's takes its place */
    NamedTensor *gradients; /* filled, in the order of `wrt` */
    /* With an optimizer `wrt` may have globs, and becomes the names of this one's tensors. */
    Learner learner;
    Overlay *unchanged; /* of its set, with the model's numbers; made when first needed */
} WeightGradients;

typedef struct {
    const char *source; /* if NULL, a free one is chosen and put here */
    const SlotSeed *seeds;
    int seed_count;
    WeightGradients *weights;
    int model_count;
    Names arrays;        /* whose gradients are wanted; with NULL items, all */
    Optimizer optimizer; /* if it has a kind, the gradients update the session's weights */
    int64_t call_count;  /* filled */
} BackwardPass;

/* The caller runs the models, with the session unlocked, on the tape as it stood at the start. All
 * that they add to the source's arrays takes effect together, in backward_commit. If `arena` is
 * freed before that, the pass has had no effect. */
typedef struct Walkback Walkback;
Walkback *backward_begin(Session *session, BackwardPass *pass, Arena *arena);

/* The next call to run, and its query in `scratch`, which is reset first. NULL once the pass is
 * filled. */
const SessionCall *backward_next(Walkback *w, Arena *scratch, Query *query);
void backward_add(Walkback *w, const Answer *answer); /* to that query */

void backward_update(Walkback *w); /* then the learners, if there is an optimizer */
void backward_commit(Walkback *w);
