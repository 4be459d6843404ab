#include "server/models/registry.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "ir/support/suggest.h"
#include "runtime/cpu/pool.h"
#include "server/models/sequences.h"

typedef struct KeptStats {
    int64_t version;
    VersionStats stats;
    struct KeptStats *next;
} KeptStats;

struct ModelEntry {
    const char *name;
    Queue queue;
    KeptStats *stats;
    Sequences *lines;

    /* Under the lock. */
    ModelState state;
    bool counts_as_failure;
    char reason[sizeof((Error *)0)->message];
    ServedModel **versions;
    int version_count;
    ModelEntry *next;
};

static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static Arena forever;
static ModelEntry *entries; /* by name */
static ModelEntry *last_added;
static Dict entries_by_name;
static atomic_int failed_count;

typedef struct {
    Arena *arena;
    const char *name, *version;
    ServedModel *found;
    ServedModels list;
    ModelStatuses statuses;
    ModelEntry *entry;
} Lookup;

/* `body` may raise, and the error goes on once the lock is free. */
static void under_lock(int (*take)(pthread_rwlock_t *), void (*body)(void *context), Lookup *lookup)
{
    Error err;
    take(&lock);
    bool ok = attempt(body, lookup, &err);
    pthread_rwlock_unlock(&lock);
    if (!ok)
        raise_again(&err);
}

static const ModelEntry *only_entry(void)
{
    const ModelEntry *only = NULL;
    for (const ModelEntry *entry = entries; entry; entry = entry->next) {
        if (entry->state != MODEL_READY && entry->state != MODEL_LOADING)
            continue;
        require(!only, "'model' is missing, and there are several, such as '%s' and '%s'",
                only->name, entry->name);
        only = entry;
    }
    if (!only)
        raise_error(ERR_NOT_FOUND, "no model is loaded");
    return only;
}

static const ModelEntry *named_entry(const char *name)
{
    const ModelEntry *entry = dict_get(&entries_by_name, name);
    if (entry && entry->state != MODEL_GONE)
        return entry;
    Suggestions suggestions = {name};
    for (entry = entries; entry; entry = entry->next)
        if (entry->state != MODEL_GONE)
            suggestions_offer(&suggestions, entry->name);
    raise_error(ERR_NOT_FOUND, "there is no model '%s'%s", name, suggestions_phrase(&suggestions));
}

static void find(void *context)
{
    Lookup *lookup = context;
    const ModelEntry *entry = lookup->name ? named_entry(lookup->name) : only_entry();
    if (entry->state == MODEL_LOADING)
        raise_coded(ERR_UNAVAILABLE, "not_ready", "model '%s' is still loading", entry->name);
    if (entry->state == MODEL_FAILED)
        raise_coded(ERR_UNAVAILABLE, "not_ready", "model '%s' failed to load; see the log",
                    entry->name);
    if (entry->state == MODEL_UNLOADED)
        raise_error(ERR_NOT_FOUND, "model '%s' is not loaded", entry->name);
    for (int i = entry->version_count - 1; i >= 0; i--) {
        if (!lookup->version || strcmp(entry->versions[i]->version, lookup->version) == 0) {
            lookup->found = served_retain(entry->versions[i]);
            return;
        }
    }
    raise_error(ERR_NOT_FOUND, "model '%s' has no version '%s' loaded; its highest is '%s'",
                entry->name, lookup->version, entry->versions[entry->version_count - 1]->version);
}

ServedModel *registry_find(Arena *arena, const char *name, const char *version)
{
    Lookup lookup = {arena, name, version};
    under_lock(pthread_rwlock_rdlock, find, &lookup);
    return served_hold(arena, lookup.found);
}

static void list(void *context)
{
    Lookup *lookup = context;
    const ModelEntry *entry = lookup->name ? dict_get(&entries_by_name, lookup->name) : entries;
    for (; entry; entry = lookup->name ? NULL : entry->next)
        for (int i = 0; i < entry->version_count; i++)
            vec_push(lookup->arena, &lookup->list,
                     served_hold(lookup->arena, served_retain(entry->versions[i])));
}

ServedModels registry_list(Arena *arena, const char *name)
{
    Lookup lookup = {arena, name};
    under_lock(pthread_rwlock_rdlock, list, &lookup);
    return lookup.list;
}

