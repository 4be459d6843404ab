/* The pipeline runs depth first: a word goes all the way to its tokens before the next is looked
 * for. So no list of words is ever held, and it can stop as soon as it has enough. */
#include "text/encoder.h"

enum { LIKELY_BYTES_PER_TOKEN = 8 };

static bool is_trimmed(int32_t point)
{
    return point == point_of_byte(' ') || is_white_space(point);
}

static void emit(Encoder *e, int32_t id, const Aligned *word, size_t start, size_t end, String text)
{
    Found found = {id};
    if (e->aligns)
        found.span = (Span){aligned_span(word, start).start, aligned_span(word, end - 1).end};
    if (e->trims) {
        for (size_t at = 0; at < text.length && is_trimmed(point_next(text.bytes, &at));)
            found.leading_spaces++;
        for (size_t at = text.length; at && is_trimmed(point_previous(text.bytes, &at));)
            found.trailing_spaces++;
    }
    work_spend(&e->work, 4 + found.leading_spaces + found.trailing_spaces);
    vec_push(e->work.arena, &e->found, found);
}

void encoder_emit(Encoder *e, int32_t id, const Aligned *word, size_t start, size_t end)
{
    emit(e, id, word, start, end, e->trims ? tokenizer_piece(e->tokenizer, id) : (String){0});
}

int32_t encoder_unknown_id(const Encoder *e)
{
    require(e->tokenizer->unknown_id >= 0,
            "the text has something that is not in the vocabulary, and the tokenizer has no token "
            "for the unknown");
    return e->tokenizer->unknown_id;
}

bool encoder_sees_plain(Encoder *e, const Aligned *text, size_t start, size_t end)
{
    if (!e->is_plain)
        return false;
    size_t first = aligned_span(text, start).start, last = aligned_span(text, end - 1).end;
    work_spend(&e->work, last > first ? last - first : 0);
    return last > first && memchr(e->is_plain + first, true, last - first);
}

static void encode_word(Encoder *e, const Aligned *word)
{
    const Tokenizer *t = e->tokenizer;
    bool tries_whole = t->model == MODEL_WORD_LEVEL || t->ignores_merges;
    int32_t id = tries_whole ? trie_find(&t->vocabulary, word->text) : -1;
    if (encoder_forbids(e, id, word, 0, word->text.length))
        id = -1;
    if (id >= 0 || t->model == MODEL_WORD_LEVEL)
        encoder_emit(e, id < 0 ? encoder_unknown_id(e) : id, word, 0, word->text.length);
    else if (t->model == MODEL_WORD_PIECE)
        word_piece_encode(e, word);
    else if (t->model == MODEL_BPE)
        bpe_encode(e, word);
    else
        unigram_encode(e, word);
}

static void pre_tokenize(Encoder *e, int first_step, Aligned text);

/* Takes the matches and the gaps between them in turn, and joins or drops them. */
typedef struct {
    Encoder *encoder;
    const Aligned *whole;
    SplitBehavior behavior;
    int next_step;
    size_t start, end; /* of the word so far */
    bool was_match;
} Splitter;

static inline void flush(Splitter *s)
{
    if (s->end > s->start && !(s->behavior == SPLIT_REMOVED && s->was_match))
        pre_tokenize(s->encoder, s->next_step, aligned_slice(s->whole, s->start, s->end));
    s->start = s->end;
}

static inline void take_until(Splitter *s, size_t end, bool is_match)
{
    bool joins = s->behavior == SPLIT_CONTIGUOUS             ? is_match == s->was_match
                 : s->behavior == SPLIT_MERGED_WITH_PREVIOUS ? is_match && !s->was_match
                 : s->behavior == SPLIT_MERGED_WITH_NEXT     ? !is_match && s->was_match
                                                             : false;
    if (!joins)
        flush(s);
    s->end = end;
    s->was_match = is_match;
}

/* It recurses once for each step that splits, of at most MOST_STEPS. */
static void pre_tokenize(Encoder *e, int first_step, Aligned text)
{
    const TextSteps *steps = &e->tokenizer->pre_tokenizer;
    int split = first_step;
    while (split < steps->count && steps->items[split].kind != STEP_SPLIT)
        split++;
    if (split > first_step)
        text = steps_run(&e->work, &e->memories[first_step], steps->items + first_step,
                         split - first_step, text, e->aligns);
    if (!text.text.length || encoder_has_enough(e))
        return;
    if (split == steps->count) {
        encode_word(e, &text);
        return;
    }
    const TextStep *step = &steps->items[split];
    Splitter s = {e, &text, step->behavior, split + 1};
    for (Search search = {&step->pattern, text.text}; search_next(&e->work, &search);) {
        if (search.start > s.end)
            take_until(&s, search.start, step->inverts);
        take_until(&s, search.end, !step->inverts);
        if (encoder_has_enough(e))
            return;
    }
    if (s.end < text.text.length)
        take_until(&s, text.text.length, step->inverts);
    flush(&s);
}

