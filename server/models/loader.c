#include "server/models/loader.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#include "config/settings/settings.h"
#include "ir/support/ambient.h"
#include "ir/support/clock.h"
#include "ir/support/ledger.h"
#include "ir/support/shared_arena.h"
#include "ir/support/suggest.h"
#include "ir/support/text_file.h"
#include "server/core/log.h"
#include "server/core/thread.h"
#include "server/models/locations.h"
#include "server/models/registry.h"

/* What the loader remembers of a model. */
typedef struct {
    Fingerprint tried; /* at its last load, good or bad */
    bool held_back;    /* by the unload route */
} Memo;

static struct {
    pthread_mutex_t working; /* held while models are being changed */
    Arena memo_arena;
    Dict memos;
    uint64_t scan_fault; /* a hash of the last one, which is logged once */

    pthread_mutex_t lock;
    pthread_cond_t asked;
    bool rescan;
    atomic_bool stopping, ready;

    pthread_t thread;
    bool started, failed;
    void (*give_up)(void);
} loader = {.working = PTHREAD_MUTEX_INITIALIZER,
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .asked = PTHREAD_COND_INITIALIZER};

typedef struct {
    Arena *arena;
    const Location *location;
    String config_json;
    bool reuse; /* versions whose files are unchanged stay as they are */
    ModelEntry *entry;
    ModelConfig *config; /* the last that was read */
} Load;

static Memo *memo_of(const char *name)
{
    Memo *memo = dict_get(&loader.memos, name);
    if (!memo)
        dict_put(&loader.memo_arena, &loader.memos, arena_printf(&loader.memo_arena, "%s", name),
                 memo = ARENA_NEW(&loader.memo_arena, Memo, 1));
    return memo;
}

static void parse_config(void *context)
{
    Load *load = context;
    const char *name = load->location->renamed ? NULL : load->location->name;
    String json = load->config_json;
    String text = json.bytes ? json : location_config_text(load->arena, load->location);
    load->config = (json.bytes ? model_config_from_json
                               : model_config_from_pbtxt)(text.bytes, text.length, name);
}

static ModelConfig *read_config(Load *load, Arena *arena)
{
    Error err;
    Arena *outer = ambient_arena_set(arena);
    bool ok = attempt(parse_config, load, &err);
    ambient_arena_set(outer);
    if (ok)
        return load->config;
    if (load->config_json.bytes)
        fail_within(&err, "config");
    else
        fail_within(&err, "%s/config.pbtxt", load->location->path);
    raise_again(&err);
}

static void read_labels(const Load *load, Arena *arena, ModelConfig *config)
{
    for (int i = 0; i < config->outputs.count; i++) {
        TensorConfig *output = &config->outputs.items[i];
        if (output->label_filename)
            output->labels = file_read_lines(
                arena, arena_printf(arena, "%s/%s", load->location->path, output->label_filename));
    }
}

static void load_core(Load *load, ServedModel *served, Names folders)
{
    Arena *core = served->core = shared_arena_new(&served->arena);
    ModelConfig *config = read_config(load, core);
    read_labels(load, core, config);
    if (!load->location->is_folder)
        config->filename = arena_printf(core, "%s", basename(load->location->path));
    served->config = config;
    const char *path = location_model_path(core, load->location, config, served->number);
    served->model = model_load_held(core, path);
    served_bind_config(served);
    served->task = model_load_task(core, served->model, folders, config);
    AdapterBase base = {served->model, arena_printf(core, "%s", load->location->name)};
    served->adapters.base = arena_copy(core, &base, 1, sizeof base);
}

static void share_core(ServedModel *served, const ServedModel *before)
{
    served->core = shared_arena_hold(&served->arena, before->core);
    served->config = before->config;
    served->model = before->model;
    served_bind_config(served);
    served->task = before->task;
    served->adapters.base = before->adapters.base;
}

/* `before`, if there is one, differs only in its adapters. */
static ServedModel *load_version(Load *load, int64_t number, Fingerprint fingerprint,
                                 const ServedModel *before)
{
    int64_t started_ns = clock_ns();
    ServedModel *served = mem_zeroed(1, sizeof *served);
    if (!served)
        raise_error(ERR_NO_MEMORY, "out of memory");
    served->references = 1;
    pthread_mutex_init(&served->policy_lock, NULL);
    served_hold(load->arena, served);
    Arena *arena = &served->arena;
    arena->budget = &all_models;
    served->number = number;
    served->version = arena_printf(arena, "%" PRId64, number);
    served->fingerprint = fingerprint;
    Names folders = location_side_folders(arena, load->location, number);
    if (before)
        share_core(served, before);
    else
        load_core(load, served, folders);
    adapters_load(arena, &served->adapters, before ? &before->adapters : NULL, served->task,
                  folders);
    Error err;
    if (!before && !model_try_warm(served->model, &err))
        raise_again(&err);
    served->generator = model_start_generator(arena, served->task);
    if (!before && served->generator)
        decoder_warm(task_generation(served->task)->decoder);
    if (location_fingerprint(load->arena, load->location, number).model != fingerprint.model)
        raise_error(ERR_CONFLICT, "its files changed while they were being read");
    registry_adopt(load->entry, served);
    served->load_seconds = (double)(clock_ns() - started_ns) / 1e9;
    return served;
}

