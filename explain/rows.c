/* Decides what is explained of each row, and by which method. */
#include "explain/rows.h"

#include <inttypes.h>

#include "explain/layers.h"
#include "task/margins.h"
#include "task/run.h"

typedef struct {
    const RowsAsked *asked;
    Items items;
    Names names;
    const NamedTensor *values;
} Fetching;

static void fetch(void *context)
{
    Fetching *f = context;
    const Question *question = f->asked->question;
    f->values = task_run(question->task, &f->items, question->options,
                         f->names.count ? f->names : NO_OUTPUTS, f->asked->run)
                    .answer.outputs;
}

const NamedTensor *row_values(const RowsAsked *asked, Names names)
{
    Fetching fetching = {asked, *asked->question->items, names};
    fetch(&fetching);
    return fetching.values;
}

const NamedTensor *background_values(const RowsAsked *asked, const Table *table, Names names,
                                     const char *what)
{
    Fetching fetching = {asked, {ITEM_ROW, table->rows.count, .table = table}, names};
    Error err;
    if (attempt(fetch, &fetching, &err))
        return fetching.values;
    if (err.kind == ERR_INVALID)
        fail_within(&err, "%s", what);
    raise_again(&err);
}

static bool has_classes(const Task *task)
{
    return task->margins;
}

/* Of a model that has no classes. */
static const char *first_float_output(const Task *task)
{
    const Module *module = model_module(task->model);
    for (int i = 0; i < module->outputs.count; i++)
        if (dtype_in(module->outputs.items[i].value->type.dtype, FLOAT_TYPES))
            return module->outputs.items[i].name;
    raise_coded(ERR_INVALID, "not_explainable",
                "the model has no output of floats; 'value' can name what to explain");
}

static void choose_class(RowExplanation *row, const float *scores, int64_t count, int64_t target)
{
    if (target >= count)
        raise_coded(ERR_INVALID, "out_of_range",
                    "target is %" PRId64 ", and the model scores %" PRId64 " %s", target, count,
                    count == 1 ? "number for a row" : "classes or outputs");
    require(count > 0, "the model gives no number for a row");
    row->class_id = MAX(target, 0);
    for (int64_t i = 1; target < 0 && i < count; i++)
        row->class_id = scores[i] > scores[row->class_id] ? i : row->class_id;
    row->score = scores[row->class_id];
}

/* Returns the number of classes, which a regressor's outputs count as if it has several. */
static int64_t choose_classes(const RowsAsked *asked)
{
    const Question *question = asked->question;
    const Task *task = question->task;
    Run run = *asked->run;
    run.arena = arena_child(asked->run->arena);
    const char *output = has_classes(task) ? NULL : asked->name;
    ItemsAnswer answer = task_run(task, question->items, question->options,
                                  output ? (Names){&output, 1} : NO_OUTPUTS, &run);
    Tensor outputs =
        output ? tensor_as(run.arena, &answer.answer.outputs[0].tensor, DT_F32) : (Tensor){0};
    int64_t count = output ? tensor_count(&outputs) / asked->count : answer.results[0].number_count;
    for (int i = 0; i < asked->count; i++) {
        require(output || answer.results[i].number_count == count,
                "the rows have different numbers of classes");
        choose_class(&asked->found[i],
                     output ? element_at(&outputs, i * count) : answer.results[i].numbers, count,
                     question->target);
        if (output && count == 1)
            asked->found[i].class_id = -1;
    }
    arena_free(run.arena);
    return count;
}

static const int64_t *choose_elements(const RowsAsked *asked)
{
    int64_t classes = choose_classes(asked);
    require(asked->width == classes || asked->width == 1,
            "value: '%.200s' has %" PRId64
            " numbers for a row, expected 1, or one for each of %" PRId64 " classes",
            asked->name, asked->width, classes);
    int64_t *elements = ARENA_NEW(asked->run->arena, int64_t, asked->count);
    for (int i = 0; asked->width > 1 && i < asked->count; i++)
        elements[i] = asked->found[i].class_id;
    return elements;
}

/* A model with no classes may still end in a transform. Trees need no name for what is before it,
 * and in other models that becomes the `name`. */
static const RowGraph *find_graph(Builder *b, RowsAsked *asked)
{
    const Question *question = asked->question;
    const Module *module = model_module(question->task->model);
    Expr *value = module_value(module, asked->name), *before;
    require(dtype_in(value->type.dtype, FLOAT_TYPES), "value: '%.200s' is %s, expected floats",
            asked->name, dtype_name(value->type.dtype));
    const RowGraph *graph = row_graph_of(b, question, asked->run->overlay, value);
    if (question->value || has_classes(question->task))
        return graph;
    b->expands = false;
    if (row_value(graph, graph->root)->has_trees) {
        before = margins_of(b, value);
    } else {
        before = find_logits(value);
        if (before == value || !before->name || dict_get(&module->values, before->name) != before)
            return graph;
        asked->name = before->name;
    }
    return before == value ? graph : row_graph_of(b, question, asked->run->overlay, before);
}

static ExplainMethod choose_method(const Question *question, bool has_trees)
{
    ExplainMethod method = question->method ? question->method
                           : has_trees      ? METHOD_SHAP
                                            : METHOD_INTEGRATED;
    require(method == METHOD_SHAP || method == METHOD_INTEGRATED,
            "rows are explained by the method 'shap' or 'integrated'");
    if (has_trees && method == METHOD_INTEGRATED)
        raise_coded(ERR_INVALID, "no_gradient",
                    "trees have no gradient to integrate; their method is 'shap'");
    require(method != METHOD_SHAP || question->background,
            "'background' is missing: Shapley values compare a row with some usual ones, such as "
            "100 rows of the training data");
    return method;
}

RowExplanation *explain_rows(Question *question, const Run *run)
{
    const Task *task = question->task;
    task_require_items(task, ITEM_ROW);
    require(question->items->count > 0, "rows is empty");
    RowsAsked asked = {question, run, .count = question->items->count,
                       .column_count = task_columns(task)->all.count};
    asked.name = question->value     ? question->value
                 : has_classes(task) ? task->margins
                                     : first_float_output(task);
    /* It holds the model's weights, so it must not last as long as the results. */
    Builder b = builder_in(arena_child(run->arena));
    const RowGraph *graph = asked.graph = find_graph(&b, &asked);
    question->has_trees = row_value(graph, graph->root)->has_trees;
    question->method = choose_method(question, question->has_trees);
    if (element_count(graph->root) < 0 || shape_dim(&graph->root->type.shape, 0) != graph->rows)
        raise_coded(ERR_INVALID, "not_explainable",
                    "what is explained needs a known count of numbers for each row, and has the "
                    "shape %s for %" PRId64,
                    SHAPE_TEXT(&graph->root->type.shape), graph->rows);
    asked.width = element_count(graph->root) / graph->rows;

    asked.found = ARENA_NEW(run->arena, RowExplanation, asked.count);
    asked.attributions = ARENA_NEW(run->arena, double, (int64_t)asked.count *asked.column_count);
    for (int i = 0; i < asked.count; i++)
        asked.found[i].attributions = asked.attributions + (int64_t)i * asked.column_count;
    asked.elements = choose_elements(&asked);
    (question->method == METHOD_SHAP ? rows_shapley : rows_integrate)(&asked);
    arena_free(b.arena);
    return asked.found;
}
