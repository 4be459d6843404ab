#include "server/models/adapters.h"

#include <string.h>

#include "config/side/load.h"
#include "ir/onnx/files.h"
#include "ir/support/ambient.h"
#include "ir/support/suggest.h"
#include "server/core/log.h"
#include "server/models/locations.h"

#define ENDING ".safetensors"

typedef struct {
    Arena *arena;
    Adapters *adapters;
    const Task *task;
    const char *path;
    Adapter *adapter;
    Dict first_of_set; /* from the key of a set to an adapter that has it */
} Loading;

static void read_overlay(void *context)
{
    const Loading *l = context;
    WeightSet set = adapter_file_read(&l->adapters->base, file_read_all(ambient_arena(), l->path));
    l->adapter->overlay = overlay_new(l->arena, &set);
    overlay_freeze(l->adapter->overlay, l->arena->budget);
}

static void adapt_decoder(void *context)
{
    Loading *l = context;
    Adapter *adapter = l->adapter;
    Ints key = adapter->overlay->set.key;
    size_t bytes = (size_t)key.count * sizeof *key.items;
    const Adapter *first = dict_get_bytes(&l->first_of_set, key.items, bytes);
    if (!first)
        dict_put_bytes(l->arena, &l->first_of_set, key.items, bytes, adapter);
    adapter->decoder = decoder_adapted(l->arena, task_generation(l->task)->decoder,
                                       adapter->overlay, first ? first->decoder : NULL);
}

/* NULL if it goes well. */
static const char *problem_of(void (*step)(void *context), Loading *l)
{
    Arena *scratch = arena_child(l->arena), *outer = ambient_arena_set(scratch);
    Error err;
    bool is_done = attempt(step, l, &err);
    ambient_arena_set(outer);
    arena_free(scratch);
    if (is_done)
        return NULL;
    if (err.kind == ERR_NO_MEMORY)
        raise_again(&err);
    log_line(LOG_WARNING, "model '%s' serves on, but: %s: %s", l->adapters->base.name, l->path,
             err.message);
    return arena_printf(l->arena, "%s", err.message);
}

static void load_file(Loading *l, const char *folder, const char *file)
{
    size_t stem = strlen(file) - MIN(strlen(file), strlen(ENDING));
    if (strcasecmp(file + stem, ENDING) != 0 || dict_get_bytes(&l->adapters->by_name, file, stem))
        return;
    Adapter *adapter = l->adapter = ARENA_NEW(l->arena, Adapter, 1);
    adapter->name = arena_string(l->arena, file, stem);
    l->path = arena_printf(l->arena, "%s/%s", folder, file);
    adapter->problem = problem_of(read_overlay, l);
    if (!adapter->problem && task_generation(l->task))
        adapter->generation_problem = problem_of(adapt_decoder, l);
    vec_push(l->arena, &l->adapters->all, adapter);
    dict_put(l->arena, &l->adapters->by_name, adapter->name, adapter);
}

void adapters_load(Arena *arena, Adapters *adapters, const char *model_name, const Task *task,
                   Names folders)
{
    adapters->base.model = task->model;
    adapters->base.name = arena_printf(arena, "%s", model_name);
    Loading loading = {arena, adapters, task};
    Arena *scratch = arena_child(arena);
    for (int i = 0; i < folders.count; i++) {
        const char *folder = arena_printf(scratch, "%s/" ADAPTERS_FOLDER, folders.items[i]);
        Names files = list_folder(scratch, folder, false);
        for (int k = 0; k < files.count; k++)
            load_file(&loading, folder, files.items[k]);
    }
    arena_free(scratch);
}

const Adapter *adapters_find(const Adapters *adapters, const char *name)
{
    const Adapter *adapter = dict_get(&adapters->by_name, name);
    if (adapter && adapter->problem)
        raise_coded(ERR_INVALID, "bad_adapter", "adapter '%.200s' cannot be used: %s", name,
                    adapter->problem);
    if (adapter)
        return adapter;
    Suggestions nearest = {name};
    for (int i = 0; i < adapters->all.count; i++)
        suggestions_offer(&nearest, adapters->all.items[i]->name);
    raise_error(ERR_NOT_FOUND, "model '%s' has no adapter '%.200s'%s", adapters->base.name, name,
                adapters->all.count ? suggestions_phrase(&nearest)
                                    : "; it is read from " ADAPTERS_FOLDER "/NAME" ENDING
                                      " beside the model, when that is loaded");
}
