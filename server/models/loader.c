#include "server/models/loader.h"

#include <pthread.h>
#include <string.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "ir/support/suggest.h"
#include "server/core/log.h"
#include "server/core/thread.h"
#include "server/models/changes.h"
#include "server/models/registry.h"

static struct {
    pthread_mutex_t working; /* held while models are being changed */
    uint64_t scan_fault;     /* a hash of the last one, which is logged once */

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
    enum { SCAN_FIRST, SCAN_POLL, SCAN_ASKED } reason;
    const char *name;
    String config_json;
    bool with_members;
} Refresh;

static void scan(void *context)
{
    const Refresh *refresh = context;
    Repository repository = repository_scan(refresh->arena, &loader.stopping);
    for (int i = 0; i < repository.locations.count && !loader.stopping; i++) {
        const Location *location = &repository.locations.items[i];
        /* At first only an ensemble's members are unchanged, as they have been tried with it. */
        if (!model_is_wanted(location->name) ||
            (refresh->reason != SCAN_ASKED && !model_files_changed(refresh->arena, location)))
            continue;
        Error err;
        if (!model_try_refresh(&repository, location, &err) && refresh->reason == SCAN_FIRST &&
            !settings.keep_going) {
            loader.failed = !loader.stopping;
            return;
        }
    }
    ModelStatuses known = registry_statuses(refresh->arena);
    for (int i = 0; i < known.count; i++)
        if (!dict_get(&repository.by_name, known.items[i].name))
            model_drop(known.items[i].name);
    ensembles_follow(&repository);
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

static _Noreturn void raise_no_model(const Repository *repository, const char *name)
{
    Suggestions suggestions = {name};
    for (int i = 0; i < repository->locations.count; i++)
        suggestions_offer(&suggestions, repository->locations.items[i].name);
    raise_error(ERR_NOT_FOUND, "the repository has no model '%s'%s", name,
                suggestions_phrase(&suggestions));
}

static const Location *location_named(const Repository *repository, const char *name)
{
    const Location *location = dict_get(&repository->by_name, name);
    if (!location)
        raise_no_model(repository, name);
    return location;
}

void loader_find_models(Arena *arena)
{
    require(settings.operands.count + settings.model_repository.count > 0,
            "nothing to serve: give a .onnx file or a folder of models");
    locations_set(arena, settings.operands, settings.model_repository);
    Repository repository = repository_scan(arena, &loader.stopping);
    Locations locations = repository.locations;
    require(locations.count > 0 || settings.poll > 0 || settings.model_control ||
                settings.keep_going,
            "found no models: a folder needs .onnx files, onnx/model.onnx, or "
            "NAME/VERSION/model.onnx%s",
            locations_hint(arena));
    for (int i = 0; i < settings.load_model.count; i++) {
        const char *name = settings.load_model.items[i];
        if (strcmp(name, "*") == 0 || dict_get(&repository.by_name, name))
            continue;
        if (!settings.keep_going)
            raise_no_model(&repository, name);
        log_line(LOG_WARNING, "--load-model: the repository has no model '%s'", name);
    }
    for (int i = 0; i < locations.count; i++)
        if (model_is_wanted(locations.items[i].name))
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

static void load_by_name(void *context)
{
    const Refresh *refresh = context;
    Repository repository = repository_scan(refresh->arena, &loader.stopping);
    const Location *location = location_named(&repository, refresh->name);
    Error err;
    bool ok = model_try_load_by_name(&repository, location, refresh->config_json, &err);
    ensembles_follow(&repository);
    if (!ok) {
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
    /* Unloading makes no ensemble fit, so a known model needs no look at the files. */
    Repository repository = {refresh->arena, .cancelled = &loader.stopping};
    if (!model_is_known(refresh->name)) {
        repository = repository_scan(refresh->arena, &loader.stopping);
        location_named(&repository, refresh->name);
    }
    model_unload_by_name(refresh->arena, refresh->name, refresh->with_members);
    ensembles_follow(&repository);
}

void loader_unload(Arena *arena, const char *name, bool with_members)
{
    run_refresh(unload_by_name, (Refresh){arena, .name = name, .with_members = with_members});
}
