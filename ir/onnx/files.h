/* Reading a model and its external data. Files are read, never mapped, since one may be
 * overwritten while it is served. All of it raises. */
#pragma once

#include <stdint.h>

#include "ir/support/arena.h"
#include "ir/support/string.h"

typedef struct {
    int descriptor;
    size_t size;
} File;

/* These are closed with the arena. The second has the path in its errors. */
const File *file_open(Arena *arena, const char *path);
const File *file_open_named(Arena *arena, const char *path);

/* `location` must be relative and stay in the model's folder. Links may lead there, or into the
 * folder that the model itself links to, as they do in a Hugging Face cache. */
const File *file_open_beside(Arena *arena, const char *model_path, const char *location);

void file_read(const File *file, size_t offset, void *bytes, size_t length);
String file_read_all(Arena *arena, const char *path);
