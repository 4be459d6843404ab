#include "server/models/adapters.h"

#include <string.h>

#include "config/side/load.h"
#include "ir/onnx/files.h"
#include "ir/support/ambient.h"
#include "ir/support/shared_arena.h"
#include "ir/support/suggest.h"
#include "server/core/log.h"
#include "server/models/locations.h"

#define ENDING ".safetensors"

typedef struct {
    Arena *arena, *scratch;
    Adapters *adapters;
    const Adapters *before;
    const Task *task;
    const char *path;
    Adapter *adapter;
    Dict decoders; /* from the key of a set to an adapter that generates with it */
} Loading;

static void read_overlay(void *context)
{
    const Loading *l = context;
    WeightSet set = adapter_file_read(l->adapters->base, file_read_all(ambient_arena(), l->path));
    l->adapter->overlay = overlay_new(l->adapter->memory, &set);
    overlay_freeze(l->adapter->overlay, l->arena->budget);
}

static void note_decoder(Loading *l, Adapter *adapter)
{
    if (adapter->decoder)
        dict_put_bytes(l->scratch, &l->decoders, adapter->overlay->set.key.items,
                       weight_set_key_bytes(&adapter->overlay->set), adapter);
}

static void adapt_decoder(void *context)
{
    Loading *l = context;
    Adapter *adapter = l->adapter;
    const WeightSet *set = &adapter->overlay->set;
    const Adapter *like = dict_get_bytes(&l->decoders, set->key.items, weight_set_key_bytes(set));
    adapter->cached_form = like ? shared_arena_hold(adapter->memory, like->cached_form)
                                : shared_arena_new(adapter->memory);
    Decoder decoder =
        like ? *like->decoder
             : decoder_adapted(adapter->cached_form, task_generation(l->task)->decoder, set);
    decoder.overlay = adapter->overlay;
    adapter->decoder = arena_copy(adapter->memory, &decoder, 1, sizeof decoder);
    note_decoder(l, adapter);
}

/* NULL if it goes well. */
static const char *problem_of(void (*step)(void *context), Loading *l)
{
    Arena *scratch = arena_child(l->scratch), *outer = ambient_arena_set(scratch);
    Error err;
    bool is_done = attempt(step, l, &err);
    ambient_arena_set(outer);
    arena_free(scratch);
    if (is_done)
        return NULL;
    if (err.kind == ERR_NO_MEMORY)
        raise_again(&err);
    log_line(LOG_WARNING, "model '%s' serves on, but: %s: %s", l->adapters->base->name, l->path,
             err.message);
    return arena_printf(l->adapter->memory, "%s", err.message);
}

static Adapter *adapter_at(Loading *l, const char *name)
{
    uint64_t fingerprint = path_fingerprint(l->scratch, l->path);
    Adapter *adapter = l->before ? dict_get(&l->before->by_name, name) : NULL;
    if (adapter && adapter->fingerprint == fingerprint) {
        shared_arena_hold(l->arena, adapter->memory);
        return adapter;
    }
    Arena *memory = shared_arena_new(l->arena);
    adapter = l->adapter = ARENA_NEW(memory, Adapter, 1);
    *adapter = (Adapter){arena_printf(memory, "%s", name), .fingerprint = fingerprint, memory};
    adapter->problem = problem_of(read_overlay, l);
    if (!adapter->problem && task_generation(l->task))
        adapter->generation_problem = problem_of(adapt_decoder, l);
    return adapter;
}

static void load_file(Loading *l, const char *folder, const char *file)
{
    size_t stem = strlen(file) - MIN(strlen(file), strlen(ENDING));
    if (strcasecmp(file + stem, ENDING) != 0 || dict_get_bytes(&l->adapters->by_name, file, stem))
        return;
    l->path = arena_printf(l->scratch, "%s/%s", folder, file);
    Adapter *adapter = adapter_at(l, arena_string(l->scratch, file, stem));
    vec_push(l->arena, &l->adapters->all, adapter);
    dict_put(l->arena, &l->adapters->by_name, adapter->name, adapter);
}

void adapters_load(Arena *arena, Adapters *adapters, const Adapters *before, const Task *task,
                   Names folders)
{
    Loading l = {arena, arena_child(arena), adapters, before, task};
    for (int i = 0; before && i < before->all.count; i++)
        note_decoder(&l, before->all.items[i]);
    for (int i = 0; i < folders.count; i++) {
        const char *folder = arena_printf(l.scratch, "%s/" ADAPTERS_FOLDER, folders.items[i]);
        Names files = list_folder(l.scratch, folder, false);
        for (int k = 0; k < files.count; k++)
            load_file(&l, folder, files.items[k]);
    }
    arena_free(l.scratch);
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
    raise_error(ERR_NOT_FOUND, "model '%s' has no adapter '%.200s'%s", adapters->base->name, name,
                adapters->all.count ? suggestions_phrase(&nearest)
                                    : "; it is read from " ADAPTERS_FOLDER "/NAME" ENDING
                                      " beside the model, when that is loaded");
}
