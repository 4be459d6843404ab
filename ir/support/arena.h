/* Memory that dies together. A zeroed Arena is ready to use; it is not thread-safe. */
#pragma once

#include "ir/support/memory.h"

typedef struct Arena {
    Budget *budget; /* may be NULL */
    size_t bytes;   /* held from the system */
    char *next, *end;
    struct ArenaChunk *chunks;
    struct ArenaCleanup *cleanups;
} Arena;

/* These raise when memory or the budget runs out, or count * size overflows. */
void *arena_zeroed(Arena *arena, size_t count, size_t size);
void *arena_buffer(Arena *arena, size_t count, size_t size); /* tensor-aligned, not cleared */
void *arena_uncleared(Arena *arena, size_t bytes);           /* as malloc aligns it */
void *arena_copy(Arena *arena, const void *from, size_t count, size_t size);
char *arena_string(Arena *arena, const char *text, size_t length); /* adds a NUL */
char *arena_printf(Arena *arena, const char *format, ...) PRINTF_LIKE(2);
#define ARENA_NEW(arena, type, count) ((type *)arena_zeroed(arena, (size_t)(count), sizeof(type)))

/* Takes a first chunk of that size at once, where several small ones would be the usual need. */
void arena_expect(Arena *arena, size_t bytes);

/* As arena_buffer, for callers that must not raise. */
void *arena_try_buffer(Arena *arena, size_t count, size_t size, Error *err);

/* Calls cleanup(context) when the arena is reset or freed, last in first out. If this raises,
 * the cleanup has already been called. */
void arena_defer(Arena *arena, void (*cleanup)(void *context), void *context);

/* An arena on the same budget that can be reset or freed early, and dies with its parent. */
Arena *arena_child(Arena *parent);

/* From here on, what was taken from `other` lasts as long as `arena`. They have one budget, and
 * `other`, which is left empty, has no cleanups. */
void arena_absorb(Arena *arena, Arena *other);

/* Calls its cleanups now, which frees its children. Its own memory stays. */
void arena_run_cleanups(Arena *arena);

/* Both leave the arena empty and usable. A reset keeps one small chunk for the next use. */
void arena_reset(Arena *arena);
void arena_free(Arena *arena);
