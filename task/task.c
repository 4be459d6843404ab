#include "task/task.h"

#include <inttypes.h>

#include "ir/support/suggest.h"
#include "task/feeder.h"
#include "task/generation.h"

static const Feeder *const feeders[ITEM_KIND_COUNT] = {&text_feeder, &image_feeder, &row_feeder};

static const Head *const heads[TASK_KIND_COUNT] = {
    [TASK_EMBEDDING] = &embedding_head,
    [TASK_CLASSIFICATION] = &classification_head,
    [TASK_TOKEN_CLASSIFICATION] = &entity_head,
    [TASK_DETECTION] = &detection_head,
};

/* From the most particular. */
static const TaskKind recognised[] = {TASK_DETECTION, TASK_TOKEN_CLASSIFICATION,
                                      TASK_CLASSIFICATION, TASK_EMBEDDING};

const char *task_kind_name(TaskKind kind)
{
    static const char *const names[TASK_KIND_COUNT] = {
        NULL, "embedding", "classification", "token-classification", "detection", "generation"};
    return names[kind];
}

const char *item_kind_name(ItemKind kind)
{
    static const char *const names[ITEM_KIND_COUNT] = {"text", "images", "rows"};
    return names[kind];
}

const Feeder *feeder_of(ItemKind kind)
{
    return feeders[kind];
}

const Head *head_of(const Task *task)
{
    return heads[task->kind];
}

typedef struct {
    Arena *arena;
    Task *task;
    int part;
    VEC(const char *) warnings;
} Binding;

static void bind_part(void *context)
{
    Binding *binding = context;
    Task *task = binding->task;
    const char *problem = task->spec.problems[binding->part];
    require(!problem, "%s", problem);
    if (binding->part == PART_GENERATION)
        task->parts[PART_GENERATION] = generation_bind(binding->arena, task);
    else if (binding->part != PART_HEAD)
        task->parts[binding->part] = feeders[binding->part]->bind(binding->arena, task);
    else if (head_of(task))
        task->parts[PART_HEAD] = head_of(task)->bind(binding->arena, task);
}

static void try_part(Binding *binding, int part, bool has_files)
{
    Task *task = binding->task;
    Error err;
    binding->part = part;
    if (attempt(bind_part, binding, &err))
        return;
    bool blames_own_file = task->spec.is_demanded[part] && !task->spec.problems[part];
    if (blames_own_file)
        fail_within(&err, "inferd.json");
    if (blames_own_file || err.kind == ERR_NO_MEMORY)
        raise_again(&err);
    task->problems[part] = arena_printf(binding->arena, "%s", err.message);
    Names given = {binding->warnings.items, binding->warnings.count};
    if ((has_files || task->spec.problems[part]) && names_find(given, err.message) < 0)
        vec_push(binding->arena, &binding->warnings, task->problems[part]);
}

static void bind_generation(Binding *binding)
{
    Task *task = binding->task;
    const char **problem = &task->spec.problems[PART_GENERATION];
    *problem = *problem ? *problem : task->spec.problems[ITEM_TEXT];
    task->spec.is_demanded[PART_GENERATION] = task->spec.kind == TASK_GENERATION;
    try_part(binding, PART_GENERATION, task->spec.tokenizer);
    const Generation *generation = task_generation(task);
    if (generation && generation->spec->template_problem)
        vec_push(binding->arena, &binding->warnings, generation->spec->template_problem);
    if (generation && !task_accepts(task, ITEM_TEXT))
        task->problems[ITEM_TEXT] = "it generates; use /v1/chat/completions or /v1/completions";
}

static TaskKind recognise(const Task *task)
{
    for (size_t i = 0; i < COUNT_OF(recognised); i++)
        if (heads[recognised[i]]->recognises(task))
            return recognised[i];
    return TASK_NONE;
}

const Task *task_bind(Arena *arena, Model *model, const TaskSpec *spec)
{
    Task *task = ARENA_NEW(arena, Task, 1);
    *task = (Task){spec->kind, *spec, model, .labels = spec->labels};
    Binding binding = {arena, task};
    if (!task->kind && generation_recognises(task))
        task->kind = TASK_GENERATION;
    try_part(&binding, ITEM_TEXT, spec->tokenizer && task->kind != TASK_GENERATION);
    try_part(&binding, ITEM_IMAGE, spec->image);
    try_part(&binding, ITEM_ROW, false);
    if (!task->kind && !spec->problems[PART_HEAD])
        task->kind = recognise(task);
    try_part(&binding, PART_HEAD, spec->tokenizer || spec->image);
    if (task->kind == TASK_GENERATION && !task->problems[PART_HEAD])
        bind_generation(&binding);
    task->spec.dense.count = 0; /* the graph has its own copies */
    task->warnings = (Names){binding.warnings.items, binding.warnings.count};
    return task;
}

void task_require_items(const Task *task, ItemKind kind)
{
    if (!task_accepts(task, kind))
        raise_coded(ERR_INVALID, "not_accepted", "the model does not take %s: %s",
                    item_kind_name(kind), task->problems[kind]);
}

void task_require_head(const Task *task)
{
    if (task->problems[PART_HEAD])
        raise_coded(ERR_INVALID, "no_task", "the model's answer cannot be read: %s",
                    task->problems[PART_HEAD]);
}

void task_require_kind(const Task *task, TaskKind kind)
{
    task_require_head(task);
    if (task->kind != kind)
        raise_coded(ERR_INVALID, "wrong_task",
                    "this needs a model whose task is %s, and this one's is %s; "
                    "an inferd.json beside it can set \"task\"",
                    task_kind_name(kind), task->kind ? task_kind_name(task->kind) : "not known");
}

const char *task_label(Arena *arena, const Task *task, int64_t class_id)
{
    return class_id < task->labels.count ? task->labels.items[class_id]
                                         : arena_printf(arena, "%" PRId64, class_id);
}

int64_t task_class_named(const Task *task, const char *label, const char *what)
{
    int64_t class_id = names_find(task->labels, label);
    if (task->labels.count == 0)
        require(parse_count(label, &class_id) && class_id < INT64_MAX,
                "%s is '%.200s', but the model has no labels; give a number", what, label);
    Suggestions suggestions = {label};
    for (int i = 0; class_id < 0 && i < task->labels.count; i++)
        suggestions_offer(&suggestions, task->labels.items[i]);
    require(class_id >= 0, "%s: the model has no label '%.200s'%s", what, label,
            suggestions_phrase(&suggestions));
    return class_id;
}
