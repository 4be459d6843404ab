/* The live sequences of one version of a model: each one's state, and the line of its requests.
 * Any thread may use them. */
#pragma once

#include "ir/value/tensor.h"
#include "server/core/job.h"

enum { MAX_SEQUENCE_ID = 128 };

typedef struct Sequences Sequences;

/* They last as long as the arena. A state is a tensor for each of the config's. Raises. */
Sequences *sequences_new(Arena *arena, int64_t idle_us, const Tensor *initial_state);
const Tensor *sequences_initial_state(const Sequences *sequences);
int sequences_count(const Sequences *sequences);

/* Ends those that have been idle for too long. Call it every second or so. */
void sequences_expire(void);

/* A request's place in the line of its sequence. Set `job` and zero the rest. */
typedef struct Place {
    Job *job;
    struct LiveSequence *sequence;
    struct Place *before, *after;
} Place;

/* The id is the text, or if that is empty the number. Raises. */
void sequence_join(Sequences *sequences, uint64_t number, String text, Place *place);
/* If it is not, its job is woken when it is. */
bool sequence_is_first(const Place *place);
/* Does nothing if it is in no line. */
void sequence_leave(Place *place);

/* These are for the first in line. There is no state before the sequence starts, or after it ends.
 * The second takes copies, or raises and changes nothing. */
const Tensor *sequence_state(const Place *place);
void sequence_set_state(Place *place, const Tensor *tensors, int count);
void sequence_end(Place *place);
