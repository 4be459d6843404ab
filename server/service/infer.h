/* Running a model on named tensors, and on the slots of a session. */
#pragma once

#include "runtime/inspect/profile.h"
#include "server/policies/inference.h"
#include "server/service/sessions.h"
#include "task/items.h"

/* An input that comes from a slot, or a value that goes to one. */
typedef struct {
    const char *name;
    SlotAddress slot;
} SlotBinding;

typedef VEC(SlotBinding) SlotBindings;

typedef struct {
    Inference *inference; /* has the model, and then the answer */
    VEC(NamedTensor) inputs;

    /* In place of `inputs`. See infer_add_items. */
    const Items *items;
    ItemOptions options;
    ItemResult *results; /* then one for each item, unless the model has no task */

    Visit *visit; /* to its session; or NULL, and then the next three are empty */
    SlotBindings reads, stores;
    bool record;
    bool has_own_weights; /* which are the run's overlay */

    Profile profile; /* filled after infer_layer_by_layer */
} InferCall;

/* Each may be NULL: for the only model, its highest version, no session and no adapter. A session's
 * own weights come before an adapter, and bring their version. */
typedef struct {
    const char *model, *version, *session, *adapter;
} ModelChoice;

/* With a session, not on an I/O thread. */
InferCall *infer_open(Job *job, ModelChoice choice);

static inline bool infer_uses_slots(const InferCall *call)
{
    return call->reads.count > 0 || call->stores.count > 0 || call->record;
}

void infer_add_input(InferCall *call, const char *name, Tensor tensor);
/* The answer then has outputs only if some are chosen, or the model has no task. */
void infer_add_items(InferCall *call, Items items, ItemOptions options);
/* In place of the model's own. */
void infer_choose_outputs(InferCall *call, Names outputs);
/* Has it timed and examined as it runs. A negative level is the model's own. */
void infer_layer_by_layer(InferCall *call, int opt_level);

/* In place of job_continue. In a session `answer` may run a second time, and the last one counts.
 */
void infer_submit(InferCall *call, Continuation answer, void *context);
