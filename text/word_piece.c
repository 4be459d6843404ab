#include "text/encoder.h"

/* The longest piece first. If that leads nowhere, the whole word is unknown. */
void word_piece_encode(Encoder *e, const Aligned *word)
{
    const Tokenizer *t = e->tokenizer;
    String text = word->text;
    size_t at = 0, longest = (size_t)t->longest_word;
    int count_before = e->found.count;
    bool is_known = text.length <= longest || point_count(text) <= longest;
    while (is_known && at < text.length) {
        TrieMatch match = trie_longest(&t->vocabulary, at ? t->after_prefix : TRIE_ROOT,
                                       substring(text, at, text.length));
        work_spend(&e->work, match.bytes_read);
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
