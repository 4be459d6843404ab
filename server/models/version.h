/* From files to one version of a model, ready to be published. Everything here raises. */
#pragma once

#include "server/models/registry.h"

typedef struct {
    Arena *arena; /* for what is needed only meanwhile; it also holds the versions */
    const Location *location;
    String config_json; /* in place of its config.pbtxt, unless the bytes are NULL */
    ModelEntry *entry;
    const atomic_bool *cancelled;
} Load;

ModelConfig *load_config(const Load *load, Arena *into);

/* `before`, if there is one, differs only in its adapters. An ensemble's members are loaded. */
ServedModel *load_version(const Load *load, int64_t number, Fingerprint fingerprint,
                          const ServedModel *before);