static void load_versions(void *context)
{
    Load *load = context;
    Arena *arena = load->arena;
    const char *name = load->location->name;
    const ModelConfig *config = read_config(load, arena);
    Int64s numbers = location_versions(arena, load->location, config);
    ServedModels current = registry_list(arena, name), wanted = {0}, fresh = {0};
    for (int i = 0; i < numbers.count; i++) {
        Fingerprint fingerprint = location_fingerprint(arena, load->location, numbers.items[i]);
        ServedModel *served = NULL;
        for (int j = 0; load->reuse && j < current.count; j++)
            if (current.items[j]->number == numbers.items[i] &&
                current.items[j]->fingerprint.model == fingerprint.model)
                served = current.items[j];
        if (!served || !fingerprint_equal(served->fingerprint, fingerprint)) {
            served = load_version(load, numbers.items[i], fingerprint, served);
            vec_push(arena, &fresh, served);
        }
        vec_push(arena, &wanted, served);
    }
    registry_publish(load->entry, wanted, MODEL_READY);
    if (fresh.count > 0 && config->ignored)
        log_line(LOG_WARNING, "model '%s': ignoring what only tunes Triton: %s", name,
                 config->ignored);
    for (int i = 0; i < fresh.count; i++)
        log_line(LOG_INFO, "loaded model '%s' version %s in %.0f ms", name, fresh.items[i]->version,
                 fresh.items[i]->load_seconds * 1e3);
}

static bool load_model(Arena *arena, const Location *location, String config_json, bool reuse,
                       Error *err)
{
    Load load = {arena_child(arena), location, config_json, reuse, registry_entry(location->name)};
    *memo_of(location->name) = (Memo){location_fingerprint(arena, location, ALL_VERSIONS)};
    bool ok = attempt(load_versions, &load, err);
    arena_free(load.arena);
    mem_trim();
    if (!ok) {
        registry_report_failure(load.entry, err->message);
        log_line(LOG_ERROR, "cannot load model '%s'%s: %s", location->name,
                 registry_state(load.entry) == MODEL_READY ? ", so the old one serves on" : "",
                 err->message);
    }
    return ok;
}

static void unload_model(const char *name, ModelState state)
{
    ModelEntry *entry = registry_entry(name);
    bool was_serving = registry_state(entry) == MODEL_READY;
    registry_publish(entry, (ServedModels){0}, state);
    if (was_serving)
        log_line(LOG_INFO, "unloaded model '%s'", name);
}

static const Location *location_named(Locations locations, const char *name)
{
    for (int i = 0; i < locations.count; i++)
        if (strcmp(locations.items[i].name, name) == 0)
            return &locations.items[i];
    return NULL;
}

typedef struct {
    Arena *arena;
    enum { SCAN_FIRST, SCAN_POLL, SCAN_ASKED } reason;
    const char *name;
    String config_json;
} Refresh;

static void scan(void *context)
{
    const Refresh *refresh = context;
    Locations locations = locations_scan(refresh->arena);
    for (int i = 0; i < locations.count && !loader.stopping; i++) {
        const Location *location = &locations.items[i];
        const Memo *memo = memo_of(location->name);
        Error err;
        if (memo->held_back ||
            (refresh->reason == SCAN_POLL &&
             fingerprint_equal(memo->tried,
                               location_fingerprint(refresh->arena, location, ALL_VERSIONS))))
            continue;
        if (!load_model(refresh->arena, location, (String){0}, true, &err) &&
            refresh->reason == SCAN_FIRST && !settings.keep_going) {
            loader.failed = true;
            return;
        }
    }
    ModelStatuses known = registry_statuses(refresh->arena);
    Dict present = {0};
    for (int i = 0; i < locations.count; i++)
        dict_put(refresh->arena, &present, locations.items[i].name, &locations.items[i]);
    for (int i = 0; i < known.count; i++) {
        if (!dict_get(&present, known.items[i].name)) {
            *memo_of(known.items[i].name) = (Memo){0};
            unload_model(known.items[i].name, MODEL_GONE);
        }
    }
}

static bool attempt_refresh(void (*body)(void *context), Refresh *refresh, Error *err)
{
    pthread_mutex_lock(&loader.working);
    bool ok = attempt(body, refresh, err);
    pthread_mutex_unlock(&loader.working);
    return ok;
}

