/* Tables from JSON and CSV, in the ambient arena. These raise. */
#pragma once

#include "server/codec/value.h"
#include "task/task.h"

/* A list of rows or one row: an object by column name, or a list of values. */
Items rows_from_json(const Value *rows, const Task *task);
Items rows_from_csv(String text, const Task *task);
