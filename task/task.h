/* How a model is fed items, and how its answer is read. Immutable once bound. */
#pragma once

#include "runtime/model/model.h"
#include "task/spec.h"

typedef struct {
    TaskKind kind;
    TaskSpec spec;
    Model *model;

    /* A part has its own state if it works. Otherwise its problem says why not, and what to do. */
    const void *parts[PART_COUNT];
    const char *problems[PART_COUNT];
    Names warnings; /* of side files that cannot be used */

    Names labels; /* may be empty, and then classes go by number */
    Names values; /* the values of the graph that results are read from */
    /* Of a classifier: the value that has each class's score before its last transform. */
    const char *margins;
} Task;

/* Decides the task, and adds its head to the model's graph, so it must come before the model is
 * shared. Raises only if a part that was demanded does not fit the model. */
const Task *task_bind(Arena *arena, Model *model, const TaskSpec *spec);

const char *task_kind_name(TaskKind kind); /* NULL for none */
const char *item_kind_name(ItemKind kind); /* its key in a request: "text", "images" or "rows" */

static inline bool task_accepts(const Task *task, ItemKind kind)
{
    return task->parts[kind];
}

static inline bool task_has_results(const Task *task)
{
    return task->parts[PART_HEAD];
}

/* These raise the part's problem. A model that just has no task passes the second. */
void task_require_items(const Task *task, ItemKind kind);
void task_require_head(const Task *task);
void task_require_kind(const Task *task, TaskKind kind);

/* Of a class: its label, or else its number. */
const char *task_label(Arena *arena, const Task *task, int64_t class_id);
/* And back. `what` starts the error. */
int64_t task_class_named(const Task *task, const char *label, const char *what);
