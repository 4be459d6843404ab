/* The one way to run a model. Whatever needs one, for outputs, gradients or a profile, goes
 *
 *     Inference *inference = inference_new(job, served);
 *     ... fill inference->query ...
 *     inference_submit(inference, done, context);
 *
 * and so shares the model's queue, limits and statistics with everything else that it does. */
#pragma once

#include "server/models/served.h"

typedef struct Inference {
    Job *job;
    ServedModel *served;
    Query query;
    Run run;       /* set up for the job; its arena may be changed */
    Answer answer; /* there when `done` runs */
    /* Optional. Sets `answer` in place of a plain run, alone and on a worker. It may call model_run
     * with `run` any number of times. */
    Continuation compute;
    void *compute_context;

    /* The policies' own. */
    Continuation done;
    void *done_context;
    Timeline timeline;
    bool pending;
} Inference;

/* It counts in the model's statistics, as a success or not, when the job ends. So a job that runs
 * several gives each a child. Refuses at once if the model's queue is full. */
Inference *inference_new(Job *job, ServedModel *served);

/* In place of job_continue. `done` follows the run: for a quick model on this very thread. */
void inference_submit(Inference *inference, Continuation done, void *context);