static void run_scan(Refresh refresh)
{
    Arena arena = {0};
    Error err;
    refresh.arena = &arena;
    uint64_t fault = 0;
    if (!attempt_refresh(scan, &refresh, &err)) {
        fault = hash_bytes(0, err.message, strlen(err.message));
        if (fault != loader.scan_fault || refresh.reason != SCAN_POLL)
            log_line(LOG_ERROR, "cannot look for models: %s", err.message);
        loader.failed |= refresh.reason == SCAN_FIRST;
    }
    loader.scan_fault = fault;
    arena_free(&arena);
}

/* Returns whether a scan was asked for, rather than being due. */
static bool wait_for_scan(void)
{
    int64_t due_ns = settings.poll > 0 ? clock_ns() + (int64_t)(settings.poll * 1e9) : INT64_MAX;
    pthread_mutex_lock(&loader.lock);
    while (!loader.rescan && !loader.stopping && clock_ns() < due_ns)
        condition_wait_until(&loader.asked, &loader.lock, due_ns);
    bool asked = loader.rescan;
    loader.rescan = false;
    pthread_mutex_unlock(&loader.lock);
    return asked;
}

static void *watch_files(void *unused)
{
    run_scan((Refresh){.reason = SCAN_FIRST});
    if (loader.failed) {
        loader.give_up();
        return unused;
    }
    loader.ready = !loader.stopping;
    if (loader.ready)
        log_line(LOG_INFO, "ready");
    for (bool asked = wait_for_scan(); !loader.stopping; asked = wait_for_scan())
        run_scan((Refresh){.reason = asked ? SCAN_ASKED : SCAN_POLL});
    return unused;
}

void loader_find_models(Arena *arena)
{
    require(settings.operands.count + settings.model_repository.count > 0,
            "nothing to serve: give a .onnx file or a folder of models");
    locations_set(arena, settings.operands, settings.model_repository);
    Locations locations = locations_scan(arena);
    require(locations.count > 0 || settings.poll > 0 || settings.model_control ||
                settings.keep_going,
            "found no models: a folder needs .onnx files, onnx/model.onnx, or "
            "NAME/VERSION/model.onnx%s",
            locations_hint(arena));
    for (int i = 0; i < locations.count; i++)
        registry_entry(locations.items[i].name);
}

void loader_start(void (*give_up)(void))
{
    loader.give_up = give_up;
    int status = thread_start(&loader.thread, "inferd-loader", watch_files, NULL);
    loader.started = status == 0;
    if (!loader.started) {
        log_line(LOG_ERROR, "cannot start the loader thread: %s", strerror(status));
        loader.failed = true;
        give_up();
    }
}

bool loader_ready(void)
{
    return loader.ready;
}

void loader_rescan(void)
{
    pthread_mutex_lock(&loader.lock);
    loader.rescan = true;
    pthread_cond_signal(&loader.asked);
    pthread_mutex_unlock(&loader.lock);
}

bool loader_stop(void)
{
    loader.stopping = true;
    loader_rescan();
    if (loader.started)
        pthread_join(loader.thread, NULL);
    registry_clear();
    served_free_retired();
    return !loader.failed;
}

static void run_refresh(void (*body)(void *context), Refresh refresh)
{
    Error err;
    if (!attempt_refresh(body, &refresh, &err))
        raise_again(&err);
}

static _Noreturn void fail_unknown(Locations locations, const char *name)
{
    Suggestions suggestions = {name};
    for (int i = 0; i < locations.count; i++)
        suggestions_offer(&suggestions, locations.items[i].name);
    raise_error(ERR_NOT_FOUND, "the repository has no model '%s'%s", name,
                suggestions_phrase(&suggestions));
}

static void load_by_name(void *context)
{
    const Refresh *refresh = context;
    Locations locations = locations_scan(refresh->arena);
    const Location *location = location_named(locations, refresh->name);
    if (!location)
        fail_unknown(locations, refresh->name);
    Error err;
    if (!load_model(refresh->arena, location, refresh->config_json, false, &err)) {
        fail_within(&err, "cannot load model '%s'", refresh->name);
        raise_again(&err);
    }
}

void loader_load(Arena *arena, const char *name, String config_json)
{
    run_refresh(load_by_name, (Refresh){arena, .name = name, .config_json = config_json});
}

static void unload_by_name(void *context)
{
    const Refresh *refresh = context;
    if (!dict_get(&loader.memos, refresh->name)) {
        Locations locations = locations_scan(refresh->arena);
        if (!location_named(locations, refresh->name))
            fail_unknown(locations, refresh->name);
    }
    memo_of(refresh->name)->held_back = true;
    unload_model(refresh->name, MODEL_UNLOADED);
}

void loader_unload(Arena *arena, const char *name)
{
    run_refresh(unload_by_name, (Refresh){arena, .name = name});
}
