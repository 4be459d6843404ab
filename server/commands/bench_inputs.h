/* What `inferd bench` feeds a model. */
#pragma once

#include "runtime/model/model.h"

typedef VEC(Query) Queries;

/* From --inputs, or else generated for --shape. There is at least one. Raises. */
Queries bench_queries(Arena *arena, const Model *model);
