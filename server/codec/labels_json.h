/* The results of classification, which may be a million, written with no tree of them. */
#pragma once

#include "config/json/json.h"
#include "task/task.h"

/* [{"labels": [{"label", "score"}, ...]}, ...], for document_write. Raises. */
json_t *ranked_labels_to_json(const Task *task, const ItemResult *results, int count,
                              int64_t top_k);
