#include "explain/subject.h"

#include <inttypes.h>

#include "explain/layers.h"
#include "runtime/inspect/integrated.h"
#include "runtime/model/separable.h"
#include "task/join.h"
#include "task/ports.h"
#include "task/scores.h"

static bool classifies(const Task *task)
{
    return task->kind == TASK_CLASSIFICATION && task_has_results(task);
}

static const char *usual_output(Arena *arena, const Task *task)
{
    task_require_head(task);
    if (classifies(task))
        return task->values.items[0];
    if (task->kind)
        raise_coded(ERR_INVALID, "wrong_task",
                    "the model's task is %s, so it has no class to explain; 'value' and 'target' "
                    "can pick one number of its outputs, which are %s",
                    task_kind_name(task->kind), outputs_text(arena, task));
    const Port *port = float_output_named(task, "logits");
    port = port ? port : sole_float_output(task);
    require(port, "'value' must say which float output is to be explained; the model has %s",
            outputs_text(arena, task));
    return port->name;
}

static Expr *usual_value(const Task *task, Expr *output)
{
    return classifies(task) ? module_value(model_module(task->model), task->margins)
                            : find_logits(output);
}

void subject_open(Subject *subject, const NamedTensor *inputs, int input_count)
{
    const Question *question = subject->question;
    subject->model = question->task->model;
    subject->query = (Query){inputs, input_count, .feeds_any_value = true,
                             .aliases = &subject->aliases, .is_exact = true};
    subject->output =
        question->value ? question->value : usual_output(subject->scratch, question->task);
    Expr *named = module_value(model_module(subject->model), subject->output);
    subject->value = question->value ? named : usual_value(question->task, named);
    require(dtype_in(subject->value->type.dtype, FLOAT_TYPES),
            "value: '%s' is %s, and only floats can be explained", subject->output,
            dtype_name(named->type.dtype));
}

const char *subject_name(Subject *subject, const char *role, Expr *value)
{
    const char *name = arena_printf(subject->scratch, "inferd.%s", role);
    dict_put(subject->scratch, &subject->aliases, name, value);
    return name;
}

/* Whether the value is the task's scores, or the logits of those. */
static bool scores_classes(const Subject *subject)
{
    const Task *task = subject->question->task;
    if (!classifies(task))
        return false;
    const Module *module = model_module(subject->model);
    const Expr *logits = module_value(module, task->margins), *value = subject->value;
    return value == module_value(module, task->values.items[0]) || value == logits ||
           value == logits->args[0];
}

/* A vector has a number for each row only if the inputs have that many. */
static int64_t row_count(const Subject *subject, const Shape *value)
{
    const Shape *input = &subject->query.inputs[0].tensor.shape;
    if (value->rank == 0)
        return 1;
    bool follows_inputs = input->rank > 1 && input->dims[0] == value->dims[0];
    return follows_inputs || (value->rank > 1 && !subject->question->items) ? value->dims[0] : 1;
}

static int64_t choose_target(const Subject *subject, const float *scores, int64_t count)
{
    int64_t target = subject->question->target;
    if (target >= count)
        raise_coded(ERR_INVALID, "out_of_range",
                    "target is %" PRId64 ", but there are only %" PRId64 " %s, counted from 0",
                    target, count, subject->found->is_class ? "classes" : "numbers in a row");
    return target >= 0 ? target : *scores_best(subject->scratch, scores, count, 1);
}

/* 1 at each row's target. `classes` is the task's value, or NULL to go by the value's numbers. A
 * fixed batch holds an item several times, of which only the first counts. */
static Tensor seed_for(const Subject *subject, const Tensor *value, const Tensor *classes)
{
    Arena *scratch = subject->scratch;
    Explanation *found = subject->found;
    require(tensor_count(value) > 0, "'%s' is empty, so there is nothing to explain",
            subject->output);
    require(!classes || classes->shape.rank > 0, "'%s' has no rows", subject->output);
    int64_t rows = classes ? classes->shape.dims[0] : row_count(subject, &value->shape);
    int64_t width = tensor_count(value) / rows;
    Tensor numbers = tensor_as(scratch, classes ? classes : value, DT_F32);
    Tensor seed = tensor_zeros(scratch, DT_F32, &value->shape);
    found->is_class = classes;
    found->target_count = subject->question->items ? 1 : rows;
    int64_t *targets = ARENA_NEW(subject->run->arena, int64_t, found->target_count);
    for (int64_t row = 0; row < found->target_count; row++) {
        ItemResult result = {element_at(&numbers, classes ? 0 : row * width), width};
        if (classes) {
            Tensor own = tensor_row(&numbers, row);
            classification_head.read(scratch, subject->feed, subject->place, &own, &result);
        }
        int64_t target = targets[row] = choose_target(subject, result.numbers, result.number_count);
        /* Where two classes share one number, it speaks for the second. */
        bool is_shared = width < result.number_count;
        ((float *)seed.data)[row * width + (is_shared ? 0 : target)] =
            is_shared && target == 0 ? -1 : 1;
        if (row == 0)
            found->score = result.numbers[target];
    }
    found->targets = targets;
    return tensor_as(scratch, &seed, value->dtype);
}

