/* Growing arrays and hash maps in an arena. Zeroed ones are empty; growth may raise. */
#pragma once

#include <stdint.h>

#include "ir/support/arena.h"

#define VEC(type)            \
    struct {                 \
        type *items;         \
        int count, capacity; \
    }

void *vec_grow(Arena *arena, void *items, int *capacity, size_t item_size);

/* `vec` is evaluated more than once. */
#define vec_push(arena, vec, ...)                                                         \
    do {                                                                                  \
        if ((vec)->count == (vec)->capacity)                                              \
            (vec)->items =                                                                \
                vec_grow(arena, (vec)->items, &(vec)->capacity, sizeof((vec)->items[0])); \
        (vec)->items[(vec)->count] = (__VA_ARGS__);                                       \
        (vec)->count++;                                                                   \
    } while (0)

/* From an address to a pointer. */
typedef struct {
    struct MapEntry *entries;
    size_t count, capacity;
} Map;

void *map_get(const Map *map, const void *key); /* NULL if absent */
void map_put(Arena *arena, Map *map, const void *key, void *value);

/* The same with integers for values; absent is 0. */
static inline int map_get_int(const Map *map, const void *key)
{
    return (int)(intptr_t)map_get(map, key);
}

static inline void map_put_int(Arena *arena, Map *map, const void *key, int value)
{
    map_put(arena, map, key, (void *)(intptr_t)value); // NOLINT(performance-no-int-to-ptr)
}

/* From bytes to a pointer. Keys are not copied. */
typedef struct {
    const char *key; /* NULL in a free entry */
    size_t length;
    uint64_t hash;
    void *value;
} DictEntry;

typedef struct {
    DictEntry *entries;
    size_t count, capacity;
} Dict;

void *dict_get_bytes(const Dict *dict, const void *key, size_t length);
void dict_put_bytes(Arena *arena, Dict *dict, const void *key, size_t length, void *value);
void *dict_get(const Dict *dict, const char *name);
void dict_put(Arena *arena, Dict *dict, const char *name, void *value);

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t length);

typedef struct {
    const char *const *items;
    int count;
} Names;

int names_find(Names names, const char *name); /* -1 if absent */
