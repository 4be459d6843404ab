/* Regular expressions over UTF-8, with RE2's syntax and meaning. Like RE2's, a match takes time in
 * proportion to the text. Everything here may raise.
 *
 * A pattern that RE2 refuses and PCRE2 takes, such as one that looks ahead, has PCRE2's meaning,
 * and a limit on its steps and memory. */
#pragma once

#include "ir/graph/op.h"

typedef struct Regex Regex;

/* A pattern is compiled either for regex_matches or for regex_search. */
typedef enum { REGEX_WHOLE, REGEX_SEARCH } RegexUse;
const Regex *regex_compile(Arena *arena, String pattern, RegexUse use);

/* One evaluation's working memory, good for any pattern. */
typedef struct Matcher Matcher;
Matcher *matcher_new(const Eval *call);

/* The text must be valid UTF-8. */
bool regex_matches(Matcher *matcher, const Regex *regex, String text);

/* Any number of searches may follow one start. */
void regex_start_search(Matcher *matcher, const Regex *regex, String text);
/* The leftmost longest match that starts at `from` or later. */
bool regex_search(Matcher *matcher, size_t from, String *match);
