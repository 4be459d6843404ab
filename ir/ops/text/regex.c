/* Backtracking is quickest, but may take any time, so it gets steps in proportion to the text.
 * When those run out, PCRE2's automaton reads the text once, backward, and marks every place at
 * which a match starts. */
#include "ir/ops/text/regex.h"

#include <string.h>

#include "ir/ops/text/regex_pcre.h"
#include "ir/ops/text/regex_syntax.h"
#include "ir/ops/text/strings.h"

enum {
    FREE_STEPS = 1024, /* for each search, before it draws on the text's allowance */
    STEPS_PER_BYTE = 64,
    MOST_STEPS = 10 * 1000 * 1000, /* at once, since nothing polls meanwhile */
    MOST_HEAP_KIB = 64 * 1024,
    MOST_DEPTH = 1000, /* of the automaton's recursion, which is on the stack */
    MOST_TRANSLATION_BYTES = 64 << 20,
    FIRST_WORKSPACE_INTS = 4096,
    LONG_TEXT_BYTES = 64 * 1024,
    CALLOUT_WORK = 64,
};

/* The numbers of the callouts in `starts`. */
enum { ON_CHARACTER = 1, ON_START = 2 };

struct Regex {
    pcre2_code *first;   /* for backtracking: the first match from a place on */
    pcre2_code *starts;  /* for the automaton, on the reversed text; NULL outside RE2's syntax */
    pcre2_code *longest; /* for the automaton: the longest match at a place; only to search */
    pcre2_code *watched; /* `longest` with a callout at each item, which is slower but can stop */
    bool first_is_longest;
};

struct Matcher {
    const Eval *call;
    pcre2_match_context *backtracking, *automaton;
    pcre2_match_data *found;
    int *workspace;
    size_t workspace_ints;

    const Regex *regex;
    String text;
    size_t allowance; /* of steps */
    Arena *text_memory;
    bool *is_start; /* by offset, once the automaton has run */
};

typedef struct {
    Arena *arena, *scratch;
    String pattern;
    RegexUse use;
    Regex *regex;
} Compilation;

/* The optimizations left out would do work that no step counts, and skip callouts. */
static const uint32_t translation_options =
    PCRE2_ANCHORED | PCRE2_DOTALL | PCRE2_NO_AUTO_POSSESS | PCRE2_NO_START_OPTIMIZE;

typedef struct {
    Arena *arena;
    String pattern;
    uint32_t options;
    pcre2_code *code;
} Watching;

static void compile_watched(void *context)
{
    Watching *w = context;
    w->code = pcre_code(w->arena, w->pattern, w->options | PCRE2_AUTO_CALLOUT);
}

/* Gives `plain` if the callouts make the pattern too large for PCRE2. */
static pcre2_code *watched_form(Arena *arena, String pattern, uint32_t options, pcre2_code *plain)
{
    Watching w = {arena, pattern, options, plain};
    Error err;
    if (!attempt(compile_watched, &w, &err) && err.kind == ERR_NO_MEMORY)
        raise_again(&err);
    return w.code;
}

static pcre2_code *compile_between(const Compilation *c, const char *before, const char *translated,
                                   const char *after)
{
    const char *whole = arena_printf(c->scratch, "%s%s%s", before, translated, after);
    return pcre_code(c->arena, (String){whole, strlen(whole)}, translation_options);
}

static void compile_as_re2(void *context)
{
    const Compilation *c = context;
    Translation t = regex_translate(c->scratch, c->pattern);
    Regex regex = {.first_is_longest = t.first_is_longest};
    if (c->use == REGEX_WHOLE) {
        regex.first = compile_between(c, "", t.forward, "\\z");
        regex.starts = compile_between(c, "(?:.(?C1))*(*F)|", t.backward, "\\z(?C2)");
    } else {
        regex.first = compile_between(c, ".*?\\K", t.forward, "");
        regex.starts = compile_between(c, "(?:.(?C1))*", t.backward, "(?C2)");
        regex.longest = compile_between(c, "", t.forward, "");
        regex.watched = watched_form(c->arena, (String){t.forward, strlen(t.forward)},
                                     translation_options, regex.longest);
    }
    *c->regex = regex;
}

