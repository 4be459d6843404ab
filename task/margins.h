/* Scores as they were before their last transform: logits, or the sum of some trees' leaves. */
#pragma once

#include "ir/graph/builder.h"

/* Each element is where its score is. Returns `scores` if they end in no transform. Raises. */
Expr *margins_of(Builder *b, Expr *scores);
