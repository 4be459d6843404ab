/* A model's IR at any stage, and its plan, for showing. Only what says so raises. */
#pragma once

#include "runtime/model/model.h"

typedef struct {
    const char *name;
    Shape shape;
} NamedShape;

/* Raises unless each is a shape that an input of that name can have. */
void named_shapes_check(const Model *model, const NamedShape *shapes, int count);

/* The shape given for that input, or else its declared one, in which a named dimension has the
 * size given to that name on another input. The given names must be inputs. */
Shape input_shape_among(const Model *model, const Port *input, const NamedShape *given, int count);

typedef struct {
    const char *stage; /* "imported", "optimized" or "after:PASS" */
    /* For inputs with unknown dimensions. A stage that needs shapes tries 1 for the rest. */
    const NamedShape *shapes;
    int shape_count;
    bool wants_plan; /* of the graph as that stage leaves it */
} InspectRequest;

typedef struct {
    Expr *function;
    PassRecords passes; /* those up to the stage */
    StepInfos steps;    /* this and the rest only if a plan was asked for */
    size_t arena_bytes, weight_bytes;
} Inspection;

/* The result lives in `arena`, which keeps the model alive. */
bool model_try_inspect(Model *model, const InspectRequest *request, Arena *arena,
                       Inspection *result, Error *err);
