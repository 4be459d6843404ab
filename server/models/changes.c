#include "server/models/changes.h"

#include <string.h>

#include "config/settings/settings.h"
#include "server/core/log.h"
#include "server/models/checksums.h"
#include "server/models/ensemble.h"
#include "server/models/version.h"

/* What is remembered of a model. */
typedef struct {
    enum { AS_SETTINGS_SAY, WANTED_BY_NAME, WANTED_AS_MEMBER, NOT_WANTED } wish;
    Fingerprint tried;    /* at its last load, good or bad */
    uint64_t tried_after; /* so many changes */
    bool is_ensemble;
    Arena config_arena;
    String config_json; /* that an ensemble was loaded with, to bind it again */
} Memo;

static Arena memo_arena;
static Dict memos;
static uint64_t changes; /* to what is served */

typedef enum {
    LOAD_CHANGED, /* the versions whose files have changed */
    LOAD_ASKED,   /* all, and its members even if they were unloaded */
    LOAD_REBOUND, /* all, as a member has changed; those that are loaded stay as they are */
} Reason;

typedef struct Loading {
    const Repository *repository;
    const Location *location;
    Reason reason;
    String config_json;
    const struct Loading *above; /* the ensemble that needs it */
    Load load;
    bool has_loaded;
} Loading;

static Memo *memo_of(const char *name)
{
    Memo *memo = dict_get(&memos, name);
    if (!memo)
        dict_put(&memo_arena, &memos, arena_printf(&memo_arena, "%s", name),
                 memo = ARENA_NEW(&memo_arena, Memo, 1));
    return memo;
}

Repository repository_scan(Arena *arena, const atomic_bool *cancelled)
{
    Repository repository = {arena, locations_scan(arena), .cancelled = cancelled};
    for (int i = 0; i < repository.locations.count; i++)
        dict_put(arena, &repository.by_name, repository.locations.items[i].name,
                 &repository.locations.items[i]);
    return repository;
}

bool model_is_wanted(const char *name)
{
    const Memo *memo = dict_get(&memos, name);
    if (memo && memo->wish != AS_SETTINGS_SAY)
        return memo->wish != NOT_WANTED;
    return !settings.loads_by_name || names_find(settings.load_model, name) >= 0 ||
           names_find(settings.load_model, "*") >= 0;
}

bool model_is_known(const char *name)
{
    return dict_get(&memos, name);
}

bool model_files_changed(Arena *arena, const Location *location)
{
    return !fingerprint_equal(memo_of(location->name)->tried,
                              location_fingerprint(arena, location, ALL_VERSIONS));
}

static bool try_loading(Loading loading, Error *err);

typedef struct {
    const Loading *ensemble;
    const char *name;
} Member;

static void load_member(void *context)
{
    const Loading *loading = ((const Member *)context)->ensemble;
    const char *name = ((const Member *)context)->name;
    int depth = 0;
    Reason reason = loading->reason; /* of the outermost */
    for (const Loading *outer = loading; outer; outer = outer->above, depth++) {
        require(strcmp(outer->location->name, name) != 0, "an ensemble cannot contain itself");
        reason = outer->reason;
    }
    ensemble_check_depth(depth);
    const Location *location = dict_get(&loading->repository->by_name, name);
    require(location, "the repository has no such model");
    Memo *memo = memo_of(name);
    require(memo->wish != NOT_WANTED || reason == LOAD_ASKED, "it has been unloaded");
    if (!model_is_wanted(name))
        memo->wish = WANTED_AS_MEMBER;
    ModelEntry *entry = registry_entry(name);
    ModelState state = registry_state(entry);
    bool is_settled = state == MODEL_READY || (state == MODEL_FAILED && reason != LOAD_ASKED);
    Error logged;
    if (!is_settled ||
        (reason != LOAD_REBOUND && model_files_changed(loading->load.arena, location)))
        try_loading((Loading){loading->repository, location, LOAD_CHANGED, .above = loading},
                    &logged);
    require(registry_state(entry) == MODEL_READY, "%s", registry_reason(entry));
}

static void load_members(const Loading *loading, const ModelConfig *config)
{
    Error err;
    for (int i = 0; i < config->steps.count; i++) {
        if (!attempt(load_member, &(Member){loading, config->steps.items[i].model}, &err)) {
            fail_within(&err, "%s", ensemble_step_label(loading->load.arena, config, i));
            raise_again(&err);
        }
    }
}

