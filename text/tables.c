/* Builds and reads the tables of pieces, and works out what the steps allow. */
#include <math.h>
#include <stdio.h>

#include "text/steps.h"

enum { UNKNOWN_PENALTY = 10 };

int32_t tokenizer_size(const Tokenizer *t)
{
    return t->size;
}

int32_t tokenizer_id(const Tokenizer *t, String piece)
{
    int32_t place = trie_find(&t->added_by_content, piece);
    return place >= 0 ? t->added.items[place].id : trie_find(&t->vocabulary, piece);
}

String tokenizer_piece(const Tokenizer *t, int32_t id)
{
    if (id < 0 || id >= t->size || !t->piece_flags[id])
        return (String){0};
    return (String){t->piece_bytes + t->piece_starts[id],
                    t->piece_starts[id + 1] - t->piece_starts[id]};
}

/* Whether a step leaves "ab cd" as letters, a space and letters, and makes the same of all before
 * that space whatever follows it. */
static bool spares_plain_spaces(const TextStep *step)
{
    if (step->kind == STEP_CHARSMAP) {
        for (int c = ' '; c <= 'z'; c++)
            if ((c == ' ' || is_ascii_letter(c)) &&
                charsmap_find(step->text, (String){&(char){(char)c}, 1}).bytes)
                return false;
    } else if (step->kind == STEP_REPLACE) {
        String literal = step->pattern.literal;
        for (size_t at = 0; at < literal.length; at++)
            if (literal.bytes[at] == ' ' || is_ascii_letter(literal.bytes[at]))
                return false;
        return literal.length || step->pattern.kind == PATTERN_SPACES;
    }
    return step->kind != STEP_SPELL_BYTES;
}

/* Whether a word always ends at such a space. */
static bool splits_at_plain_spaces(const TextSteps *steps)
{
    String space = LITERAL(" ");
    for (int i = 0; i < steps->count; i++) {
        const TextStep *step = &steps->items[i];
        PatternKind kind = step->pattern.kind;
        bool is_space = kind == PATTERN_LITERAL && is_same(step->pattern.literal, space);
        if (step->kind == STEP_REPLACE && is_space)
            space = step->text;
        else if (step->kind == STEP_SPLIT && kind != PATTERN_PUNCTUATION && kind != PATTERN_NUMERIC)
            return is_space ? step->behavior == SPLIT_MERGED_WITH_NEXT && !step->inverts &&
                                  space.length && !is_ascii_letter(space.bytes[0])
                            : is_same(space, LITERAL(" ")) && kind != PATTERN_LITERAL &&
                                  kind != PATTERN_REGEX && kind != PATTERN_SPACES;
        else if (step->kind != STEP_PREPEND &&
                 (step->kind != STEP_SPLIT || !is_same(space, LITERAL(" "))))
            return false;
    }
    return false;
}

static bool may_cross_plain_space(const AddedToken *token, String content)
{
    for (size_t at = 0; at < content.length; at++)
        if (is_ascii_letter(content.bytes[at]) &&
            (at + 1 < content.length ? content.bytes[at + 1] == ' ' : token->strips_right))
            return true;
    return false;
}

static void study_steps(Tokenizer *t)
{
    t->ends_words_at_spaces = splits_at_plain_spaces(&t->pre_tokenizer);
    for (int i = 0; i < t->normalizer.count; i++)
        t->ends_words_at_spaces &= spares_plain_spaces(&t->normalizer.items[i]);
    for (int i = 0; i < t->pre_tokenizer.count; i++)
        t->needs_spans |= t->pre_tokenizer.items[i].when == PREPEND_IF_ABSENT_AT_START;
}

