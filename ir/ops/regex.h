/* Regular expressions over UTF-8, in RE2's dialect as far as PCRE2 can be set to it. A match has
 * limits on its steps and memory. Everything here may raise. */
#pragma once

#include "ir/op.h"

typedef struct Regex Regex;

/* A pattern is compiled either for regex_matches or for regex_search. */
typedef enum { REGEX_WHOLE, REGEX_SEARCH } RegexUse;
const Regex *regex_compile(Arena *arena, String pattern, RegexUse use);

/* One evaluation's working memory, good for any pattern. */
typedef struct Matcher Matcher;
Matcher *matcher_new(const Eval *call);

/* For both, the text must be valid UTF-8. */
bool regex_matches(Matcher *matcher, const Regex *regex, String text);
/* The leftmost longest match that starts at `from` or later. */
bool regex_search(Matcher *matcher, const Regex *regex, String text, size_t from, String *match);