static ServedModel *serving_alike(const Loading *loading, int64_t number, Fingerprint fingerprint)
{
    ServedModels current = registry_list(loading->load.arena, loading->location->name);
    for (int i = 0; loading->reason == LOAD_CHANGED && i < current.count; i++)
        if (current.items[i]->number == number &&
            current.items[i]->fingerprint.model == fingerprint.model)
            return current.items[i];
    return NULL;
}

static void report_loaded(const Loading *loading, const ModelConfig *config, ServedModels fresh)
{
    const char *name = loading->location->name;
    if (fresh.count > 0 && config->ignored && loading->reason != LOAD_REBOUND)
        log_line(LOG_WARNING, "model '%s': ignoring what only tunes Triton: %s", name,
                 config->ignored);
    for (int i = 0; i < fresh.count; i++)
        log_line(LOG_INFO, "loaded model '%s' version %s in %.0f ms", name, fresh.items[i]->version,
                 fresh.items[i]->load_seconds * 1e3);
}

static void load_versions(void *context)
{
    Loading *loading = context;
    const Location *location = loading->location;
    Arena *arena = loading->load.arena;
    const ModelConfig *config = load_config(&loading->load, arena);
    memo_of(location->name)->is_ensemble = config->steps.count > 0;
    load_members(loading, config);
    Int64s numbers = location_versions(arena, location, config);
    ServedModels wanted = {0}, fresh = {0};
    for (int i = 0; i < numbers.count; i++) {
        Fingerprint fingerprint = location_fingerprint(arena, location, numbers.items[i]);
        ServedModel *served = serving_alike(loading, numbers.items[i], fingerprint);
        if (!served ||
            (!served->ensemble && !fingerprint_equal(served->fingerprint, fingerprint))) {
            if (fresh.count == 0)
                checksums_verify(arena, config, location->path);
            served = load_version(&loading->load, numbers.items[i], fingerprint, served);
            vec_push(arena, &fresh, served);
        }
        vec_push(arena, &wanted, served);
    }
    /* A file that changes after its checksum was taken must not be served either. */
    if (config->checksums.count > 0 && model_files_changed(arena, location))
        raise_error(ERR_CONFLICT, "its files changed while they were being read");
    loading->has_loaded = fresh.count > 0;
    changes += loading->has_loaded || wanted.count != registry_list(arena, location->name).count;
    registry_publish(loading->load.entry, wanted, MODEL_READY);
    report_loaded(loading, config, fresh);
}

static void remember_config(Memo *memo, String json)
{
    arena_free(&memo->config_arena);
    memo->config_json = (String){0};
    if (json.bytes && memo->is_ensemble)
        memo->config_json =
            (String){arena_string(&memo->config_arena, json.bytes, json.length), json.length};
}

static bool try_loading(Loading loading, Error *err)
{
    const Location *location = loading.location;
    ModelEntry *entry = registry_entry(location->name);
    Memo *memo = memo_of(location->name);
    Arena *arena =
        arena_child(loading.above ? loading.above->load.arena : loading.repository->arena);
    loading.load =
        (Load){arena, location, loading.config_json, entry, loading.repository->cancelled};
    memo->tried = location_fingerprint(arena, location, ALL_VERSIONS);
    bool was_ensemble = memo->is_ensemble;
    bool ok = attempt(load_versions, &loading, err);
    arena_free(arena);
    mem_trim();
    memo->tried_after = changes;
    if (!ok) {
        bool is_news =
            loading.reason != LOAD_REBOUND || strcmp(err->message, registry_reason(entry)) != 0;
        registry_report_failure(entry, err->message);
        if (is_news)
            log_line(LOG_ERROR, "cannot load model '%s'%s: %s", location->name,
                     registry_state(entry) == MODEL_READY ? ", so the old one serves on" : "",
                     err->message);
    }
    bool serves_on = !loading.has_loaded && registry_state(entry) == MODEL_READY;
    if (serves_on && (ok || loading.config_json.bytes)) /* that config will not be tried again */
        memo->is_ensemble = was_ensemble;
    if (!serves_on && loading.reason != LOAD_REBOUND)
        remember_config(memo, loading.config_json);
    return ok;
}

bool model_try_refresh(const Repository *repository, const Location *location, Error *err)
{
    return try_loading((Loading){repository, location, LOAD_CHANGED}, err);
}

bool model_try_load_by_name(const Repository *repository, const Location *location,
                            String config_json, Error *err)
{
    memo_of(location->name)->wish = WANTED_BY_NAME;
    return try_loading((Loading){repository, location, LOAD_ASKED, config_json}, err);
}

