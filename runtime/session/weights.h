/* A session's own weights for a model. They are replaced whole and never changed, so a run that
 * holds them needs no lock. Those who replace them take turns. Everything here raises. */
#pragma once

#include "runtime/session/tape.h"
#include "runtime/session/turns.h"
#include "runtime/train/optimizer.h"

/* A shared block, as the learner's overlay and moments are. */
typedef struct SessionWeights {
    struct SessionWeights *next;
    Callee callee;
    Learner learner;
} SessionWeights;

/* NULL if it has none. They last as long as `holder`. It waits for no transaction. */
const SessionWeights *session_weights(Session *session, Arena *holder, const char *model_name);

/* Makes the turn one in which nobody else replaces them. */
void turn_add_weights(Arena *arena, Turn *turn, const char *model_name);

/* A copy to train. It is of the session's weights, or else of `start`, if that has an overlay, or
 * else of the model's own for the set. A set that is not empty is sealed here, and must be theirs.
 */
Learner session_learner(Session *session, Arena *arena, const Callee *callee, WeightSet *set,
                        const Learner *start, Optimizer optimizer, uint64_t seed);

typedef struct {
    Callee callee;
    Learner learner; /* with no overlay, to go back to the model's */
} WeightChange;

/* Copies them in. It must come last in its transaction, and cannot be rehearsed. */
void session_change_weights(Transaction *t, const WeightChange *changes, int count);
/* Raises what that would, if they did not fit. */
void session_require_room(Session *session, Arena *arena, const WeightChange *change);

void session_release_weights(Session *session); /* as it ends; never raises */
