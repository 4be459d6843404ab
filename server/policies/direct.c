/* Each inference runs alone, in its turn. One that is quicker than a hand-off to another thread
 * runs where it is. */
#include "ir/support/clock.h"
#include "server/core/reactor.h"
#include "server/policies/policy.h"

/* Writing more than this is too slow for an I/O thread. */
enum { QUICK_REPLY_ELEMENTS = 4096 };

void inference_run_alone(void *context)
{
    Inference *inference = context;
    inference_starts(inference, clock_ns());
    if (inference->compute)
        inference->compute(inference->compute_context);
    else
        inference->answer = model_run(inference->run.arena, inference->served->model,
                                      &inference->query, &inference->run);
    inference->timeline.computed_ns = clock_ns();
    inference->done(inference->done_context);
}

static bool is_quick_to_write(const NamedTensor *tensors, int count)
{
    int64_t elements = 0;
    for (int i = 0; i < count && elements <= QUICK_REPLY_ELEMENTS; i++)
        elements += dtype_in(tensors[i].tensor.dtype, TENSOR_TYPES)
                        ? tensor_count(&tensors[i].tensor)
                        : QUICK_REPLY_ELEMENTS + 1;
    return elements <= QUICK_REPLY_ELEMENTS;
}

static bool run_if_quick(Inference *inference)
{
    Run run = inference->run;
    run.only_if_quick = true;
    Answer *answer = &inference->answer;
    Error err;
    bool ok = model_try_run(inference->served->model, &inference->query, &run, answer, &err);
    if (!ok && err.kind == ERR_NOT_QUICK)
        return false;
    inference_starts(inference, inference->timeline.queued_ns);
    if (!ok)
        raise_again(&err);
    inference->timeline.computed_ns = clock_ns();
    if (is_quick_to_write(answer->outputs, answer->output_count) &&
        is_quick_to_write(answer->gradients, answer->gradient_count))
        inference->done(inference->done_context);
    else
        job_continue(inference->job, &general_queue, inference->done, inference->done_context);
    return true;
}

static void submit(Inference *inference)
{
    if (!inference->compute && is_io_thread() && run_if_quick(inference))
        return;
    inference_waits(inference);
    job_continue(inference->job, inference->served->queue, inference_run_alone, inference);
}

const Policy direct_policy = {.submit = submit};
