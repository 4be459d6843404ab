/* The split of a word whose pieces have the highest sum of scores. */
#include "text/encoder.h"

/* The best path to a place in the word, by its last piece. */
typedef struct {
    double score;
    int32_t id;
    uint32_t length; /* 0 while there is no path */
} Path;

static inline bool improves(const Path *path, double score)
{
    return !path->length || score > path->score;
}

static void find_paths(Encoder *e, const Aligned *word, Path *paths)
{
    const Tokenizer *t = e->tokenizer;
    String text = word->text;
    for (size_t start = 0, next; start < text.length; start = next) {
        next = start + point_size(text.bytes[start]);
        bool has_point = false;
        size_t end = start;
        for (uint32_t node = TRIE_ROOT; node && end < text.length;) {
            node = trie_step(&t->vocabulary, node, text.bytes[end++]);
            int32_t id = t->vocabulary.nodes[node].value;
            if (id < 0 || encoder_forbids(e, id, word, start, end))
                continue;
            double score = t->scores[id] + paths[start].score;
            if (improves(&paths[end], score))
                paths[end] = (Path){score, id, (uint32_t)(end - start)};
            has_point |= end == next;
        }
        work_spend(&e->work, end - start);
        double score = t->unknown_score + paths[start].score;
        if (!has_point && improves(&paths[next], score))
            paths[next] = (Path){score, encoder_unknown_id(e), (uint32_t)(next - start)};
    }
}

static void emit_unknown(Encoder *e, const Aligned *word, size_t start, size_t end)
{
    const Tokenizer *t = e->tokenizer;
    String text = substring(word->text, start, end);
    int32_t id = trie_find(&t->vocabulary, text);
    if (encoder_forbids(e, id, word, start, end))
        id = -1;
    if (id >= 0 || !can_spell_in_bytes(t, text)) {
        encoder_emit(e, id < 0 ? t->unknown_id : id, word, start, end);
        return;
    }
    for (size_t at = 0; at < text.length; at++)
        encoder_emit(e, t->byte_ids[(uint8_t)text.bytes[at]], word, start, end);
}

void unigram_encode(Encoder *e, const Aligned *word)
{
    size_t length = word->text.length;
    Path *paths = room_for(&e->work, &e->symbols, length + 1, sizeof *paths);
    memset(paths, 0, (length + 1) * sizeof *paths);
    find_paths(e, word, paths);

    /* Moves each piece of the best path from its end to its start. */
    Path piece = paths[length];
    for (size_t at = length; at;) {
        at -= piece.length;
        Path before = paths[at];
        paths[at] = piece;
        piece = before;
    }
    int32_t unknown_id = e->tokenizer->unknown_id;
    for (size_t start = 0, end; start < length; start = end) {
        end = start + paths[start].length;
        if (paths[start].id != unknown_id) {
            encoder_emit(e, paths[start].id, word, start, end);
            continue;
        }
        while (end < length && paths[end].id == unknown_id)
            end += paths[end].length;
        emit_unknown(e, word, start, end);
    }
}
