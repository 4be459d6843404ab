#include "server/service/explain.h"

#include <stdlib.h>
#include <string.h>

#include "config/settings/settings.h"
#include "ir/support/ambient.h"
#include "ir/support/suggest.h"
#include "server/models/registry.h"
#include "server/service/visibility.h"

enum { MOST_CLASS_DIGITS = 18 };

bool tasks_are_served(void)
{
    ServedModels all = registry_list(ambient_arena(), NULL);
    for (int i = 0; i < all.count; i++)
        if (task_has_results(all.items[i]->task))
            return true;
    return false;
}

/* Classes that have no labels are answered by their numbers, so those can be sent back. */
void explain_choose_label(ExplainCall *call, const char *label)
{
    Names labels = call->infer->inference->served->task->labels;
    size_t digits = strspn(label, "0123456789");
    if (labels.count == 0) {
        require(digits > 0 && digits <= MOST_CLASS_DIGITS && !label[digits],
                "target is '%.200s', but the model has no labels; give a number", label);
        call->question.target = strtoll(label, NULL, 10);
        return;
    }
    call->question.target = names_find(labels, label);
    call->question.target_is_label = true;
    if (call->question.target >= 0)
        return;
    Suggestions suggestions = {label};
    for (int i = 0; i < labels.count; i++)
        suggestions_offer(&suggestions, labels.items[i]);
    raise_error(ERR_INVALID, "target: the model has no label '%.200s'%s", label,
                suggestions_phrase(&suggestions));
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
