/* A model's IR at any stage, and its plan, for showing. Nothing here raises. */
#pragma once

#include "runtime/model.h"

typedef struct {
    const char *name;
    Shape shape;
} NamedShape;

typedef struct {
    const char *stage; /* "imported", "optimized", "after:PASS" or "plan" */
    /* For inputs with unknown dimensions. A stage that needs shapes tries 1 for the rest. */
    const NamedShape *shapes;
    int shape_count;
} InspectRequest;

typedef struct {
    Expr *function;
    PassRecords passes; /* those up to the stage */
    StepInfos steps;    /* this and the rest only for "plan" */
    size_t arena_bytes, weight_bytes;
} Inspection;

/* The result lives in `arena`, which keeps the model alive. */
bool model_inspect(Model *model, const InspectRequest *request, Arena *arena, Inspection *result,
                   Error *err);
