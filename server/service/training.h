/* Training a session's own weights, and moving them in and out as a file. These raise. */
#pragma once

#include "runtime/train/trainer.h"
#include "server/service/infer.h"

enum { MOST_TRAINING_STEPS = 1000000 };

typedef struct {
    InferCall *infer;          /* in a session */
    Items prompts;             /* in place of its items, for a model that generates */
    Names weights, lora_match; /* with NULL items for none */
    int64_t rank, seed;
    double alpha;
    Optimizer optimizer;
    Lesson lesson; /* but for its examples */

    Learner learner; /* filled, as are the losses before each step */
    float *losses;
} TrainCall;

/* In place of job_continue. */
void train_submit(TrainCall *call, Continuation answer, void *context);

/* The file is in the ambient arena. */
String weights_download(Visit *visit, const char *model);

/* Both are in place of job_continue. With a NULL version it is the highest. */
void weights_upload(Visit *visit, const char *model, const char *version, String file);
void weights_remove(Visit *visit, const char *model);
