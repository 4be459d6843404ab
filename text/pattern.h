/* What a text is split at, and what is replaced in it. */
#pragma once

#include "ir/support/string.h"
#include "text/work.h"

typedef enum {
    PATTERN_LITERAL,
    PATTERN_REGEX,
    /* One point. */
    PATTERN_WHITE_SPACE,
    PATTERN_PUNCTUATION,
    PATTERN_NUMERIC,
    /* The regular expressions that most tokenizers have, written out for speed. */
    PATTERN_SPACES,     /* " {2,}" */
    PATTERN_WORDS,      /* \w+|[^\w\s]+ */
    PATTERN_GPT2_WORDS, /* ByteLevel's */
} PatternKind;

typedef struct {
    PatternKind kind;
    String literal;
    const struct Regex *regex;
} Pattern;

/* From Oniguruma's dialect. */
Pattern pattern_of_regex(Arena *arena, String source);

/* Goes through the matches, which may be empty. Begin with all but the first two members zero. */
typedef struct {
    const Pattern *pattern;
    String text;
    size_t start, end;
    bool has_matched;
} Search;

bool search_next(Work *work, Search *search);

/* The first match at or after `from`, for search_next. */
bool regex_find(Work *work, Search *search, size_t from);
