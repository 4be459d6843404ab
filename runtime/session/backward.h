/* Sends gradients back along a session's tape. */
#pragma once

#include "runtime/model/model.h"
#include "runtime/session/session.h"

typedef struct {
    const char *handle; /* of the forward array */
    int64_t index;
    SessionValue value;
} SlotSeed;

typedef struct {
    const char *model_name;
    Names wrt;
    Model *model;           /* the one being served, if any; the tape's takes its place */
    NamedTensor *gradients; /* filled, in the order of `wrt` */
} WeightGradients;

typedef struct BackwardPass {
    const char *source; /* if NULL, a free one is chosen and put here */
    const SlotSeed *seeds;
    int seed_count;
    WeightGradients *weights;
    int model_count;
    int64_t call_count; /* filled */
    /* Called with all of the above filled. If it raises, the pass has no effect. */
    void (*answer)(const struct BackwardPass *pass, void *context);
    void *context;
} BackwardPass;

/* The models run with the session unlocked, on the tape as it stood at the start, and all that
 * they add to the source's arrays takes effect together at the end. Raises. */
void session_backward(Session *session, BackwardPass *pass, const Run *run);
