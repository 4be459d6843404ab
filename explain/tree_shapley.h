/* Exact interventional Shapley values of a tree ensemble that adds or averages its votes. */
#pragma once

#include "ir/ops/ml/forest.h"

/* A coalition is worth the mean, over the background, of the weighted sum of the scores for a row
 * that has its players' features from the explained row, and the others from the background's. */
typedef struct {
    const Forest *forest;
    const double *weights;  /* by target */
    const int32_t *players; /* by feature */
    int player_count;
    int64_t width;
    const double *rows, *background; /* [row][feature] */
    int background_count;
} TreeGame;

/* Adds to attributions[row][player], for the one or more rows at `places`, and returns the worth of
 * no player. A row's bits depend neither on the other rows nor on the threads. Raises. */
double tree_shapley_add(Arena *arena, const TreeGame *game, const int *places, int count,
                        double *attributions);
