#include "ir/support/containers.h"

#include <limits.h>
#include <string.h>
#include <sys/auxv.h>

typedef struct MapEntry {
    const void *key;
    void *value;
} MapEntry;

void *vec_grow(Arena *arena, void *items, int *capacity, size_t item_size)
{
    if (*capacity > INT_MAX / 2)
        raise_error(ERR_TOO_LARGE, "a list has more than %d items", *capacity);
    int grown = MAX(*capacity * 2, 4);
    void *copy = arena_zeroed(arena, (size_t)grown, item_size);
    if (*capacity)
        memcpy(copy, items, (size_t)*capacity * item_size);
    *capacity = grown;
    return copy;
}

static uint64_t mix(uint64_t a, uint64_t b)
{
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static const uint64_t golden_ratio = 0x9e3779b97f4a7c15;

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t length)
{
    const char *next = bytes;
    uint64_t hash = mix(seed ^ length ^ 0x2545f4914f6cdd1d, golden_ratio), word;
    for (; length >= sizeof word; next += sizeof word, length -= sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = mix(hash ^ word, golden_ratio);
    }
    word = 0;
    for (size_t i = 0; i < length; i++)
        word = word << 8 | (unsigned char)next[i];
    return mix(hash ^ word, golden_ratio);
}

static MapEntry *map_slot(const Map *map, const void *key)
{
    size_t mask = map->capacity - 1, slot = mix((uintptr_t)key, golden_ratio) & mask;
    while (map->entries[slot].key && map->entries[slot].key != key)
        slot = (slot + 1) & mask;
    return &map->entries[slot];
}

void *map_get(const Map *map, const void *key)
{
    return map->count ? map_slot(map, key)->value : NULL;
}

void map_put(Arena *arena, Map *map, const void *key, void *value)
{
    if (map->count * 2 >= map->capacity) {
        Map grown = {.count = map->count, .capacity = MAX(map->capacity * 4, 32)};
        grown.entries = ARENA_NEW(arena, MapEntry, grown.capacity);
        for (size_t i = 0; i < map->capacity; i++)
            if (map->entries[i].key)
                *map_slot(&grown, map->entries[i].key) = map->entries[i];
        *map = grown;
    }
    MapEntry *entry = map_slot(map, key);
    map->count += !entry->key;
    *entry = (MapEntry){key, value};
}

/* Users choose the keys, so the seed is one that they cannot know. */
static uint64_t secret_seed;

__attribute__((constructor)) static void draw_seed(void)
{
    const void *random_bytes =
        (const void *)getauxval(AT_RANDOM); // NOLINT(performance-no-int-to-ptr)
    if (random_bytes)
        secret_seed = hash_bytes(0, random_bytes, 16);
}

static DictEntry *dict_slot(const Dict *dict, const void *key, size_t length, uint64_t hash)
{
    size_t mask = dict->capacity - 1;
    for (size_t slot = hash & mask;; slot = (slot + 1) & mask) {
        DictEntry *entry = &dict->entries[slot];
        if (!entry->key || (entry->hash == hash && entry->length == length &&
                            (length == 0 || memcmp(entry->key, key, length) == 0)))
            return entry;
    }
}

void *dict_get_bytes(const Dict *dict, const void *key, size_t length)
{
    if (!dict->count)
        return NULL;
    return dict_slot(dict, key, length, hash_bytes(secret_seed, key, length))->value;
}

void dict_put_bytes(Arena *arena, Dict *dict, const void *key, size_t length, void *value)
{
    if (dict->count * 2 >= dict->capacity) {
        Dict grown = {.count = dict->count, .capacity = MAX(dict->capacity * 2, 16)};
        grown.entries = ARENA_NEW(arena, DictEntry, grown.capacity);
        for (size_t i = 0; i < dict->capacity; i++) {
            const DictEntry *old = &dict->entries[i];
            if (old->key)
                *dict_slot(&grown, old->key, old->length, old->hash) = *old;
        }
        *dict = grown;
    }
    uint64_t hash = hash_bytes(secret_seed, key, length);
    DictEntry *entry = dict_slot(dict, key, length, hash);
    dict->count += !entry->key;
    *entry = (DictEntry){length ? key : "", length, hash, value};
}

void *dict_get(const Dict *dict, const char *name)
{
    return dict_get_bytes(dict, name, strlen(name));
}

void dict_put(Arena *arena, Dict *dict, const char *name, void *value)
{
    dict_put_bytes(arena, dict, name, strlen(name), value);
}

int names_find(Names names, const char *name)
{
    for (int i = 0; i < names.count; i++)
        if (strcmp(names.items[i], name) == 0)
            return i;
    return -1;
}
