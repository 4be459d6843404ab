#include "task/run.h"

#include "ir/support/stop.h"
#include "runtime/model/separable.h"
#include "task/feeder.h"
#include "task/join.h"
#include "task/ports.h"

typedef struct {
    Feed feed;
    const Feeder *feeder;
    const Head *head; /* or NULL */
    const Run *run;
    int fixed_rows;  /* that the model insists on, or 0 */
    bool runs_alone; /* the model has turned out to mix its rows */
    Names fetched;   /* the head's values, and then the outputs */
    int first_output;
    Shares shares;
    Query *query; /* of task_fill_query */
} Running;

static int *places_by_form(Arena *arena, const Feed *feed)
{
    int count = feed->items->count, *places = ARENA_NEW(arena, int, count);
    bool is_sorted = true;
    for (int i = 0; i < count; i++) {
        places[i] = i;
        is_sorted &= i == 0 || feed->fits[i - 1].form <= feed->fits[i].form;
    }
    if (is_sorted)
        return places;
    ItemPlace *keys = ARENA_NEW(arena, ItemPlace, count);
    for (int i = 0; i < count; i++)
        keys[i] = (ItemPlace){feed->fits[i].form, i};
    sort_by_form(keys, count);
    for (int i = 0; i < count; i++)
        places[i] = keys[i].place;
    return places;
}

/* A model with a fixed batch gets the last item again in its spare rows. */
static ItemGroup fill_group(const Running *r, Arena *arena, const int *places, int count)
{
    int rows = MAX(count, r->fixed_rows), *filled = ARENA_NEW(arena, int, rows);
    for (int i = 0; i < rows; i++)
        filled[i] = places[MIN(i, count - 1)];
    ItemGroup group = {filled, rows};
    r->feeder->fill(arena, &r->feed, &group);
    return group;
}

static void read_results(const Running *r, Arena *scratch, const ItemGroup *group, int count,
                         const Answer *answer)
{
    Tensor *whole = ARENA_NEW(scratch, Tensor, r->first_output);
    Tensor *own = ARENA_NEW(scratch, Tensor, r->first_output);
    for (int k = 0; k < r->first_output; k++) {
        require_rows(&answer->outputs[k], group->count);
        whole[k] = tensor_as(scratch, &answer->outputs[k].tensor, DT_F32);
    }
    for (int row = 0; row < count; row++) {
        for (int k = 0; k < r->first_output; k++)
            own[k] = tensor_row(&whole[k], row);
        int place = group->places[row];
        r->head->read(r->run->arena, &r->feed, place, own, &r->feed.results[place]);
    }
}

static void run_items(Running *r, const int *places, int count);

/* Halves a group that has failed, until it fits in memory or the error can name its item. */
static void blame_an_item(Running *r, const int *places, int count, Error *err)
{
    if (err->kind != ERR_INVALID && err->kind != ERR_TOO_LARGE)
        raise_again(err);
    if (count == 1) {
        fail_within(err, "%s", r->feeder->describe(r->run->arena, r->feed.items, places[0]));
        raise_again(err);
    }
    run_items(r, places, count / 2);
    run_items(r, places + count / 2, count - count / 2);
}

static void run_items(Running *r, const int *places, int count)
{
    Model *model = r->feed.task->model;
    Run run = *r->run;
    run.arena = arena_child(r->run->arena);
    ItemGroup group = fill_group(r, run.arena, places, count);
    Query query = {group.inputs.items, group.inputs.count, .outputs = r->fetched};
    if (count > 1 && !model_separability(model, &query, true, run.arena).is_separable) {
        arena_free(run.arena);
        r->runs_alone = true;
        for (int i = 0; i < count; i++)
            run_items(r, places + i, 1);
        return;
    }
    Answer answer;
    Error err;
    if (!model_try_run(model, &query, &run, &answer, &err)) {
        arena_free(run.arena);
        blame_an_item(r, places, count, &err);
        return;
    }
    if (r->head)
        read_results(r, run.arena, &group, count, &answer);
    if (r->fetched.count == r->first_output)
        arena_free(run.arena);
    else
        vec_push(r->run->arena, &r->shares,
                 (Share){places, count, group.count, answer.outputs + r->first_output});
}

