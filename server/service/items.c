#include "server/service/items.h"

#include "task/run.h"

static void run_items(void *context)
{
    InferCall *call = context;
    Inference *inference = call->inference;
    ItemsAnswer answer = task_run(inference->served->task, call->items, &call->options,
                                  inference->query.outputs, &inference->run);
    call->results = answer.results;
    inference->answer = answer.answer;
    inference->timeline.rows = inference->timeline.rows_run = call->items->count;
}

/* A gradient, a profile or a call on slots is one run, so its items become ordinary inputs. Its
 * results come from runs of their own, in which no item is padded. */
typedef struct {
    InferCall *call;
    Continuation compute, answer;
    void *compute_context, *context;
} Conversion;

static void convert_items(void *context)
{
    InferCall *call = ((Conversion *)context)->call;
    Inference *inference = call->inference;
    const Task *task = inference->served->task;
    Query filled = {0};
    task_fill_query(task, call->items, &call->options, &inference->run, &filled);
    if (task_has_results(task))
        call->results =
            task_run(task, call->items, &call->options, (Names){0}, &inference->run).results;
    for (int i = 0; i < filled.input_count; i++)
        infer_add_input(call, filled.inputs[i].name, filled.inputs[i].tensor);
}

static void submit_converted(void *context)
{
    const Conversion *conversion = context;
    Inference *inference = conversion->call->inference;
    inference->compute = conversion->compute;
    inference->compute_context = conversion->compute_context;
    infer_submit(conversion->call, conversion->answer, conversion->context);
}

void items_submit(InferCall *call, Continuation answer, void *context)
{
    Inference *inference = call->inference;
    if (!infer_uses_slots(call) && !inference->compute && inference->query.seed_count == 0 &&
        !inference->query.loss.kind) {
        inference->compute = run_items;
        inference->compute_context = call;
        inference_submit(inference, answer, context);
        return;
    }
    Conversion *conversion = ARENA_NEW(&inference->job->arena, Conversion, 1);
    *conversion =
        (Conversion){call, inference->compute, answer, inference->compute_context, context};
    inference->compute = convert_items;
    inference->compute_context = conversion;
    inference_submit(inference, submit_converted, conversion);
}