static void compile_as_pcre(void *context)
{
    const Compilation *c = context;
    uint32_t options = PCRE2_ANCHORED | PCRE2_DOLLAR_ENDONLY | PCRE2_NEVER_BACKSLASH_C |
                       (c->use == REGEX_WHOLE ? PCRE2_ENDANCHORED : 0);
    /* One step of such a pattern can read the whole text. */
    pcre2_code *code =
        watched_form(c->arena, c->pattern, options, pcre_code(c->arena, c->pattern, options));
    bool has_choice = memchr(c->pattern.bytes, '|', c->pattern.length) ||
                      memchr(c->pattern.bytes, '?', c->pattern.length);
    *c->regex = (Regex){code, NULL, code, code, c->use == REGEX_WHOLE || !has_choice};
}

/* And not a lack of memory or time. */
static bool is_pattern_fault(const Error *err)
{
    return err->kind == ERR_INVALID || err->kind == ERR_UNSUPPORTED;
}

const Regex *regex_compile(Arena *arena, String pattern, RegexUse use)
{
    Budget budget = {"a regular expression", MOST_TRANSLATION_BYTES, ERR_INVALID};
    Arena scratch = {&budget};
    Compilation c = {arena, &scratch, pattern, use, ARENA_NEW(arena, Regex, 1)};
    Error err, second;
    bool compiled = attempt(compile_as_re2, &c, &err);
    arena_free(&scratch);
    if (!compiled && !is_pattern_fault(&err))
        raise_again(&err);
    if (!compiled && !attempt(compile_as_pcre, &c, &second)) {
        fail_within(&err, "bad regular expression '%.*s'", (int)MIN(pattern.length, 200),
                    pattern.bytes);
        raise_again(is_pattern_fault(&second) ? &err : &second);
    }
    pcre2_jit_compile(c.regex->first, PCRE2_JIT_COMPLETE); /* If it cannot, PCRE2 interprets. */
    return c.regex;
}

static int on_callout(pcre2_callout_block *block, void *context)
{
    Matcher *m = context;
    if (stop_due(CALLOUT_WORK + (m->regex->starts ? 0 : m->text.length / 16)))
        return PCRE2_ERROR_CALLOUT;
    if (!m->regex->starts || block->callout_number != ON_START)
        return 0;
    m->is_start[m->text.length - block->current_position] = true;
    return 1; /* ends this path, and the others go on */
}

Matcher *matcher_new(const Eval *call)
{
    Arena *arena = call->host->scratch;
    Matcher *m = ARENA_NEW(arena, Matcher, 1);
    m->call = call;
    m->found = pcre_match_data(arena);
    m->backtracking = pcre_match_context(arena);
    pcre2_set_heap_limit(m->backtracking, MOST_HEAP_KIB);
    pcre2_set_callout(m->backtracking, on_callout, m);
    return m;
}

static void grow_workspace(Matcher *m)
{
    m->workspace_ints = MAX(4 * m->workspace_ints, FIRST_WORKSPACE_INTS);
    m->workspace = arena_buffer(m->call->host->scratch, m->workspace_ints, sizeof(int));
}

static int run_automaton(Matcher *m, const pcre2_code *code, const char *bytes, size_t from)
{
    if (!m->automaton) {
        m->automaton = pcre_match_context(m->call->host->scratch);
        pcre2_set_callout(m->automaton, on_callout, m);
        pcre2_set_heap_limit(m->automaton, MOST_HEAP_KIB);
        pcre2_set_depth_limit(m->automaton, MOST_DEPTH);
        grow_workspace(m);
    }
    pcre2_set_match_limit(m->automaton, m->regex->starts ? UINT32_MAX : MOST_STEPS);
    for (;; grow_workspace(m)) {
        int outcome =
            pcre2_dfa_match(code, (PCRE2_SPTR)bytes, m->text.length, from, PCRE2_NO_UTF_CHECK,
                            m->found, m->automaton, m->workspace, m->workspace_ints);
        if (outcome != PCRE2_ERROR_DFA_WSSIZE || !m->regex->starts)
            return outcome;
    }
}

