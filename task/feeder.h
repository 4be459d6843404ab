/* The two ends of a task. A Feeder makes a model's inputs of one kind of item, and a Head reads
 * results from its values. run.c stands between them, and decides which items run together.
 * Everything here raises, and names the item at fault. */
#pragma once

#include "runtime/model/forms.h"
#include "task/task.h"

/* A request's items on their way to a model. */
typedef struct {
    const Task *task;
    const Items *items;
    const ItemOptions *options;
    ItemFit *fits; /* set by `prepare` */
    ItemResult *results;
    void *prepared; /* the feeder's own, and for heads that know that feeder */
} Feed;

/* One run. The model's row r is the item places[r], and an item may come more than once. */
typedef struct {
    const int *places;
    int count;
    VEC(NamedTensor) inputs;
} ItemGroup;

typedef struct {
    /* Returns its part of the task, or raises with why the model does not take such items. */
    const void *(*bind)(Arena *arena, const Task *task);
    /* Checks every item before any runs. Its memory lasts for the whole request. */
    void (*prepare)(Arena *arena, Feed *feed);
    /* Adds the inputs, in memory that lasts for one run. For a gradient or a profile the items'
     * forms may differ, and then it pads them or refuses. */
    void (*fill)(Arena *arena, const Feed *feed, ItemGroup *group);
    /* For messages: "images[2] (cat.jpg)", "line 7". */
    const char *(*describe)(Arena *arena, const Items *items, int place);
} Feeder;

extern const Feeder text_feeder, image_feeder, row_feeder;
const Feeder *feeder_of(ItemKind kind);
/* Checks the items and has their feeder prepare them. Returns the model's fixed batch, or 0. */
int feed_prepare(Arena *arena, Feed *feed);

typedef struct {
    /* Whether the model is of this kind, when nothing says so outright. The feeders are bound. */
    bool (*recognises)(const Task *task);
    /* Sets `values`, and may set `labels`. Returns its part, or raises with what does not fit. */
    const void *(*bind)(Arena *arena, Task *task);
    /* `values` are the item's own rows of Task.values, as float32 and without the first axis. They
     * die with the run, and the result must not. */
    void (*read)(Arena *arena, const Feed *feed, int place, const Tensor *values,
                 ItemResult *result);
} Head;

extern const Head embedding_head, classification_head, entity_head, detection_head;
const Head *head_of(const Task *task); /* or NULL */
