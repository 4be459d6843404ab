/* The models that the daemon serves. Any thread may look; lookups raise. */
#pragma once

#include "server/models/served.h"

/* The arena keeps the result alive. With a NULL name it is the only model, and with a NULL
 * version the highest. Raises a 404 with the nearest names, or a 503 while it is loading. */
ServedModel *registry_find(Arena *arena, const char *name, const char *version);

typedef VEC(ServedModel *) ServedModels;

/* Every loaded version of one model, or of all if `name` is NULL, by name and rising version. */
ServedModels registry_list(Arena *arena, const char *name);

typedef enum { MODEL_LOADING, MODEL_READY, MODEL_FAILED, MODEL_UNLOADED, MODEL_GONE } ModelState;

typedef struct {
    const char *name;
    ModelState state;
    const char *reason; /* why its last load failed, even if older versions serve; or NULL */
} ModelStatus;

typedef VEC(ModelStatus) ModelStatuses;

/* Every model that has files, by name. */
ModelStatuses registry_statuses(Arena *arena);
/* Whether some model has failed to load, and has no version to serve. One that was published as
 * failed does not count: that is an ensemble that went with a member. */
bool registry_has_failures(void);

/* The rest is for the loader, one thread at a time. */

typedef struct ModelEntry ModelEntry;

/* Entries last as long as the process, as do their queues and statistics. These two raise. */
ModelEntry *registry_entry(const char *name);
void registry_adopt(ModelEntry *entry, ServedModel *served); /* sets name, queue and stats */
/* An ensemble's sequences have no state, and only keep their requests in order, even across a
 * reload. Raises. */
struct Sequences *registry_lines(ModelEntry *entry);

/* Serves these versions, which are in rising order, in place of all others. Raises. */
void registry_publish(ModelEntry *entry, ServedModels versions, ModelState state);
void registry_report_failure(ModelEntry *entry, const char *reason);
ModelState registry_state(const ModelEntry *entry);
const char *registry_reason(const ModelEntry *entry); /* "" unless its last load failed */
void registry_clear(void);                            /* at the end, when nobody is looking */