int feed_prepare(Arena *arena, Feed *feed)
{
    const Items *items = feed->items;
    const char *kind = item_kind_name(items->kind);
    task_require_items(feed->task, items->kind);
    require(items->count > 0, "%s is empty", kind);
    if (items->kind != ITEM_ROW && items->count > MAX_TEXTS_OR_IMAGES)
        raise_error(ERR_TOO_LARGE, "%s has %d items, and the limit is %d", kind, items->count,
                    MAX_TEXTS_OR_IMAGES);
    int64_t rows = port_dim(task_inputs(arena, feed->task).items[0], 0);
    require(rows != 0 && rows <= MAX_TEXTS_OR_IMAGES, "the model's batch is fixed at %lld",
            (long long)rows);
    feed->fits = ARENA_NEW(arena, ItemFit, items->count);
    feed->results = ARENA_NEW(arena, ItemResult, items->count);
    feeder_of(items->kind)->prepare(arena, feed);
    return (int)MAX(rows, 0);
}

static void prepare(Running *r)
{
    r->fixed_rows = feed_prepare(r->run->arena, &r->feed);
    r->feeder = feeder_of(r->feed.items->kind);
}

static void run_all(void *context)
{
    Running *r = context;
    prepare(r);
    const ItemFit *fits = r->feed.fits;
    const int *places = places_by_form(r->run->arena, &r->feed);
    for (int first = 0, total = r->feed.items->count, count; first < total; first += count) {
        ItemFit fit = fits[places[first]];
        int most = r->runs_alone ? 1 : r->fixed_rows ? r->fixed_rows : fit.most_together;
        count = 1;
        while (count < most && first + count < total &&
               fits[places[first + count]].form == fit.form)
            count++;
        run_items(r, places + first, count);
    }
}

static void fill_all(void *context)
{
    Running *r = context;
    prepare(r);
    int count = r->feed.items->count;
    require(!r->fixed_rows || count == r->fixed_rows,
            "here all items go into one run, so there must be %d, the model's batch, not %d",
            r->fixed_rows, count);
    int *places = ARENA_NEW(r->run->arena, int, count);
    for (int i = 0; i < count; i++)
        places[i] = i;
    ItemGroup group = fill_group(r, r->run->arena, places, count);
    r->query->inputs = group.inputs.items;
    r->query->input_count = group.inputs.count;
}

/* Tokenizing and decoding stop at the deadline too. */
static void watching(void (*body)(void *context), Running *r)
{
    stop_watch_during(r->run->deadline_ns, r->run->cancelled, body, r);
}

ItemsAnswer task_run(const Task *task, const Items *items, const ItemOptions *options,
                     Names outputs, const Run *run)
{
    task_require_items(task, items->kind);
    if (!outputs.items)
        task_require_head(task);
    Running r = {
        {task, items, options}, .head = task_has_results(task) ? head_of(task) : NULL, run};
    VEC(const char *) fetched = {0};
    for (int i = 0; r.head && i < task->values.count; i++)
        vec_push(run->arena, &fetched, task->values.items[i]);
    r.first_output = fetched.count;
    for (int i = 0; outputs.items && i < outputs.count; i++)
        vec_push(run->arena, &fetched, outputs.items[i]);
    const Module *module = model_module(task->model);
    for (int i = 0; !r.head && !outputs.items && i < module->outputs.count; i++)
        vec_push(run->arena, &fetched, module->outputs.items[i].name);
    r.fetched = fetched.count ? (Names){fetched.items, fetched.count} : NO_OUTPUTS;
    watching(run_all, &r);
    return (ItemsAnswer){
        r.head ? r.feed.results : NULL,
        join_shares(run->arena, r.shares, fetched.count - r.first_output, items->count)};
}

void task_fill_query(const Task *task, const Items *items, const ItemOptions *options,
                     const Run *run, Query *query)
{
    watching(fill_all, &(Running){{task, items, options}, .run = run, .query = query});
}
