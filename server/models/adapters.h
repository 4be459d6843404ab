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
} Adapter;

typedef struct {
    AdapterBase base;
    VEC(Adapter *) all; /* in the order of their folders and names */
    Dict by_name;
} Adapters;

/* The model is not yet shared, and `arena` outlives it. Logs the files that cannot be used. */
void adapters_load(Arena *arena, Adapters *adapters, const char *model_name, const Task *task,
                   Names folders);

/* One that can be used. */
const Adapter *adapters_find(const Adapters *adapters, const char *name);
