/* The one way to run a model. Whatever needs one, for outputs, gradients or a profile, goes
 *
 *     Inference *inference = inference_new(job, served);
 *     ... fill inference->query ...
 *     inference_submit(inference, done, context);
 *
 * and so shares the model's queue, limits and statistics with everything else that it does. */
#pragma once

#include "server/models/served.h"

/* How long work of many runs goes on starting them before it queues again. */
enum { INFERENCE_TURN_NS = 50 * 1000 * 1000 };

/* A request's place in one of Triton's sequences. It is in none if it has neither kind of id. */
typedef struct {
    uint64_t number;
    String text;
    bool starts, ends;
} SequenceTag;

static inline bool sequence_has_id(const SequenceTag *tag)
{
    return tag->number || tag->text.length;
}

typedef struct Inference {
    Job *job;
    ServedModel *served;
    const Adapter *adapter; /* or NULL */
    SequenceTag sequence;
    Query query;
    Run run;       /* set up for the job; its arena may be changed */
    Answer answer; /* there when `done` runs */
    /* Optional. Sets `answer` in place of a plain run, alone and on a worker. It may call model_run
     * with `run` any number of times. */
    Continuation compute;
    void *compute_context;

    const struct Policy *last_policy; /* optional: has it in place of the direct one */

    /* The policies' own. */
    int64_t timeout_us;
    Continuation done;
    void *done_context;
    Timeline timeline;
    bool pending, is_admitted;
} Inference;

/* It counts in the model's statistics, as a success or not, when the job ends. So a job that runs
 * several gives each a child. Refuses at once if the model's queue is full. */
Inference *inference_new(Job *job, ServedModel *served);

/* The same for a later part of work that has been let in once. It waits its turn, but neither a
 * full queue nor the queue's timeout refuses it. */
Inference *inference_new_admitted(Job *job, ServedModel *served);

/* Runs with that adapter, or for NULL with none. Raises if the model has none of that name. */
void inference_adapt(Inference *inference, const char *adapter);

/* Triton's `timeout` parameter; 0 for none. */
void inference_set_timeout(Inference *inference, int64_t timeout_us);

/* Takes its place in the model's queue ahead of inference_submit, or raises. It is for one that
 * first waits for others' runs. */
void inference_reserve(Inference *inference);

/* For `compute`: counts what has run so far as one inference, and `query` as the next. */
void inference_repeats(Inference *inference);

/* In place of job_continue. `done` follows the run: for a quick model on this very thread. */
void inference_submit(Inference *inference, Continuation done, void *context);
