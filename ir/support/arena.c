#include "ir/support/arena.h"

#include <assert.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "ir/support/stop.h"

#if CHECKS_ADDRESSES
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
#endif

enum {
    SMALLEST_CHUNK = 4 << 10,
    LARGEST_CHUNK = 128 << 10,
    LARGEST_SHARED_PIECE = LARGEST_CHUNK / 4,
    CHUNK_HEADER = TENSOR_ALIGNMENT,
    OBJECT_ALIGNMENT = 16,
    GUARD_BYTES = CHECKS_ADDRESSES ? 16 : 0,
};

typedef struct ArenaChunk {
    struct ArenaChunk *next;
    size_t bytes;
} ArenaChunk;

typedef struct ArenaCleanup {
    struct ArenaCleanup *next;
    void (*cleanup)(void *context);
    void *context;
} ArenaCleanup;

static void open_chunk(Arena *arena, ArenaChunk *chunk)
{
    arena->next = (char *)chunk + CHUNK_HEADER;
    arena->end = (char *)chunk + chunk->bytes;
    ASAN_POISON_MEMORY_REGION(arena->next, chunk->bytes - CHUNK_HEADER);
}

static ArenaChunk *add_chunk(Arena *arena, size_t bytes, Error *err)
{
    if (!budget_try_take(arena->budget, bytes, err))
        return NULL;
    ArenaChunk *chunk = block_alloc(bytes);
    if (!chunk) {
        budget_return(arena->budget, bytes);
        fail(err, ERR_NO_MEMORY, "out of memory: could not allocate %zu bytes", bytes);
        return NULL;
    }
    *chunk = (ArenaChunk){arena->chunks, bytes};
    arena->chunks = chunk;
    arena->bytes += bytes;
    return chunk;
}

/* NULL if the open chunk has no room. */
static inline void *take_from_open_chunk(Arena *arena, size_t count, size_t size, size_t alignment)
{
    size_t bytes, padding = -(uintptr_t)arena->next & (alignment - 1);
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2 || !arena->next ||
        padding + bytes + GUARD_BYTES > (size_t)(arena->end - arena->next))
        return NULL;
    char *piece = arena->next + padding;
    arena->next = piece + bytes + GUARD_BYTES;
    ASAN_UNPOISON_MEMORY_REGION(piece, bytes);
    return piece;
}

static void *take(Arena *arena, size_t count, size_t size, size_t alignment, Error *err)
{
    void *piece = take_from_open_chunk(arena, count, size, alignment);
    if (piece)
        return piece;
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) {
        fail(err, ERR_TOO_LARGE, "%zu items of %zu bytes are too many to hold", count, size);
        return NULL;
    }
    bool alone = bytes > LARGEST_SHARED_PIECE;
    size_t needed = CHUNK_HEADER + bytes + (alone ? 0 : GUARD_BYTES);
    size_t usual = MIN(MAX(arena->bytes, SMALLEST_CHUNK), LARGEST_CHUNK);
    ArenaChunk *chunk = add_chunk(arena, alone ? needed : MAX(needed, usual), err);
    if (!chunk)
        return NULL;
    if (alone)
        return (char *)chunk + CHUNK_HEADER;
    open_chunk(arena, chunk);
    return take_from_open_chunk(arena, count, size, alignment);
}

static inline void *take_or_raise(Arena *arena, size_t count, size_t size, size_t alignment)
{
    Error err;
    void *piece = take_from_open_chunk(arena, count, size, alignment);
    if (!piece && !(piece = take(arena, count, size, alignment, &err)))
        raise_again(&err);
    return piece;
}

void *arena_try_buffer(Arena *arena, size_t count, size_t size, Error *err)
{
    return take(arena, count, size, TENSOR_ALIGNMENT, err);
}

void *arena_buffer(Arena *arena, size_t count, size_t size)
{
    return take_or_raise(arena, count, size, TENSOR_ALIGNMENT);
}

void *arena_uncleared(Arena *arena, size_t bytes)
{
    return take_or_raise(arena, bytes, 1, OBJECT_ALIGNMENT);
}

void *arena_zeroed(Arena *arena, size_t count, size_t size)
{
    return bulk_clear(take_or_raise(arena, count, size, OBJECT_ALIGNMENT), count * size);
}

void arena_expect(Arena *arena, size_t bytes)
{
    Error err;
    ArenaChunk *chunk = add_chunk(arena, bytes, &err);
    if (!chunk)
        raise_again(&err);
    open_chunk(arena, chunk);
}

void *arena_copy(Arena *arena, const void *from, size_t count, size_t size)
{
    void *piece = take_or_raise(arena, count, size, OBJECT_ALIGNMENT);
    return count && size ? bulk_copy(piece, from, count * size) : piece;
}

char *arena_string(Arena *arena, const char *text, size_t length)
{
    char *copy = take_or_raise(arena, length + 1, 1, CHECKS_ADDRESSES ? 8 : 1);
    if (length)
        memcpy(copy, text, length);
    copy[length] = '\0';
    return copy;
}

char *arena_printf(Arena *arena, const char *format, ...)
{
    char brief[128];
    va_list args;
    va_start(args, format);
    int length = vsnprintf(brief, sizeof brief, format, args);
    va_end(args);
    require(length >= 0, "a name is too long");
    if ((size_t)length < sizeof brief)
        return arena_string(arena, brief, (size_t)length);
    char *text = arena_zeroed(arena, (size_t)length + 1, 1);
    va_start(args, format);
    vsnprintf(text, (size_t)length + 1, format, args);
    va_end(args);
    return text;
}

void arena_defer(Arena *arena, void (*cleanup)(void *context), void *context)
{
    Error err;
    ArenaCleanup *entry = take(arena, 1, sizeof *entry, OBJECT_ALIGNMENT, &err);
    if (!entry) {
        cleanup(context);
        raise_again(&err);
    }
    *entry = (ArenaCleanup){arena->cleanups, cleanup, context};
    arena->cleanups = entry;
}

static void free_child(void *child)
{
    arena_free(child);
}

Arena *arena_child(Arena *parent)
{
    Arena *child = ARENA_NEW(parent, Arena, 1);
    child->budget = parent->budget;
    arena_defer(parent, free_child, child);
    return child;
}

void arena_absorb(Arena *arena, Arena *other)
{
    assert(arena->budget == other->budget && !other->cleanups);
    for (ArenaChunk *chunk = other->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        chunk->next = arena->chunks;
        arena->chunks = chunk;
    }
    arena->bytes += other->bytes;
    *other = (Arena){.budget = other->budget};
}

void arena_run_cleanups(Arena *arena)
{
    while (arena->cleanups) {
        ArenaCleanup *entry = arena->cleanups;
        arena->cleanups = entry->next;
        entry->cleanup(entry->context);
    }
}

static void empty(Arena *arena, bool keep_open_chunk)
{
    arena_run_cleanups(arena);
    ArenaChunk *kept = NULL;
    for (ArenaChunk *chunk = arena->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        if (keep_open_chunk && (char *)chunk + chunk->bytes == arena->end) {
            kept = chunk;
            continue;
        }
        budget_return(arena->budget, chunk->bytes);
        block_free(chunk, chunk->bytes);
    }
    *arena = (Arena){.budget = arena->budget, .chunks = kept};
    if (kept) {
        kept->next = NULL;
        arena->bytes = kept->bytes;
        open_chunk(arena, kept);
    }
}

void arena_reset(Arena *arena)
{
    empty(arena, true);
}

void arena_free(Arena *arena)
{
    empty(arena, false);
}