static bool stands_alone(String text, size_t start, size_t end)
{
    return (start == 0 || !is_word_point(point_previous(text.bytes, &start))) &&
           (end == text.length || !is_word_point(point_at(text.bytes, end)));
}

/* What a normalizer puts before a token's content is no part of it: it may be a plain space. */
static bool forbids_added(Encoder *e, const AddedToken *token, const Aligned *whole, size_t start,
                          size_t end)
{
    size_t length = token->content.length;
    if (length && end - start > length &&
        is_same(substring(whole->text, end - length, end), token->content))
        start = end - length;
    return encoder_forbids(e, token->id, whole, start, end);
}

static TrieMatch longest_added(Encoder *e, const Trie *trie, const Aligned *whole, size_t start)
{
    for (size_t end = whole->text.length;; end--) {
        TrieMatch match = trie_longest(trie, TRIE_ROOT, substring(whole->text, start, end));
        work_spend(&e->work, match.bytes_read);
        end = start + match.length;
        if (match.value < 0 ||
            !forbids_added(e, &e->tokenizer->added.items[match.value], whole, start, end))
            return match;
    }
}

/* Emits the added tokens of a trie, and hands on what lies between them. */
static void cut_out_added(Encoder *e, const Trie *trie, const Aligned *whole,
                          void (*encode_between)(Encoder *, Aligned))
{
    String text = whole->text;
    size_t done = 0;
    for (size_t at = 0; at < text.length && !encoder_has_enough(e);) {
        if (!trie->after_root[(uint8_t)text.bytes[at]]) {
            at++;
            continue;
        }
        TrieMatch match = longest_added(e, trie, whole, at);
        size_t start = at, end = at + match.length;
        at = MAX(end, at + 1);
        const AddedToken *token = match.value < 0 ? NULL : &e->tokenizer->added.items[match.value];
        if (!token || (token->is_single_word && !stands_alone(text, start, end)))
            continue;
        if (token->strips_left) {
            for (size_t i = start; start > done && is_white_space(point_previous(text.bytes, &i));)
                start = i;
            start = MAX(start, done);
        }
        if (token->strips_right)
            for (size_t i = end; end < text.length && is_white_space(point_next(text.bytes, &i));)
                end = i;
        work_spend(&e->work, end - at);
        if (done < start)
            encode_between(e, aligned_slice(whole, done, start));
        if (start < end && !encoder_has_enough(e))
            emit(e, token->id, whole, start, end, substring(text, start, end));
        done = end;
    }
    if (done < text.length && !encoder_has_enough(e))
        encode_between(e, aligned_slice(whole, done, text.length));
}

static void encode_normalized(Encoder *e, Aligned text)
{
    pre_tokenize(e, 0, text);
}

static void encode_raw(Encoder *e, Aligned text)
{
    const Tokenizer *t = e->tokenizer;
    text = steps_run(&e->work, &e->memories[t->pre_tokenizer.count], t->normalizer.items,
                     t->normalizer.count, text, e->aligns);
    cut_out_added(e, &t->added_normalized, &text, encode_normalized);
}

/* The first space from `at` on that has two ASCII letters on each side, or the end. */
static size_t next_plain_space(String text, size_t at)
{
    for (const char *b = text.bytes; at + 2 < text.length; at++)
        if (b[at] == ' ' && is_ascii_letter(b[at - 2]) && is_ascii_letter(b[at - 1]) &&
            is_ascii_letter(b[at + 1]) && is_ascii_letter(b[at + 2]))
            return at;
    return text.length;
}

/* Normalizing is not lazy. So where the tokens of a text's start are the start of its tokens, this
 * tries a start that is likely to have enough, and then longer ones. */
FoundTokens encoder_run(Encoder *e, String text, const bool *is_plain, int wanted)
{
    const Tokenizer *t = e->tokenizer;
    e->found = (FoundTokens){0};
    e->is_plain = is_plain;
    e->wanted = wanted;
    for (size_t end = (size_t)wanted * LIKELY_BYTES_PER_TOKEN;; end *= 4) {
        end = t->ends_words_at_spaces ? next_plain_space(text, end) : text.length;
        e->found.count = 0;
        cut_out_added(e, &t->added_raw, &(Aligned){{text.bytes, end}}, encode_raw);
        if (end == text.length || encoder_has_enough(e))
            return e->found;
    }
}