static int backtrack(Matcher *m, size_t from, size_t steps, uint32_t options)
{
    stop_check((int64_t)steps);
    pcre2_set_match_limit(m->backtracking, (uint32_t)steps);
    return pcre2_match(m->regex->first, (PCRE2_SPTR)m->text.bytes, m->text.length, from,
                       PCRE2_NO_UTF_CHECK | options, m->found, m->backtracking);
}

static bool is_decided(int outcome)
{
    return outcome >= 0 || outcome == PCRE2_ERROR_NOMATCH;
}

/* PCRE2 does not tell how many steps a match took, so each try gets a few times the last one's. */
static int backtrack_within_allowance(Matcher *m, size_t from)
{
    int outcome = backtrack(m, from, FREE_STEPS, 0);
    for (size_t steps = (size_t)4 * FREE_STEPS;
         outcome == PCRE2_ERROR_MATCHLIMIT && steps <= MIN(m->allowance, MOST_STEPS); steps *= 4) {
        m->allowance -= steps;
        outcome = backtrack(m, from, steps, 0);
    }
    return outcome;
}

static bool has_matched(int outcome)
{
    stop_check_found();
    if (!is_decided(outcome))
        raise_pcre(ERR_TOO_LARGE, "the regular expression is too costly on this text: ", outcome);
    return outcome >= 0;
}

static void mark_starts(Matcher *m)
{
    String text = m->text;
    if (!m->text_memory)
        m->text_memory = arena_child(m->call->host->scratch);
    arena_reset(m->text_memory);
    char *reversed = ARENA_NEW(m->text_memory, char, text.length + 1);
    for (size_t at = 0, end; at < text.length; at = end) {
        stop_check(1);
        end = utf8_after(text, at);
        memcpy(reversed + text.length - end, text.bytes + at, end - at);
    }
    m->is_start = ARENA_NEW(m->text_memory, bool, text.length + 1);
    has_matched(run_automaton(m, m->regex->starts, reversed, 0));
}

/* For a pattern outside RE2's syntax, where there is nothing to fall back on. */
static bool pcre_matches_at(Matcher *m, size_t at)
{
    int outcome = m->regex->first_is_longest
                      ? backtrack(m, at, MOST_STEPS, 0)
                      : run_automaton(m, m->regex->longest, m->text.bytes, at);
    if (outcome == PCRE2_ERROR_JIT_STACKLIMIT)
        outcome = backtrack(m, at, MOST_STEPS, PCRE2_NO_JIT);
    return has_matched(outcome);
}

void regex_start_search(Matcher *m, const Regex *regex, String text)
{
    m->regex = regex;
    m->text = text.bytes ? text : (String){"", 0};
    m->allowance = STEPS_PER_BYTE * text.length;
    m->is_start = NULL;
}

bool regex_matches(Matcher *m, const Regex *regex, String text)
{
    regex_start_search(m, regex, text);
    if (!regex->starts)
        return pcre_matches_at(m, 0);

    int outcome = backtrack_within_allowance(m, 0);
    if (is_decided(outcome))
        return outcome >= 0;
    mark_starts(m);
    return m->is_start[0];
}

static bool longest_matches_at(Matcher *m, size_t at)
{
    size_t left = m->text.length - at;
    stop_check(MIN((int64_t)left, FREE_STEPS));
    return has_matched(run_automaton(
        m, left > LONG_TEXT_BYTES ? m->regex->watched : m->regex->longest, m->text.bytes, at));
}

/* Leaves the ends of the match in `found`. */
static bool find(Matcher *m, size_t from)
{
    const Regex *regex = m->regex;
    if (regex->starts && !m->is_start) {
        int outcome = backtrack_within_allowance(m, from);
        if (outcome >= 0 && !regex->first_is_longest)
            return longest_matches_at(m, pcre2_get_ovector_pointer(m->found)[0]);
        if (is_decided(outcome))
            return outcome >= 0;
        mark_starts(m);
    }
    for (size_t at = from; at <= m->text.length; at = utf8_after(m->text, at))
        if (regex->starts ? m->is_start[at] && longest_matches_at(m, at) : pcre_matches_at(m, at))
            return true;
    return false;
}

bool regex_search(Matcher *m, size_t from, String *match)
{
    if (!find(m, from))
        return false;
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(m->found);
    *match = (String){m->text.bytes + ends[0], ends[1] - ends[0]};
    return true;
}
