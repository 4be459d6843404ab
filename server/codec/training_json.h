/* Losses and optimizers in JSON, in the ambient arena. These raise. */
#pragma once

#include "runtime/train/optimizer.h"
#include "server/codec/tensor_json.h"
#include "task/task.h"

/* Lists of labels that are shorter than others are filled up with `filler`. The targets have no
 * data if there are none. */
Loss loss_from_json(const Value *value, const Task *task, int64_t filler);

/* OPTIMIZER_NONE for NULL. */
Optimizer optimizer_from_json(const Value *value);
