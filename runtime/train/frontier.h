/* Where the part of a graph that training leaves alone ends. */
#pragma once

#include "runtime/model/variant.h"

/* What each step of the cut's loss needs from the inputs: the last values that depend on those and
 * on no weight of its set, and the fed values that it still reads or takes shapes from. It is
 * normalized. Raises if the set has no part in the loss. */
ExprList training_frontier(Arena *arena, const Cut *cut);