Tensor subject_predict(Subject *subject, const char *also)
{
    bool is_class = scores_classes(subject);
    require(is_class || !subject->question->target_is_label,
            "target is a label, but '%s' does not score the classes; give a number",
            subject->output);
    const char *value = subject_name(subject, "explained", subject->value);
    const char *names[] = {value, is_class ? subject->question->task->values.items[0] : value,
                           also ? also : value};
    Query query = subject->query;
    query.outputs = (Names){names, COUNT_OF(names)};
    NamedTensor *got = model_run(subject->scratch, subject->model, &query, subject->run).outputs;
    Seed seed = {value, SEED_TENSOR,
                 seed_for(subject, &got[0].tensor, is_class ? &got[1].tensor : NULL)};
    subject->query.seeds = arena_copy(subject->scratch, &seed, 1, sizeof seed);
    subject->query.seed_count = 1;
    subject->query.outputs = NO_OUTPUTS;
    return got[2].tensor;
}

Tensor subject_gradient(const Subject *subject, const char *wrt, const Tensor *given)
{
    Query query = subject->query;
    query.wrt = (Names){&wrt, 1};
    if (given) {
        NamedTensor *inputs = ARENA_NEW(subject->scratch, NamedTensor, query.input_count + 1);
        for (int i = 0; i < query.input_count; i++)
            inputs[i] = query.inputs[i];
        inputs[query.input_count++] = (NamedTensor){wrt, *given};
        query.inputs = inputs;
    }
    return model_run(subject->scratch, subject->model, &query, subject->run).gradients->tensor;
}

static bool keeps_rows_apart(const Subject *subject)
{
    Query query = {subject->query.inputs, subject->query.input_count,
                   .outputs = {&subject->output, 1}};
    for (int i = 0; i < query.input_count; i++) {
        const Shape *shape = &query.inputs[i].tensor.shape;
        const Port *port = model_input(subject->model, query.inputs[i].name);
        if (!port || port_dim(port, 0) >= 0 || shape->rank == 0 ||
            shape->dims[0] != query.inputs[0].tensor.shape.dims[0])
            return false;
    }
    return model_separability(subject->model, &query, true, subject->scratch).is_separable;
}

typedef struct {
    const Subject *subject;
    Query query;
    Integration integration;
    Run run;
    Answer answer;
} Integrating;

static void integrate(void *context)
{
    Integrating *it = context;
    it->subject->found->convergence_delta =
        model_integrate(it->subject->model, &it->query, &it->integration, &it->run, &it->answer);
}

const NamedTensor *subject_integrate(const Subject *subject, Names wrt,
                                     const Tensor *const *baselines, int64_t most_together)
{
    int64_t steps = subject->question->steps;
    most_together = MIN(most_together, steps);
    if (most_together > 1 && !keeps_rows_apart(subject))
        most_together = 1;
    Integrating it = {subject, subject->query, {steps, baselines, most_together}, *subject->run};
    it.query.wrt = wrt;
    it.run.arena = arena_child(subject->scratch);
    Error err;
    while (!attempt(integrate, &it, &err)) {
        /* The limit of one request's memory, which no other request changes. */
        if (err.kind != ERR_TOO_LARGE || it.integration.most_together <= 1)
            raise_again(&err);
        it.integration.most_together /= 2;
        arena_reset(it.run.arena);
    }
    return it.answer.gradients;
}

void subject_require_integrated(const Subject *subject, const char *what)
{
    ExplainMethod *method = &subject->question->method;
    require(!*method || *method == METHOD_INTEGRATED,
            "method is '%s', but only 'integrated' explains %s", explain_method_name(*method),
            what);
    *method = METHOD_INTEGRATED;
}
