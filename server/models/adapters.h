/* The files in a model's adapters/ folder. Everything here raises. */
#pragma once

#include "config/side/adapter_file.h"
#include "task/generation.h"

/* One that cannot be used keeps the reason, for whoever asks for it. */
typedef struct {
    const char *name;
    Overlay *overlay;
    const char *problem;
    const Decoder *decoder; /* if the model generates */
    const char *generation_problem;

    uint64_t fingerprint;        /* of its file */
    Arena *memory, *cached_form; /* shared: all this, and what a decoder's set needs */
} Adapter;

typedef struct {
    AdapterBase *base;
    VEC(Adapter *) all; /* in the order of their folders and names */
    Dict by_name;
} Adapters;

/* Fills in all but the base, and logs the files that cannot be used. Those of `before`, which may
 * be NULL, are not read again unless they have changed. The model may be serving, but only one
 * thread at a time may call this. */
void adapters_load(Arena *arena, Adapters *adapters, const Adapters *before, const Task *task,
                   Names folders);

/* One that can be used. */
const Adapter *adapters_find(const Adapters *adapters, const char *name);
