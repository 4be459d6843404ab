/* Brings the registry in line with the files: at start, by --poll, on SIGHUP and on request. A
 * model's versions are all loaded and warmed before any takes the place of the old ones. */
#pragma once

#include "ir/support/arena.h"
#include "ir/value/dtype.h"

/* Makes the models of every SOURCE known, as loading. Raises. */
void loader_find_models(Arena *arena);

/* Loads them on a thread of its own, which calls `give_up` if start-up fails. */
void loader_start(void (*give_up)(void));
bool loader_ready(void);
void loader_rescan(void);
/* Unloads everything. False if start-up had failed. */
bool loader_stop(void);

/* These block until they are done, and raise. `config_json` may have NULL bytes. */
void loader_load(Arena *arena, const char *name, String config_json);
/* `with_members` also unloads those that were loaded only for this ensemble. */
void loader_unload(Arena *arena, const char *name, bool with_members);
