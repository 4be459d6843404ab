/* Byte-pair encoding: merges the neighbours of lowest rank, leftmost first, until none is left. */
#include "ir/support/clock.h"
#include "text/encoder.h"

enum { NONE = -1, MOST_MERGES = 1 << 24, SHORTEST_STRETCH = 32 };

/* An entry of a hash table. */
typedef struct Merge {
    int32_t left, right, id;
    uint32_t rank; /* from 1; 0 in a free entry */
} Merge;

static inline Merge *merge_entry(const Tokenizer *t, int32_t left, int32_t right)
{
    uint64_t hash = ((uint64_t)left << 32 | (uint32_t)right) * t->merge_multiplier;
    hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15;
    size_t mask = ((size_t)1 << t->merge_bits) - 1;
    for (size_t slot = hash >> (64 - t->merge_bits);; slot = (slot + 1) & mask) {
        Merge *merge = &t->merges[slot];
        if (!merge->rank || (merge->left == left && merge->right == right))
            return merge;
    }
}

static uint64_t *joint_word(const Tokenizer *t, String left, String right)
{
    return &t->joints[(uint8_t)left.bytes[left.length - 1] * 4 + (uint8_t)right.bytes[0] / 64];
}

static uint64_t joint_bit(String right)
{
    return (uint64_t)1 << (uint8_t)right.bytes[0] % 64;
}

void tokenizer_expect_merges(Arena *arena, Tokenizer *t, size_t count)
{
    require(count <= MOST_MERGES, "there are over %d merges", MOST_MERGES);
    for (t->merge_bits = 1; (size_t)1 << t->merge_bits < 2 * count;)
        t->merge_bits++;
    t->merges = ARENA_NEW(arena, Merge, (size_t)1 << t->merge_bits);
    t->joints = t->prefix.length ? NULL : ARENA_NEW(arena, uint64_t, 256 * 4);
    /* No file can be made to collide under a multiplier that it cannot know. */
    t->merge_multiplier = (uint64_t)clock_ns() * 0x9E3779B97F4A7C15 | 1;
}

void tokenizer_add_merge(Tokenizer *t, int rank, String left, String right)
{
    const Trie *trie = &t->vocabulary;
    uint32_t node = trie_walk(trie, TRIE_ROOT, left);
    String rest = substring(right, MIN(t->prefix.length, right.length), right.length);
    Merge merge = {trie->nodes[node].value, trie_find(trie, right),
                   trie->nodes[trie_walk(trie, node, rest)].value, (uint32_t)rank + 1};
    require(merge.left >= 0 && merge.right >= 0 && merge.id >= 0,
            "merges[%d]: '%.*s', '%.*s' or the two together are not in the vocabulary", rank,
            (int)MIN(left.length, 100), left.bytes, (int)MIN(right.length, 100), right.bytes);
    *merge_entry(t, merge.left, merge.right) = merge;
    /* A normalized added token may have given an id another spelling. */
    if (!left.length || !right.length || !is_same(tokenizer_piece(t, merge.left), left) ||
        !is_same(tokenizer_piece(t, merge.right), right))
        t->joints = NULL;
    if (t->joints)
        *joint_word(t, left, right) |= joint_bit(right);
}

typedef struct {
    int32_t id, previous, next;
    uint32_t length;
    uint32_t rank; /* of its merge with the next, or 0 */
    int32_t merged_id;
} Symbol;

typedef struct {
    Symbol *symbols;
    int32_t count;
    uint64_t *queue; /* a heap of ranks over places, of which some are stale */
    size_t queued;
    bool is_plain; /* in any part: then no merge makes a special token */
} Word;

static inline void add_symbol(Word *w, int32_t id, size_t length)
{
    w->symbols[w->count] = (Symbol){id, w->count - 1, w->count + 1, (uint32_t)length};
    w->count++;
}

static void split_into_symbols(Encoder *e, Word *w, const Aligned *word)
{
    const Tokenizer *t = e->tokenizer;
    String text = word->text;
    const Trie *trie = &t->vocabulary;
    size_t unknown_bytes = 0;
    for (size_t at = 0, next; at < text.length; at = next) {
        next = at + point_size(text.bytes[at]);
        String parts[] = {at ? t->prefix : (String){0}, substring(text, at, next),
                          next == text.length ? t->suffix : (String){0}};
        uint32_t node = trie_walk(trie, at ? t->after_prefix : TRIE_ROOT, parts[1]);
        int32_t id = trie->nodes[trie_walk(trie, node, parts[2])].value;
        if (encoder_forbids(e, id, word, at, next))
            id = -1;
        work_spend(&e->work, 4 + parts[0].length + parts[2].length);
        if (id < 0 && can_spell_in_bytes(t, parts[0]) && can_spell_in_bytes(t, parts[1]) &&
            can_spell_in_bytes(t, parts[2])) {
            for (size_t part = 0; part < COUNT_OF(parts); part++)
                for (size_t i = 0; i < parts[part].length; i++)
                    add_symbol(w, t->byte_ids[(uint8_t)parts[part].bytes[i]], 1);
            continue;
        }
        if (unknown_bytes && (id >= 0 || !t->fuses_unknown)) {
            add_symbol(w, encoder_unknown_id(e), unknown_bytes);
            unknown_bytes = 0;
        }
        if (id >= 0)
            add_symbol(w, id, next - at);
        else if (!t->drops_unknown)
            unknown_bytes += next - at;
    }
    if (unknown_bytes)
        add_symbol(w, encoder_unknown_id(e), unknown_bytes);
}

