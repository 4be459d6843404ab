#include "server/service/texts.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "config/settings/settings.h"
#include "ir/support/ambient.h"
#include "server/models/registry.h"
#include "task/ports.h"
#include "task/scores.h"

static bool gives_one_score(const Task *task)
{
    const Port *port = model_output(task->model, task->values.items[0]);
    return task->labels.count == 1 ||
           (port && (port->type.shape.rank == 1 || port_dim(port, 1) == 1));
}

TextUse text_use_of(const Task *task)
{
    if (task_generation(task))
        return USE_GENERATION;
    if (!task_accepts(task, ITEM_TEXT) || !task_has_results(task))
        return USE_ANY;
    if (task->kind == TASK_CLASSIFICATION)
        return gives_one_score(task) ? USE_RANKING : USE_CLASSIFICATION;
    return task->kind == TASK_EMBEDDING ? USE_EMBEDDING : USE_ANY;
}

static bool is_for(const Task *task, TextUse use)
{
    return use == USE_ANY ? task_accepts(task, ITEM_TEXT) || task_generation(task)
                          : text_use_of(task) == use;
}

bool some_model_is_for(TextUse use)
{
    Arena *scratch = arena_child(ambient_arena());
    ServedModels all = registry_list(scratch, NULL);
    bool found = false;
    for (int i = 0; i < all.count; i++)
        found |= is_for(all.items[i]->task, use);
    arena_free(scratch);
    return found;
}

bool texts_are_served(void)
{
    return some_model_is_for(USE_ANY);
}

/* NULL if there is none. While a model is loading, nobody can tell which is meant. */
static const char *only_model_for(Arena *arena, TextUse use)
{
    ModelStatuses statuses = registry_statuses(arena);
    for (int i = 0; i < statuses.count; i++)
        if (statuses.items[i].state == MODEL_LOADING)
            raise_coded(ERR_UNAVAILABLE, "not_ready", "model '%s' is still loading",
                        statuses.items[i].name);
    ServedModels all = registry_list(arena, NULL);
    const char *only = NULL;
    for (int i = 0; i < all.count; i++) {
        const ServedModel *served = all.items[i];
        if (served->name == only || !is_for(served->task, use))
            continue;
        require(!only, "'model' is missing, and there are several, such as '%s' and '%s'", only,
                served->name);
        only = served->name;
    }
    return only;
}

/* Both names may have colons of their own, so it is the one after the longest name of a model. */
static const char *colon_before_adapter(Arena *arena, const char *name)
{
    const char *last = strrchr(name, ':');
    if (!last || registry_list(arena, name).count > 0)
        return NULL;
    for (size_t at = MIN((size_t)(last - name), NAME_MAX); at > 0; at--)
        if (name[at] == ':' && registry_list(arena, arena_string(arena, name, at)).count > 0)
            return name + at;
    return last;
}

ServedModel *text_model_find(Arena *arena, const char *name, TextUse use, const Adapter **adapter)
{
    if (!name || !*name) {
        Arena *scratch = arena_child(arena);
        name = only_model_for(scratch, use);
        arena_free(scratch);
    } else if (strchr(name, '/')) {
        name = strrchr(name, '/') + 1;
    }
    const char *colon = name ? colon_before_adapter(arena, name) : NULL;
    ServedModel *served = registry_find(
        arena, colon ? arena_string(arena, name, (size_t)(colon - name)) : name, NULL);
    *adapter = colon ? adapters_find(&served->adapters, colon + 1) : NULL;
    return served;
}

const char *text_model_name(Arena *arena, const ServedModel *served, const Adapter *adapter)
{
    return adapter ? arena_printf(arena, "%s:%s", served->name, adapter->name) : served->name;
}

Inference *text_inference_new(Job *job, const char *name, const char *adapter, TextUse use)
{
    const Adapter *named;
    Inference *inference = inference_new(job, text_model_find(&job->arena, name, use, &named));
    inference_adapt(inference, adapter || !named ? adapter : named->name);
    return inference;
}

InferCall *texts_open(Job *job, const char *name, const char *adapter, TextUse use)
{
    InferCall *call = ARENA_NEW(&job->arena, InferCall, 1);
    call->inference = text_inference_new(job, name, adapter, use);
    if (use == USE_ANY)
        return call;
    const Task *task = call->inference->served->task;
    task_require_items(task, ITEM_TEXT);
    task_require_kind(task, use == USE_EMBEDDING ? TASK_EMBEDDING : TASK_CLASSIFICATION);
    return call;
}

void texts_add(InferCall *call, const String *query, Items texts, ItemOptions options)
{
    if (query) {
        /* Each pair reads the query again, so a small body could ask for endless work. */
        if (texts.count > 0 && query->length > (size_t)settings.max_body / (size_t)texts.count)
            raise_error(ERR_TOO_LARGE,
                        "a query of %zu bytes before each of %d texts is more than --max-body",
                        query->length, texts.count);
        TextItem *pairs = ARENA_NEW(&call->inference->job->arena, TextItem, texts.count);
        for (int i = 0; i < texts.count; i++)
            pairs[i] = (TextItem){*query, texts.texts[i].first};
        texts.texts = pairs;
    }
    infer_add_items(call, texts, options);
}

int64_t texts_token_count(const InferCall *call)
{
    int64_t total = 0;
    for (int i = 0; i < call->items->count; i++)
        total += call->results[i].token_count;
    return total;
}

Ranking texts_ranking(const InferCall *call)
{
    Arena *arena = &call->inference->job->arena;
    int count = call->items->count;
    float *scores = ARENA_NEW(arena, float, count);
    for (int i = 0; i < count; i++) {
        if (call->results[i].number_count != 1)
            raise_coded(ERR_INVALID, "wrong_task",
                        "a reranker gives one score for a pair, and this model gives %" PRId64,
                        call->results[i].number_count);
        scores[i] = call->results[i].numbers[0];
    }
    return (Ranking){scores, scores_best(arena, scores, count, count), count};
}

const float *texts_similarities(const InferCall *call)
{
    const ItemResult *first = call->results;
    float *products = ARENA_NEW(&call->inference->job->arena, float, call->items->count);
    for (int i = 1; i < call->items->count; i++) {
        require(first[i].number_count == first->number_count, "the embeddings differ in size");
        double sum = 0;
        for (int64_t k = 0; k < first->number_count; k++)
            sum += (double)first->numbers[k] * first[i].numbers[k];
        products[i - 1] = (float)sum;
    }
    return products;
}
