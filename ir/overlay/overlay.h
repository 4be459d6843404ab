/* A session's or an adapter's own numbers for some of a model's weights. They are arguments of the
 * plans that read them, so an overlay compiles nothing of its own. Once it is frozen it never
 * changes, and any thread may use it. */
#pragma once

#include "ir/overlay/weight_set.h"

typedef struct Overlay {
    WeightSet set;
    float *numbers; /* of all its tensors, with zeros between them */
    size_t count;

    Budget *forms_budget; /* NULL until it is frozen */
    pthread_mutex_t lock;
    struct OverlayForm *forms;
} Overlay;

/* It lies in one block, so that whoever holds it can choose who pays. Placing copies the sealed
 * set, with the numbers of those tensors that have any, and the rest are as the zeroed block has
 * them. None of the three raises. */
size_t overlay_bytes(const WeightSet *set);
Overlay *overlay_place(void *block, const WeightSet *set);
void overlay_destroy(void *block);

Overlay *overlay_new(Arena *arena, const WeightSet *set); /* raises */

/* Gives it the numbers under which the model is unchanged: its own weights, a B of zeros, and an A
 * that is drawn from the seed. Raises. */
void overlay_start_from_base(Overlay *overlay, uint64_t seed, Arena *scratch);

/* From now on it keeps the packed forms of its numbers, as far as that budget allows. */
void overlay_freeze(Overlay *overlay, Budget *forms_budget);

/* The form of the tensor whose numbers are at that address. NULL unless they are a frozen overlay's
 * and there is room, and then the caller packs for itself. It takes NULL, and never raises. */
const void *overlay_packed(Overlay *overlay, const void *numbers, const Packing *packing);

const OwnWeight *overlay_first_non_finite(const Overlay *overlay); /* or NULL */