/* The library goes by the order of the added tokens, whatever ids the file gives them. */
static void number_added_tokens(Arena *arena, Arena *scratch, Tokenizer *t)
{
    String *contents = ARENA_NEW(scratch, String, t->added.count);
    for (int i = 0; i < t->added.count; i++) {
        contents[i] = t->added.items[i].content;
        t->added.items[i].id = trie_find(&t->vocabulary, contents[i]);
    }
    trie_build(arena, &t->added_by_content, contents, t->added.count);
    for (int i = 0; i < t->added.count; i++) {
        AddedToken *last = &t->added.items[trie_find(&t->added_by_content, contents[i])];
        last->id = last->id < 0 ? t->size++ : last->id;
        t->added.items[i].id = last->id;
    }
}

/* Also puts each among the pieces. */
static void index_added_tokens(Arena *arena, Arena *scratch, Tokenizer *t, String *pieces)
{
    String *raw = ARENA_NEW(scratch, String, t->added.count);
    String *normalized = ARENA_NEW(scratch, String, t->added.count);
    size_t bytes = 0;
    for (int i = 0; i < t->added.count; i++)
        bytes += t->added.items[i].content.length;
    Work work = work_for(scratch, bytes);
    StepMemory memory = {0};
    for (int i = 0; i < t->added.count; i++) {
        const AddedToken *token = &t->added.items[i];
        Aligned form = {token->content};
        if (trie_find(&t->added_by_content, token->content) != i)
            continue;
        if (token->is_normalized) {
            form = steps_run(&work, &memory, t->normalizer.items, t->normalizer.count, form, false);
            form.text.bytes = arena_string(scratch, form.text.bytes, form.text.length);
        }
        pieces[token->id] = (token->is_normalized ? normalized : raw)[i] = form.text;
        t->ends_words_at_spaces &= !may_cross_plain_space(token, form.text);
    }
    trie_build(arena, &t->added_raw, raw, t->added.count);
    trie_build(arena, &t->added_normalized, normalized, t->added.count);
}

static void pack_pieces(Arena *arena, Tokenizer *t, const String *pieces)
{
    uint32_t *starts = ARENA_NEW(arena, uint32_t, t->size + 1);
    uint8_t *flags = ARENA_NEW(arena, uint8_t, t->size);
    /* The tries have bounded the sum. */
    for (int32_t id = 0; id < t->size; id++)
        starts[id + 1] = starts[id] + (uint32_t)pieces[id].length;
    char *bytes = arena_buffer(arena, starts[t->size] + 1, 1);
    for (int32_t id = 0; id < t->size; id++) {
        if (!pieces[id].bytes)
            continue;
        memcpy(bytes + starts[id], pieces[id].bytes, pieces[id].length);
        flags[id] = PIECE_EXISTS;
    }
    for (int i = 0; i < t->added.count; i++)
        flags[t->added.items[i].id] |= t->added.items[i].is_special ? PIECE_SPECIAL : 0;
    t->piece_bytes = bytes;
    t->piece_starts = starts;
    t->piece_flags = flags;
}

void tokenizer_set_pieces(Arena *arena, Tokenizer *t, const String *pieces, int count)
{
    trie_build(arena, &t->vocabulary, pieces, count);
    t->after_prefix = trie_walk(&t->vocabulary, TRIE_ROOT, t->prefix);
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        size_t length = (size_t)snprintf(name, sizeof name, "<0x%02X>", byte);
        t->byte_ids[byte] = trie_find(&t->vocabulary, (String){name, length});
    }
    double lowest = INFINITY;
    for (int id = 0; t->scores && id < count; id++)
        lowest = MIN(lowest, t->scores[id]);
    t->unknown_score = lowest - UNKNOWN_PENALTY;
    study_steps(t);

    Arena *scratch = arena_child(arena);
    t->size = count;
    number_added_tokens(arena, scratch, t);
    String *all = ARENA_NEW(scratch, String, t->size);
    memcpy(all, pieces, (size_t)count * sizeof *all);
    index_added_tokens(arena, scratch, t, all);
    pack_pieces(arena, t, all);
    arena_free(scratch);
}
