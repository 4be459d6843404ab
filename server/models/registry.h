/* The models that the daemon serves. Any thread may look; lookups raise. */
#pragma once

#include "server/models/served.h"

/* The arena keeps the result alive. With a NULL name it is the only model, and with a NULL
 * version the highest. Raises a 404 with the nearest names, or a 503 while it is loading. */
ServedModel *registry_find(Arena *arena, const char *name, const char *version);

typedef VEC(ServedModel *) ServedModels;

/* Every loaded version of one model, or of all if `name` is NULL, by name and version. */
ServedModels registry_list(Arena *arena, const char *name);
