#include "text/trie.h"

#include "ir/support/stop.h"

enum { MOST_KEY_BYTES = 1 << 28, FEW_KEYS = 24, ENDED = 0 };

/* A key that is still on its way down. Those of one node are neighbours. */
typedef struct {
    uint32_t node;
    int32_t key;
    int symbol; /* ENDED, or its next byte plus one */
} Descent;

static void sort_stably(Descent *items, size_t count, Descent *spare)
{
    if (count <= FEW_KEYS) {
        for (size_t i = 1; i < count; i++) {
            Descent item = items[i];
            size_t place = i;
            for (; place && items[place - 1].symbol > item.symbol; place--)
                items[place] = items[place - 1];
            items[place] = item;
        }
        return;
    }
    uint32_t places[258] = {0};
    for (size_t i = 0; i < count; i++)
        places[items[i].symbol + 1]++;
    for (size_t symbol = 1; symbol < COUNT_OF(places); symbol++)
        places[symbol] += places[symbol - 1];
    for (size_t i = 0; i < count; i++)
        spare[places[items[i].symbol]++] = items[i];
    memcpy(items, spare, count * sizeof *items);
}

void trie_build(Arena *arena, Trie *trie, const String *keys, int count)
{
    Arena *scratch = arena_child(arena);
    Descent *live = arena_buffer(scratch, (size_t)count, sizeof *live);
    Descent *spare = arena_buffer(scratch, (size_t)count, sizeof *spare);
    size_t live_count = 0, most_nodes = TRIE_ROOT + 2;
    for (int i = 0; i < count; i++) {
        most_nodes += keys[i].length;
        if (keys[i].bytes)
            live[live_count++] = (Descent){TRIE_ROOT, i};
    }
    require(most_nodes <= MOST_KEY_BYTES, "the tokens have over %d bytes in all", MOST_KEY_BYTES);
    TrieNode *nodes = arena_buffer(scratch, most_nodes, sizeof *nodes);
    uint8_t *labels = arena_buffer(scratch, most_nodes, 1);
    uint32_t made = TRIE_ROOT + 1;
    nodes[TRIE_NOWHERE] = nodes[TRIE_ROOT] = (TrieNode){made, -1};
    labels[TRIE_NOWHERE] = labels[TRIE_ROOT] = 0;

    for (size_t depth = 0; live_count; depth++) {
        size_t kept = 0;
        for (size_t at = 0, end; at < live_count;) {
            uint32_t node = live[at].node;
            for (end = at; end < live_count && live[end].node == node; end++) {
                String key = keys[live[end].key];
                live[end].symbol = depth < key.length ? (uint8_t)key.bytes[depth] + 1 : ENDED;
            }
            stop_check(8 * (int64_t)(end - at));
            sort_stably(live + at, end - at, spare);
            nodes[node].children = made;
            for (int last = ENDED; at < end; at++) {
                Descent item = live[at];
                if (item.symbol == ENDED) {
                    nodes[node].value = item.key;
                    continue;
                }
                if (item.symbol != last) {
                    labels[made] = (uint8_t)(item.symbol - 1);
                    nodes[made++] = (TrieNode){0, -1};
                }
                last = item.symbol;
                live[kept++] = (Descent){made - 1, item.key};
            }
        }
        live_count = kept;
    }
    nodes[made] = (TrieNode){made, -1};

    *trie = (Trie){arena_copy(arena, nodes, made + 1, sizeof *nodes),
                   arena_copy(arena, labels, made, 1)};
    for (uint32_t child = nodes[TRIE_ROOT].children; child < nodes[TRIE_ROOT + 1].children; child++)
        trie->after_root[labels[child]] = (uint16_t)child;
    arena_free(scratch);
}
