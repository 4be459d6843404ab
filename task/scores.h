/* Scores of classes. */
#pragma once

#include "ir/support/arena.h"
#include "ir/support/string.h"

/* In place. */
void scores_softmax(float *scores, int64_t count);
void scores_sigmoid(float *scores, int64_t count);

/* The places of the `wanted` highest, best first. Ties go by place, and NaN comes last. Raises. */
const int64_t *scores_best(Arena *arena, const float *scores, int64_t count, int64_t wanted);
