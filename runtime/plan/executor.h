/* Runs plans. */
#pragma once

#include "runtime/plan/plan.h"

/* Results are new tensors in the run's arena. Raises, naming the node at fault. */
void execute(Engine *engine, Run *run, const Routine *routine, const Tensor *args, Tensor *results);
