/* Tables from JSON and CSV, in the ambient arena. These raise. */
#pragma once

#include "config/json/json.h"
#include "server/codec/value.h"
#include "task/task.h"

/* A list of rows or one row: an object by column name, or a list of values. */
Items rows_from_json(const Value *rows, const Task *task);
Items rows_from_csv(String text, const Task *task);

/* Adds "columns" to a model's description, if it takes rows. */
void columns_to_json(json_t *object, const Task *task);
/* Adds "ignored" to a reply, if the items are rows and some of what was sent is not in them. */
void ignored_to_json(json_t *reply, const Items *items);
