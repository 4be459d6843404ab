/* Where models are on disk. Everything here raises. */
#pragma once

#include "config/model/model_config.h"

typedef struct {
    const char *name;
    const char *path; /* of a .onnx file, or of a model's folder in Triton's layout */
    bool is_folder;
    bool renamed; /* by NAME=PATH */
} Location;

typedef VEC(Location) Locations;

/* Decides, once, what kind of thing each SOURCE is. */
void locations_set(Arena *arena, Names operands, Names more);

/* The models that those hold now. */
Locations locations_scan(Arena *arena);

/* More words for when there are none, or "". */
const char *locations_hint(Arena *arena);

/* Sorted, and without hidden entries. If it cannot be read, that is an error only if `needed`. */
Names list_folder(Arena *arena, const char *path, bool needed);

/* The ONNX file of a model folder. A file is returned as it is. Raises. */
const char *model_file_of(Arena *arena, const char *path);
Names location_side_folders(Arena *arena, const Location *location, int64_t version);

/* Of its config.pbtxt, or of the config that the settings name in its place; NULL if it has none.
 */
const char *location_config_path(Arena *arena, const Location *location);

/* The versions that the policy picks, rising; there is at least one. Logs those that it lacks. */
Int64s location_versions(Arena *arena, const Location *location, const ModelConfig *config);
const char *location_model_path(Arena *arena, const Location *location, const ModelConfig *config,
                                int64_t version);

/* Each changes when one of its files does. */
typedef struct {
    uint64_t model, adapters;
} Fingerprint;

static inline bool fingerprint_equal(Fingerprint a, Fingerprint b)
{
    return a.model == b.model && a.adapters == b.adapters;
}

enum { ALL_VERSIONS = -1 };
Fingerprint location_fingerprint(Arena *arena, const Location *location, int64_t version);
uint64_t path_fingerprint(Arena *arena, const char *path);
