/* Byte strings to numbers, in nine bytes a node. Nodes lie level by level, so a node's children
 * are neighbours, and end where the next node's begin. */
#pragma once

#include <string.h>

#include "ir/support/arena.h"
#include "ir/support/string.h"

typedef struct {
    uint32_t children;
    int32_t value; /* or -1 */
} TrieNode;

typedef struct {
    const TrieNode *nodes;
    const uint8_t *labels;
    uint16_t after_root[256];
} Trie;

/* Nowhere is a node too, with no children and no value. */
enum { TRIE_NOWHERE, TRIE_ROOT };

/* A key's value is its place. Keys with NULL bytes are left out, and of equal ones the last wins.
 */
void trie_build(Arena *arena, Trie *trie, const String *keys, int count);

static inline uint32_t trie_step(const Trie *trie, uint32_t node, char byte)
{
    if (node == TRIE_ROOT)
        return trie->after_root[(uint8_t)byte];
    uint32_t first = trie->nodes[node].children, count = trie->nodes[node + 1].children - first;
    if (count <= 1)
        return count && trie->labels[first] == (uint8_t)byte ? first : TRIE_NOWHERE;
    const uint8_t *label = memchr(trie->labels + first, byte, count);
    return label ? (uint32_t)(label - trie->labels) : TRIE_NOWHERE;
}

static inline uint32_t trie_walk(const Trie *trie, uint32_t node, String text)
{
    for (size_t at = 0; node && at < text.length; at++)
        node = trie_step(trie, node, text.bytes[at]);
    return node;
}

static inline int32_t trie_find(const Trie *trie, String key)
{
    return trie->nodes[trie_walk(trie, TRIE_ROOT, key)].value;
}

typedef struct {
    int32_t value; /* or -1 */
    size_t length, bytes_read;
} TrieMatch;

/* The longest start of the text, not empty, that leads from the node to a value. */
static inline TrieMatch trie_longest(const Trie *trie, uint32_t node, String text)
{
    TrieMatch match = {-1};
    while (node && match.bytes_read < text.length) {
        node = trie_step(trie, node, text.bytes[match.bytes_read++]);
        if (trie->nodes[node].value >= 0)
            match = (TrieMatch){trie->nodes[node].value, match.bytes_read, match.bytes_read};
    }
    return match;
}
