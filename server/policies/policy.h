/* A policy decides when an inference runs, and with what others. inference.c has the list. */
#pragma once

#include "server/policies/inference.h"

typedef struct Policy {
    /* The first policy that takes an inference gets it. This may be on an I/O thread. */
    bool (*takes)(Inference *inference);
    /* In place of job_continue. Before `done` it calls inference_waits and inference_starts, and
     * sets the answer. The job may end at any point, so use arena_defer to let go of it. */
    void (*submit)(Inference *inference);
} Policy;

extern const Policy sequence_policy, dynamic_batch_policy, direct_policy;

/* For a policy that has done its part: submits to the first after it that takes the inference. */
void inference_pass_on(Inference *inference, const Policy *from);

/* Takes a place in the model's queue, or raises; and gives it up. The second may be called again,
 * and by another thread while the job waits. */
void inference_waits(Inference *inference);
void inference_starts(Inference *inference, int64_t started_ns);

/* The continuation that runs an inference by itself, and then its `done`. */
void inference_run_alone(void *context);
