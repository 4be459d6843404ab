#include "explain/explain.h"

#include <limits.h>
#include <string.h>

#include "explain/subject.h"
#include "ir/autodiff/autodiff.h"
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
    Feed feed;
    int rows;  /* of each run */
    int place; /* of the item at work */
} Explaining;

static void explain_item(Explaining *e)
{
    ItemKind kind = e->feed.items->kind;
    Arena *scratch = arena_child(e->run->arena);
    int *places = ARENA_NEW(scratch, int, e->rows);
    for (int row = 0; row < e->rows; row++)
        places[row] = e->place;
    ItemGroup group = {places, e->rows};
    feeder_of(kind)->fill(scratch, &e->feed, &group);
    Subject subject = {e->question, e->run, scratch, &e->feed, e->place, &e->found.items[e->place]};
    subject_open(&subject, group.inputs.items, group.inputs.count);
    (kind == ITEM_TEXT ? explain_words : explain_picture)(&subject);
    arena_free(scratch);
}

/* One at a time, so that none depends on the others. */
static void explain_items(Explaining *e)
{
    Arena *arena = e->run->arena;
    const Items *items = e->question->items;
    ItemOptions *options = arena_copy(arena, e->question->options, 1, sizeof *options);
    options->wants_offsets = true;
    e->feed = (Feed){e->question->task, items, options};
    int fixed_rows = feed_prepare(arena, &e->feed);
    e->rows = MAX(fixed_rows, 1);
    e->found = (Explanations){ARENA_NEW(arena, Explanation, items->count), .count = items->count};
    for (e->place = 0; e->place < items->count; e->place++)
        explain_item(e);
}

static void explain_inputs(Explaining *e)
{
    Question *question = e->question;
    e->feed = (Feed){question->task, .options = question->options};
    e->found = (Explanations){ARENA_NEW(e->run->arena, Explanation, 1), .count = 1};
    Arena *scratch = arena_child(e->run->arena);
    Subject subject = {question, e->run, scratch, &e->feed, .found = e->found.items};
    subject_open(&subject, question->inputs, question->input_count);
    explain_tensors(&subject);
    arena_free(scratch);
}

static void explain_all(void *context)
{
    Explaining *e = context;
    const Items *items = e->question->items;
    if (!items)
        explain_inputs(e);
    else if (items->kind == ITEM_ROW)
        e->found = (Explanations){.rows = explain_rows(e->question, e->run), items->count};
    else
        explain_items(e);
}

static void explain_watching(void *context)
{
    const Run *run = ((Explaining *)context)->run;
    stop_watch_during(run->deadline_ns, run->cancelled, explain_all, context);
}

/* The engine's own words are of `wrt` and seeds, which this client never wrote. */
static _Noreturn void lack_gradient(const Question *question, const Error *err)
{
    const char *end = strstr(err->message, BETWEEN_WRT_AND_SEEDS);
    int length = end ? (int)(end - err->message) : (int)strlen(err->message);
    raise_coded(ERR_INVALID, "no_gradient",
                "this explanation needs the model's gradient, but %.*s; %s",
                question->hides_graph ? INT_MAX : length,
                question->hides_graph ? "a part of it has none" : err->message,
                !question->items && task_accepts(question->task, ITEM_ROW)
                    ? "trees are explained by 'rows', with a 'background'"
                    : "if it is quantized, explain its float original");
}

Explanations explain(Question *question, const Run *run)
{
    Explaining *e = ARENA_NEW(run->arena, Explaining, 1);
    *e = (Explaining){question, run};
    Error err;
    if (attempt(explain_watching, e, &err))
        return e->found;
    if (!question->has_trees && strcmp(error_code(&err), "no_gradient") == 0)
        lack_gradient(question, &err);
    raise_again(&err);
}
