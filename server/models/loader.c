#include "server/models/loader.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "ir/support/suggest.h"
#include "ir/support/text_file.h"
#include "server/core/log.h"
#include "server/core/thread.h"
#include "server/models/locations.h"
#include "server/models/registry.h"

/* What the loader remembers of a model. */
typedef struct {
    uint64_t tried; /* the fingerprint of its last load, good or bad */
    bool held_back; /* by the unload route */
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
    const ModelSource *source;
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
    const char *name = load->source->renamed ? NULL : load->source->name;
    String json = load->config_json;
    String text = json.bytes ? json : source_config_text(load->arena, load->source);
    load->config = (json.bytes ? model_config_from_json
                               : model_config_from_pbtxt)(text.bytes, text.length, name);
}

static ModelConfig *read_config(Load *load, Arena *arena)
{
    Error err;
    Arena *outer = json_use_arena(arena);
    bool ok = attempt(parse_config, load, &err);
    json_use_arena(outer);
    if (ok)
        return load->config;
    if (load->config_json.bytes)
        fail_within(&err, "config");
    else
        fail_within(&err, "%s/config.pbtxt", load->source->path);
    raise_again(&err);
}

static void read_labels(const Load *load, Arena *arena, ModelConfig *config)
{
    for (int i = 0; i < config->outputs.count; i++) {
        TensorConfig *output = &config->outputs.items[i];
        if (output->label_filename)
            output->labels = file_read_lines(
                arena, arena_printf(arena, "%s/%s", load->source->path, output->label_filename));
    }
}

static ServedModel *load_version(Load *load, int64_t number, uint64_t fingerprint)
{
    int64_t started_ns = clock_ns();
    ServedModel *served = mem_zeroed(1, sizeof *served);
    if (!served)
        raise_error(ERR_NO_MEMORY, "out of memory");
    served->references = 1;
    served_hold(load->arena, served);
    Arena *arena = &served->arena;
    served->number = number;
    served->version = arena_printf(arena, "%" PRId64, number);
    served->fingerprint = fingerprint;
    ModelConfig *config = read_config(load, arena);
    read_labels(load, arena, config);
    if (!load->source->is_folder)
        config->filename = arena_printf(arena, "%s", basename(load->source->path));
    served->config = config;
    served->model = model_load_held(arena, source_model_path(arena, load->source, config, number));
    served_bind_config(served);
    Error err;
    if (!model_try_warm(served->model, &err))
        raise_again(&err);
    if (source_fingerprint(load->arena, load->source, number) != fingerprint)
        raise_error(ERR_CONFLICT, "its files changed while they were being read");
    registry_adopt(load->entry, served);
    served->load_seconds = (double)(clock_ns() - started_ns) / 1e9;
    return served;
}