static void take_down(const char *name, ModelState state)
{
    ModelEntry *entry = registry_entry(name);
    bool was_serving = registry_state(entry) == MODEL_READY;
    registry_publish(entry, (ServedModels){0}, state);
    changes += was_serving;
    if (was_serving)
        log_line(LOG_INFO, "unloaded model '%s'", name);
}

static bool is_a_member(Arena *arena, const char *name)
{
    Arena *scratch = arena_child(arena);
    ServedModels all = registry_list(scratch, NULL);
    bool is_found = false;
    for (int i = 0; i < all.count && !is_found; i++) {
        const ModelConfig *config = all.items[i]->config;
        for (int k = 0; k < config->steps.count; k++)
            is_found |= strcmp(config->steps.items[k].model, name) == 0;
    }
    arena_free(scratch);
    return is_found;
}

void model_unload_by_name(Arena *arena, const char *name, bool with_members)
{
    Arena *scratch = arena_child(arena);
    ServedModels versions = registry_list(scratch, name);
    memo_of(name)->wish = NOT_WANTED;
    take_down(name, MODEL_UNLOADED);
    const ModelConfig *config = with_members && versions.count ? versions.items[0]->config : NULL;
    for (int i = 0; config && i < config->steps.count; i++) {
        const char *member = config->steps.items[i].model;
        if (memo_of(member)->wish == WANTED_AS_MEMBER && !is_a_member(scratch, member))
            model_unload_by_name(scratch, member, true);
    }
    arena_free(scratch);
}

void model_drop(const char *name)
{
    Memo *memo = memo_of(name);
    arena_free(&memo->config_arena);
    *memo = (Memo){0};
    take_down(name, MODEL_GONE);
}

typedef struct {
    bool is_stale;    /* some step would now be bound to another version */
    const char *lost; /* says which step has none; or NULL */
} Standing;

static Standing standing_of(Arena *arena, const char *name)
{
    Arena *scratch = arena_child(arena);
    Standing standing = {0};
    ServedModels versions = registry_list(scratch, name);
    for (int i = 0; i < versions.count; i++) {
        const Ensemble *ensemble = versions.items[i]->ensemble;
        for (int k = 0; ensemble && k < ensemble->steps.count; k++) {
            const EnsembleStep *step = &ensemble->steps.items[k];
            const ServedModel *member = ensemble_member(scratch, step->config);
            standing.is_stale |= member != step->member;
            if (!member && !standing.lost)
                standing.lost = arena_printf(arena, "%s: it is no longer loaded", step->label);
        }
    }
    arena_free(scratch);
    return standing;
}

/* One that no longer fits a reloaded member serves on with the old one. One that has lost a member
 * goes too, or it would keep that in memory. */
static void follow_members(const Repository *repository, const char *name)
{
    Memo *memo = memo_of(name);
    ModelEntry *entry = registry_entry(name);
    Standing standing = standing_of(repository->arena, name);
    const Location *location = dict_get(&repository->by_name, name);
    bool has_failed = *registry_reason(entry) && memo->is_ensemble;
    Error err;
    if (standing.lost) {
        take_down(name, MODEL_FAILED);
        registry_report_failure(entry, standing.lost);
        log_line(LOG_ERROR, "ensemble '%s' cannot be served: %s", name, standing.lost);
        memo->tried_after = changes;
    } else if (location && (has_failed ? memo->tried_after < changes : standing.is_stale)) {
        try_loading((Loading){repository, location, LOAD_REBOUND, memo->config_json}, &err);
    }
}

/* Inner ensembles go first, so that each is bound once, and never to members of two ages. */
static void follow_from_below(const Repository *repository, const char *name, Dict *seen)
{
    if (dict_get(seen, name) || *repository->cancelled)
        return;
    dict_put(repository->arena, seen, name, seen);
    Arena *scratch = arena_child(repository->arena);
    ServedModels versions = registry_list(scratch, name);
    const Ensemble *ensemble = versions.count > 0 ? versions.items[0]->ensemble : NULL;
    for (int i = 0; ensemble && i < ensemble->steps.count; i++)
        follow_from_below(repository, ensemble->steps.items[i].member->name, seen);
    arena_free(scratch);
    ModelState state = registry_state(registry_entry(name));
    if (state == MODEL_READY || state == MODEL_FAILED)
        follow_members(repository, name);
}

void ensembles_follow(const Repository *repository)
{
    uint64_t before;
    do {
        before = changes;
        Dict seen = {0};
        ModelStatuses all = registry_statuses(repository->arena);
        for (int i = 0; i < all.count; i++)
            follow_from_below(repository, all.items[i].name, &seen);
    } while (changes != before);
}
