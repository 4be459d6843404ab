#include "text/encoder.h"

static TrieMatch longest_piece(Encoder *e, const Aligned *word, size_t start)
{
    const Tokenizer *t = e->tokenizer;
    for (size_t end = word->text.length;; end--) {
        TrieMatch match = trie_longest(&t->vocabulary, start ? t->after_prefix : TRIE_ROOT,
                                       substring(word->text, start, end));
        work_spend(&e->work, match.bytes_read);
        end = start + match.length;
        if (!encoder_forbids(e, match.value, word, start, end))
            return match;
    }
}

/* The longest piece first. If that leads nowhere, the whole word is unknown. */
void word_piece_encode(Encoder *e, const Aligned *word)
{
    const Tokenizer *t = e->tokenizer;
    String text = word->text;
    size_t at = 0, longest = (size_t)t->longest_word;
    int count_before = e->found.count;
    bool is_known = text.length <= longest || point_count(text) <= longest;
    while (is_known && at < text.length) {
        TrieMatch match = longest_piece(e, word, at);
        is_known = match.value >= 0;
        if (is_known)
            encoder_emit(e, match.value, word, at, at + match.length);
        at += match.length;
    }
    if (!is_known) {
        e->found.count = count_before;
        encoder_emit(e, encoder_unknown_id(e), word, 0, text.length);
    }
}
