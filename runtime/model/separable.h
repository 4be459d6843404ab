/* Whether queries can be joined along their inputs' first axis, and their answer split again. */
#pragma once

#include "runtime/model/model.h"

typedef struct {
    bool is_known, is_separable;
    const char *reason; /* why not; NULL if the query is wrong even by itself */
} Separability;

/* For a query of the model's own tensor inputs. The verdict holds for any number of
 * rows, and is kept with the plans; without `may_compile` it is unknown until then. Raises. */
Separability model_separability(Model *model, const Query *query, bool may_compile, Arena *arena);
/* The same for those values of the imported graph, in place of the query's outputs. */
Separability values_separability(Model *model, const Query *query, ExprList values,
                                 bool may_compile, Arena *arena);
