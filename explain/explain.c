#include "explain/explain.h"

#include <string.h>

#include "ir/support/stop.h"

static const char *const method_names[METHOD_COUNT] = {NULL, "integrated", "gradcam", "saliency",
                                                       "shap"};

const char *explain_method_name(ExplainMethod method)
{
    return method_names[method];
}

ExplainMethod explain_method_named(const char *name)
{
    for (ExplainMethod method = METHOD_DEFAULT + 1; method < METHOD_COUNT; method++)
        if (strcmp(name, method_names[method]) == 0)
            return method;
    raise_error(ERR_INVALID,
                "method is '%.200s', expected 'integrated', 'gradcam', 'saliency' or 'shap'", name);
}

typedef struct {
    Question *question;
    const Run *run;
    Explanations found;
} Explaining;

static void explain_all(void *context)
{
    Explaining *e = context;
    const Items *items = e->question->items;
    if (!items || items->kind != ITEM_ROW)
        raise_error(ERR_UNSUPPORTED, "only rows can be explained yet");
    e->found = (Explanations){.rows = explain_rows(e->question, e->run), items->count};
}

Explanations explain(Question *question, const Run *run)
{
    Explaining e = {question, run};
    stop_watch_during(run->deadline_ns, run->cancelled, explain_all, &e);
    return e.found;
}
