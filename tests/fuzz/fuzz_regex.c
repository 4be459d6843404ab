/* A pattern, and after the first newline a text. Matching the whole text and searching it must
 * agree, though they are different programs. */
#include <string.h>

#include "ir/graph/evaluate.h"
#include "ir/ops/text/regex.h"
#include "ir/ops/text/regex_syntax.h"
#include "ir/ops/text/strings.h"
#include "tests/fuzz/trial.h"

/* The automaton's time for a character grows with the square of the pattern. */
enum { LONGEST_TEXT = 24 };

static void match_both_ways(String input)
{
    Arena *arena = json_arena();
    const char *newline = memchr(input.bytes, '\n', input.length);
    String pattern = {input.bytes, newline ? (size_t)(newline - input.bytes) : input.length};
    String text = {"", 0};
    if (newline)
        text = (String){newline + 1, MIN(input.length - pattern.length - 1, LONGEST_TEXT)};
    const Regex *whole = regex_compile(arena, pattern, REGEX_WHOLE);
    const Regex *anywhere = regex_compile(arena, pattern, REGEX_SEARCH);
    regex_translate(arena, pattern); /* raises outside RE2's syntax, where nothing is promised */
    utf8_length(text);

    EvalHost host = reference_host(arena, arena);
    Eval call = {.host = &host};
    Matcher *matcher = matcher_new(&call);
    bool matches = regex_matches(matcher, whole, text);
    String longest;
    regex_start_search(matcher, anywhere, text);
    if (matches != (regex_search(matcher, 0, &longest) && longest.length == text.length))
        raise_error(ERR_INTERNAL, "a whole match and a search disagree");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return try_text(match_both_ways, data, size);
}
