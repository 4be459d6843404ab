/* Running a model on items. No item is padded: those whose inputs have one shape run together, if
 * the model keeps its rows apart, and the others by themselves. These raise. */
#pragma once

#include "task/task.h"

enum { MAX_TEXTS_OR_IMAGES = 1 << 16 };

typedef struct {
    ItemResult *results; /* one for each item; NULL if the model has no task */
    /* What was named, or with no task the model's own outputs. Row r is item r's, filled up with
     * zeros where the items' shapes differ. */
    Answer answer;
} ItemsAnswer;

/* `outputs` has NULL items if none are named. All that it returns is in the run's arena. */
ItemsAnswer task_run(const Task *task, const Items *items, const ItemOptions *options,
                     Names outputs, const Run *run);

/* The items as the inputs of one run, padded to the longest, for gradients and profiles. */
void task_fill_query(const Task *task, const Items *items, const ItemOptions *options,
                     const Run *run, Query *query);