static void list_statuses(void *context)
{
    Lookup *lookup = context;
    for (const ModelEntry *entry = entries; entry; entry = entry->next) {
        const char *reason =
            *entry->reason ? arena_printf(lookup->arena, "%s", entry->reason) : NULL;
        if (entry->state != MODEL_GONE)
            vec_push(lookup->arena, &lookup->statuses,
                     (ModelStatus){entry->name, entry->state, reason});
    }
}

ModelStatuses registry_statuses(Arena *arena)
{
    Lookup lookup = {arena};
    under_lock(pthread_rwlock_rdlock, list_statuses, &lookup);
    return lookup.statuses;
}

static void find_or_add(void *context)
{
    Lookup *lookup = context;
    lookup->entry = dict_get(&entries_by_name, lookup->name);
    if (lookup->entry)
        return;
    ModelEntry *entry = ARENA_NEW(&forever, ModelEntry, 1);
    entry->name = arena_printf(&forever, "%s", lookup->name);
    /* A version's count of pending requests is what bounds the queue. */
    entry->queue =
        (Queue){arena_printf(&forever, "model '%s'", entry->name), (int)pool_size(), INT_MAX};
    dict_put(&forever, &entries_by_name, entry->name, entry);
    /* A folder's models come in order, so each belongs soon after the last. */
    bool follows = last_added && strcmp(last_added->name, entry->name) < 0;
    ModelEntry **link = follows ? &last_added->next : &entries;
    while (*link && strcmp((*link)->name, entry->name) < 0)
        link = &(*link)->next;
    entry->next = *link;
    *link = last_added = lookup->entry = entry;
}

ModelEntry *registry_entry(const char *name)
{
    Lookup lookup = {.name = name};
    under_lock(pthread_rwlock_wrlock, find_or_add, &lookup);
    return lookup.entry;
}

void registry_adopt(ModelEntry *entry, ServedModel *served)
{
    KeptStats *kept = entry->stats;
    while (kept && kept->version != served->number)
        kept = kept->next;
    if (!kept) {
        kept = ARENA_NEW(&forever, KeptStats, 1);
        kept->version = served->number;
        kept->next = entry->stats;
        entry->stats = kept;
    }
    served->name = entry->name;
    served->queue = &entry->queue;
    served->stats = &kept->stats;
}

Sequences *registry_lines(ModelEntry *entry)
{
    if (!entry->lines)
        entry->lines = sequences_new(&forever, 0, NULL);
    return entry->lines;
}

static void set_state(ModelEntry *entry, ModelState state, bool counts_as_failure)
{
    failed_count += counts_as_failure - entry->counts_as_failure;
    entry->counts_as_failure = counts_as_failure;
    entry->state = state;
}

bool registry_has_failures(void)
{
    return failed_count > 0;
}

void registry_publish(ModelEntry *entry, ServedModels versions, ModelState state)
{
    ServedModel **fresh = NULL;
    if (versions.count > 0 && !(fresh = mem_zeroed((size_t)versions.count, sizeof(ServedModel *))))
        raise_error(ERR_NO_MEMORY, "out of memory");
    for (int i = 0; i < versions.count; i++)
        fresh[i] = served_retain(versions.items[i]);

    pthread_rwlock_wrlock(&lock);
    ServedModel **old = entry->versions;
    int old_count = entry->version_count;
    entry->versions = fresh;
    entry->version_count = versions.count;
    set_state(entry, state, false);
    entry->reason[0] = '\0';
    pthread_rwlock_unlock(&lock);

    for (int i = 0; i < old_count; i++)
        served_release(old[i]);
    mem_free(old);
}

void registry_report_failure(ModelEntry *entry, const char *reason)
{
    pthread_rwlock_wrlock(&lock);
    snprintf(entry->reason, sizeof entry->reason, "%s", reason);
    if (entry->version_count == 0 && entry->state != MODEL_FAILED)
        set_state(entry, MODEL_FAILED, true);
    pthread_rwlock_unlock(&lock);
}

ModelState registry_state(const ModelEntry *entry)
{
    return entry->state;
}

const char *registry_reason(const ModelEntry *entry)
{
    return entry->reason;
}

void registry_clear(void)
{
    for (ModelEntry *entry = entries; entry; entry = entry->next)
        registry_publish(entry, (ServedModels){0}, MODEL_GONE);
}
