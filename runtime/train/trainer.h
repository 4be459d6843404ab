/* Steps of training. The model is cut at its frontier: what lies before runs once for each example
 * and is kept, and each step runs only the rest. Everything here raises. */
#pragma once

#include "runtime/train/examples.h"
#include "runtime/train/optimizer.h"

enum { MOST_BATCH_SIZE = 1 << 20 };

typedef struct {
    Examples examples;
    Loss loss; /* any targets have a row for each example, unless that is one run */
    int64_t steps;
    int64_t batch_size; /* 0 for all */
} Lesson;

typedef struct Trainer Trainer;

/* It changes the learner, and lives in the run's arena. */
Trainer *trainer_new(Model *model, Learner *learner, const Lesson *lesson, const Run *run);

/* Makes the next update, and returns the loss before it. */
double trainer_step(Trainer *trainer);