static inline void queue_merge(const Tokenizer *t, Word *w, int32_t place)
{
    Symbol *symbol = &w->symbols[place];
    symbol->rank = 0;
    if (symbol->next == w->count)
        return;
    const Merge *merge = merge_entry(t, symbol->id, w->symbols[symbol->next].id);
    if (!merge->rank || (w->is_plain && is_special_id(t, merge->id)))
        return;
    symbol->rank = merge->rank;
    symbol->merged_id = merge->id;
    uint64_t entry = (uint64_t)merge->rank << 32 | (uint32_t)place;
    size_t at = w->queued++;
    for (; at && w->queue[(at - 1) / 2] > entry; at = (at - 1) / 2)
        w->queue[at] = w->queue[(at - 1) / 2];
    w->queue[at] = entry;
}

static inline uint64_t take_least(Word *w)
{
    uint64_t least = w->queue[0], last = w->queue[--w->queued];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < w->queued; at = child) {
        child += w->queue[child + 1] < w->queue[child];
        if (w->queue[child] >= last)
            break;
        w->queue[at] = w->queue[child];
    }
    w->queue[at] = last;
    return least;
}

/* Without a pre-tokenizer a whole text is one word. It is merged in stretches that no merge can
 * join, which keeps the heap small. */
static int32_t end_of_stretch(const Tokenizer *t, const Symbol *symbols, int32_t first,
                              int32_t count)
{
    for (int32_t end = first + SHORTEST_STRETCH; t->joints && end < count; end++) {
        stop_check(8);
        String left = tokenizer_piece(t, symbols[end - 1].id);
        String right = tokenizer_piece(t, symbols[end].id);
        if (left.length && right.length && !(*joint_word(t, left, right) & joint_bit(right)))
            return end;
    }
    return count;
}

static void merge_all(const Tokenizer *t, Word *w, int32_t first)
{
    w->symbols[first].previous = NONE;
    for (int32_t place = first; place < w->count; place++) {
        stop_check(8);
        queue_merge(t, w, place);
    }
    while (w->queued) {
        stop_check(32);
        uint64_t entry = take_least(w);
        int32_t place = (int32_t)(entry & INT32_MAX);
        Symbol *symbol = &w->symbols[place];
        if (symbol->rank != entry >> 32)
            continue;
        Symbol *absorbed = &w->symbols[symbol->next];
        absorbed->rank = 0;
        symbol->id = symbol->merged_id;
        symbol->length += absorbed->length;
        symbol->next = absorbed->next;
        if (symbol->next < w->count)
            w->symbols[symbol->next].previous = place;
        if (symbol->previous != NONE)
            queue_merge(t, w, symbol->previous);
        queue_merge(t, w, place);
    }
}

void bpe_encode(Encoder *e, const Aligned *word)
{
    const Tokenizer *t = e->tokenizer;
    size_t length = word->text.length, most = length;
    if (t->has_byte_fallback)
        most += length * t->prefix.length + t->suffix.length;
    if (most > INT32_MAX)
        work_refuse();
    work_spend(&e->work, most);
    Word w = {room_for(&e->work, &e->symbols, most, sizeof(Symbol)),
              .is_plain = encoder_sees_plain(e, word, 0, length)};
    split_into_symbols(e, &w, word);
    /* A merge takes one entry and adds two at most. */
    w.queue = room_for(&e->work, &e->queue, 2 * (size_t)w.count, sizeof *w.queue);

    /* As in the library, places are sums of lengths, even where a symbol has vanished. */
    size_t at = 0;
    for (int32_t first = 0, count = w.count; first < count && !encoder_has_enough(e);
         first = w.count) {
        w.count = end_of_stretch(t, w.symbols, first, count);
        merge_all(t, &w, first);
        for (int32_t place = first; place < w.count; place = w.symbols[place].next) {
            size_t start = MIN(at, length - 1);
            at += w.symbols[place].length;
            encoder_emit(e, w.symbols[place].id, word, start, MIN(at, length));
        }
    }
}
