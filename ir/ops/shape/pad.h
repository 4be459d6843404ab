/* A Pad with its axes spelled out. */
#pragma once

#include "ir/graph/expr.h"

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;

/* A negative amount crops, and that happens before the rest is extended. */
typedef struct {
    PadMode mode;
    int64_t before[MAX_RANK], after[MAX_RANK];
} Padding;

/* False if the Call's rank or amounts are not known. The constant, if any, is its args[2]. */
bool padding_of_call(const Expr *call, Padding *padding);
