#include "text/pattern.h"

#include "text/points.h"

typedef enum { SPACE, LETTER, NUMBER, OTHER } PointClass;

static inline PointClass gpt2_class(int32_t point)
{
    return is_letter(point)        ? LETTER
           : is_white_space(point) ? SPACE
           : is_numeric(point)     ? NUMBER
                                   : OTHER;
}

static inline PointClass word_class(int32_t point)
{
    return is_word_point(point) ? LETTER : is_white_space(point) ? SPACE : OTHER;
}

/* Where the points of the same class as the one at `at` end. */
static inline size_t end_of_run(String text, size_t at, PointClass (*class_of)(int32_t))
{
    PointClass class = class_of(point_next(text.bytes, &at));
    for (size_t next = at; at < text.length && class_of(point_next(text.bytes, &next)) == class;)
        at = next;
    return at;
}

/* 's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+ */
static size_t end_of_gpt2_word(String text, size_t at)
{
    static const char contractions[][4] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; text.bytes[at] == '\'' && i < COUNT_OF(contractions); i++) {
        String ending = {contractions[i], strlen(contractions[i])};
        if (starts_with(substring(text, at, text.length), ending))
            return at + ending.length;
    }
    size_t body = at + (text.bytes[at] == ' ' && at + 1 < text.length);
    if (!is_white_space(point_at(text.bytes, body)))
        return end_of_run(text, body, gpt2_class);
    size_t end = end_of_run(text, at, gpt2_class), last = end;
    point_previous(text.bytes, &last);
    return end < text.length && last > at ? last : end;
}

static bool found(Search *search, size_t start, size_t end)
{
    search->start = start;
    search->end = end;
    return true;
}

static inline bool find_point(Search *search, size_t at, bool (*is_wanted)(int32_t))
{
    for (size_t next = at; at < search->text.length; at = next)
        if (is_wanted(point_next(search->text.bytes, &next)))
            return found(search, at, next);
    return false;
}

static bool find_literal(Search *search, size_t from, String literal)
{
    String text = search->text;
    if (!literal.length)
        return found(search, from, from);
    const char *place =
        memmem(text.bytes + from, text.length - from, literal.bytes, literal.length);
    size_t start = place ? (size_t)(place - text.bytes) : 0;
    return place && found(search, start, start + literal.length);
}

static bool is_not_white_space(int32_t point)
{
    return !is_white_space(point);
}

static bool find(Work *work, Search *search, size_t from)
{
    String text = search->text;
    switch (search->pattern->kind) {
    case PATTERN_LITERAL:
        return find_literal(search, from, search->pattern->literal);
    case PATTERN_REGEX:
        return regex_find(work, search, from);
    case PATTERN_WHITE_SPACE:
        return find_point(search, from, is_white_space);
    case PATTERN_PUNCTUATION:
        return find_point(search, from, is_punctuation);
    case PATTERN_NUMERIC:
        return find_point(search, from, is_digit);
    case PATTERN_SPACES:
        if (!find_literal(search, from, LITERAL("  ")))
            return false;
        while (search->end < text.length && text.bytes[search->end] == ' ')
            search->end++;
        return true;
    case PATTERN_WORDS:
        return find_point(search, from, is_not_white_space) &&
               found(search, search->start, end_of_run(text, search->start, word_class));
    case PATTERN_GPT2_WORDS:
        return from < text.length && found(search, from, end_of_gpt2_word(text, from));
    }
    return false;
}

bool search_next(Work *work, Search *search)
{
    String text = search->text;
    size_t from = search->end;
    bool has_next = text.length && find(work, search, from);
    /* An empty match does not count where the last one ended. */
    if (has_next && search->has_matched && search->end == from)
        has_next = from < text.length && find(work, search, from + point_size(text.bytes[from]));
    work_spend(work, (has_next ? search->end : text.length) - from + 1);
    return search->has_matched = has_next;
}
