/* Loading and unloading single models, with what that means for ensembles: one loads its members
 * first, and is bound again when they change. One thread at a time may use this. */
#pragma once

#include "server/models/locations.h"

typedef struct {
    Arena *arena;
    Locations locations;
    Dict by_name;
    const atomic_bool *cancelled;
} Repository;

/* What the sources hold now. Raises. */
Repository repository_scan(Arena *arena, const atomic_bool *cancelled);

/* Whether a scan is to load it: not if the unload route took it down, nor, where models are loaded
 * by name, until it has been named. */
bool model_is_wanted(const char *name);
bool model_is_known(const char *name);
bool model_files_changed(Arena *arena, const Location *location);

/* These log why they fail. The first leaves alone the versions whose files are unchanged. */
bool model_try_refresh(const Repository *repository, const Location *location, Error *err);
bool model_try_load_by_name(const Repository *repository, const Location *location,
                            String config_json, Error *err);

void model_unload_by_name(Arena *arena, const char *name, bool with_members);
void model_drop(const char *name); /* its files have gone */

/* Call it after any of those. */
void ensembles_follow(const Repository *repository);
