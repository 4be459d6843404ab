/* Some Calls need no step: views, and a Concat whose producers write into it. */
#pragma once

#include "ir/graph/walk.h"
#include "runtime/lower/schedule.h"

/* Adds their ONNX nodes to the origin of a step that reads their value, or else of one that made
 * it. `steps` has the last step of each expression of the walk, or NULL, and is filled up. */
void credit_stepless_calls(Arena *arena, Arena *scratch, const Schedule *schedule, const Walk *walk,
                           Step **steps);
