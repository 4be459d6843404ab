#include "server/service/explain.h"

#include "config/settings/settings.h"
#include "server/service/visibility.h"

void explain_choose_label(ExplainCall *call, const char *label)
{
    const Task *task = call->infer->inference->served->task;
    call->question.target = task_class_named(task, label, "target");
    call->question.target_is_label = task->labels.count > 0;
}

static void compute(void *context)
{
    ExplainCall *call = context;
    Inference *inference = call->infer->inference;
    call->found = explain(&call->question, &inference->run);
    if (call->infer->items)
        inference->timeline.rows = inference->timeline.rows_run = call->found.count;
}

void explain_submit(ExplainCall *call, Continuation answer, void *context)
{
    InferCall *infer = call->infer;
    Inference *inference = infer->inference;
    const Model *model = inference->served->model;
    Question *question = &call->question;
    require(infer->reads.count == 0, "an input to be explained is a tensor, and not a slot");
    require(infer->items || infer->inputs.count > 0,
            "there is nothing to explain: give 'text', 'images', 'rows' or 'inputs'");
    if (question->value) {
        require_visible_output(model, question->value);
        visible_value(model, question->value);
    }
    if (question->layer)
        visible_value(model, question->layer);
    question->task = inference->served->task;
    question->items = infer->items;
    question->options = &infer->options;
    question->inputs = infer->inputs.items;
    question->input_count = infer->inputs.count;
    question->hides_graph = !feature_enabled(FEATURE_GRAPH);
    inference->compute = compute;
    inference->compute_context = call;
    inference_submit(inference, answer, context);
}
