/* Graphs, plans and profiles in JSON, in the ambient arena. Everything here raises. */
#pragma once

#include "runtime/inspect/inspect.h"
#include "runtime/inspect/profile.h"
#include "server/codec/document.h"

typedef struct {
    const char *kind, *op; /* NULL for any */
    int64_t offset, limit;
} NodeFilter;

/* Puts `total`, `counts`, `matched` and `nodes` in the object. */
void nodes_to_json(json_t *object, const Module *module, Expr *function, const NodeFilter *filter);

/* Puts `total`, `matched` and `steps`. A step matches `op` by any of its operators. */
void steps_to_json(json_t *object, StepInfos steps, const NodeFilter *filter);

json_t *layers_to_json(const Profile *profile);
json_t *trace_to_json(const Profile *profile); /* Chrome's traceEvents */