static void load_versions(void *context)
{
    Load *load = context;
    Arena *arena = load->arena;
    const char *name = load->source->name;
    const ModelConfig *config = read_config(load, arena);
    Int64s numbers = source_versions(arena, load->source, config);
    ServedModels current = registry_list(arena, name), wanted = {0}, fresh = {0};
    for (int i = 0; i < numbers.count; i++) {
        uint64_t fingerprint = source_fingerprint(arena, load->source, numbers.items[i]);
        ServedModel *served = NULL;
        for (int j = 0; load->reuse && j < current.count; j++)
            if (current.items[j]->number == numbers.items[i] &&
                current.items[j]->fingerprint == fingerprint)
                served = current.items[j];
        if (!served) {
            served = load_version(load, numbers.items[i], fingerprint);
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

static bool load_model(Arena *arena, const ModelSource *source, String config_json, bool reuse,
                       Error *err)
{
    Load load = {arena_child(arena), source, config_json, reuse, registry_entry(source->name)};
    *memo_of(source->name) = (Memo){source_fingerprint(arena, source, ALL_VERSIONS)};
    bool ok = attempt(load_versions, &load, err);
    arena_free(load.arena);
    mem_trim();
    if (!ok) {
        registry_report_failure(load.entry, err->message);
        log_line(LOG_ERROR, "cannot load model '%s'%s: %s", source->name,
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

static const ModelSource *source_named(ModelSources sources, const char *name)
{
    for (int i = 0; i < sources.count; i++)
        if (strcmp(sources.items[i].name, name) == 0)
            return &sources.items[i];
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
    ModelSources sources = sources_scan(refresh->arena);
    for (int i = 0; i < sources.count && !loader.stopping; i++) {
        const ModelSource *source = &sources.items[i];
        const Memo *memo = memo_of(source->name);
        Error err;
        if (memo->held_back ||
            (refresh->reason == SCAN_POLL &&
             memo->tried == source_fingerprint(refresh->arena, source, ALL_VERSIONS)))
            continue;
        if (!load_model(refresh->arena, source, (String){0}, true, &err) &&
            refresh->reason == SCAN_FIRST && !settings.keep_going) {
            loader.failed = true;
            return;
        }
    }
    ModelStatuses known = registry_statuses(refresh->arena);
    for (int i = 0; i < known.count; i++) {
        if (!source_named(sources, known.items[i].name)) {
            *memo_of(known.items[i].name) = (Memo){0};
            unload_model(known.items[i].name, MODEL_GONE);
        }
    }
}

static bool attempt_job(void (*body)(void *context), Refresh *refresh, Error *err)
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
    if (!attempt_job(scan, &refresh, &err)) {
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
    int64_t due_ns = clock_ns() + (int64_t)(settings.poll * 1e9);
    struct timespec due = {due_ns / 1000000000, due_ns % 1000000000};
    pthread_mutex_lock(&loader.lock);
    for (int timed_out = 0; !loader.rescan && !loader.stopping && !timed_out;)
        timed_out = settings.poll > 0
                        ? pthread_cond_clockwait(&loader.asked, &loader.lock, CLOCK_MONOTONIC, &due)
                        : pthread_cond_wait(&loader.asked, &loader.lock);
    bool asked = loader.rescan;
    loader.rescan = false;
    pthread_mutex_unlock(&loader.lock);
    return asked;
}

static void *watch_files(void *unused)
{
    pthread_setname_np(pthread_self(), "inferd-loader");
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
    require(settings.operands.count + settings.sources.count > 0,
            "nothing to serve: give a .onnx file or a folder of models");
    sources_set(arena, settings.operands, settings.sources);
    ModelSources sources = sources_scan(arena);
    require(sources.count > 0 || settings.poll > 0 || settings.model_control || settings.keep_going,
            "found no models: a folder needs .onnx files, or NAME/VERSION/model.onnx");
    for (int i = 0; i < sources.count; i++)
        registry_entry(sources.items[i].name);
}

void loader_start(void (*give_up)(void))
{
    loader.give_up = give_up;
    int status = thread_start(&loader.thread, watch_files, NULL);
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
    return !loader.failed;
}

static void run_job(void (*body)(void *context), Refresh refresh)
{
    Error err;
    if (!attempt_job(body, &refresh, &err))
        raise_again(&err);
}

static _Noreturn void fail_unknown(ModelSources sources, const char *name)
{
    Suggestions suggestions = {name};
    for (int i = 0; i < sources.count; i++)
        suggestions_offer(&suggestions, sources.items[i].name);
    raise_error(ERR_NOT_FOUND, "the repository has no model '%s'%s", name,
                suggestions_phrase(&suggestions));
}

static void load_by_name(void *context)
{
    const Refresh *refresh = context;
    ModelSources sources = sources_scan(refresh->arena);
    const ModelSource *source = source_named(sources, refresh->name);
    if (!source)
        fail_unknown(sources, refresh->name);
    Error err;
    if (!load_model(refresh->arena, source, refresh->config_json, false, &err)) {
        fail_within(&err, "cannot load model '%s'", refresh->name);
        raise_again(&err);
    }
}

void loader_load(Arena *arena, const char *name, String config_json)
{
    run_job(load_by_name, (Refresh){arena, .name = name, .config_json = config_json});
}

static void unload_by_name(void *context)
{
    const Refresh *refresh = context;
    if (!dict_get(&loader.memos, refresh->name)) {
        ModelSources sources = sources_scan(refresh->arena);
        if (!source_named(sources, refresh->name))
            fail_unknown(sources, refresh->name);
    }
    memo_of(refresh->name)->held_back = true;
    unload_model(refresh->name, MODEL_UNLOADED);
}

void loader_unload(Arena *arena, const char *name)
{
    run_job(unload_by_name, (Refresh){arena, .name = name});
}
