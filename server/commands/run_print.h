/* What `inferd run` prints. These raise. */
#pragma once

#include "task/run.h"

/* To stdout. Control characters become escapes, as in JSON, so a model cannot steer a terminal. */
void print_plain(const char *bytes, size_t length);

/* For people. `items` is NULL where the inputs were tensors, and `source` where no file holds them.
 */
void print_answer(const Task *task, const char *source, const Items *items, ItemsAnswer answer,
                  int64_t top_k);
