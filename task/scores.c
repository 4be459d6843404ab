#include "task/scores.h"

#include <math.h>
#include <stdlib.h>

void scores_softmax(float *scores, int64_t count)
{
    float highest = -INFINITY;
    for (int64_t i = 0; i < count; i++)
        highest = fmaxf(highest, scores[i]);
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += scores[i] = expf(scores[i] - highest);
    for (int64_t i = 0; i < count; i++)
        scores[i] = (float)(scores[i] / total);
}

void scores_sigmoid(float *scores, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        scores[i] = (float)(1 / (1 + exp(-(double)scores[i])));
}

static int best_first(const void *a, const void *b, void *scores)
{
    int64_t i = *(const int64_t *)a, j = *(const int64_t *)b;
    float x = ((const float *)scores)[i], y = ((const float *)scores)[j];
    int order = isnan(x) || isnan(y) ? !!isnan(x) - !!isnan(y) : (x < y) - (x > y);
    return order ? order : (i > j) - (i < j);
}

/* Keeps the best half of a buffer whenever it fills, so few are sorted when few are wanted. */
const int64_t *scores_best(Arena *arena, const float *scores, int64_t count, int64_t wanted)
{
    int64_t room = MIN(2 * MIN(wanted, count) + 1, count), kept = 0, bar = -1;
    int64_t *places = ARENA_NEW(arena, int64_t, room);
    for (int64_t i = 0; wanted > 0 && i < count; i++) {
        if (kept == room) {
            qsort_r(places, (size_t)kept, sizeof *places, best_first, (void *)scores);
            kept = wanted;
            bar = places[kept - 1];
        }
        if (bar < 0 || best_first(&i, &bar, (void *)scores) < 0)
            places[kept++] = i;
    }
    qsort_r(places, (size_t)kept, sizeof *places, best_first, (void *)scores);
    return places;
}
