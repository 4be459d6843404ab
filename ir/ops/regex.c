#include "ir/ops/regex.h"

#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum {
    MATCH_STEPS = 10 * 1000 * 1000,
    MATCH_HEAP_KIB = 64 * 1024,
    MATCH_DEPTH = 1000, /* of the automaton's recursion, which is on the stack */
    /* The limit on steps holds for each starting place, so a search polls after this many. */
    SEARCH_WINDOW = 64,
    AUTOMATON_INTS = 8192,
};

struct Regex {
    pcre2_code *code;
    /* Backtracking takes the first match that works. Only with alternatives or optional parts is
     * that not the longest, and then the slower automaton has to search. */
    bool needs_automaton;
};

struct Matcher {
    const Eval *call;
    pcre2_match_context *limits, *automaton_limits;
    pcre2_match_data *found;
    int *automaton;
};

static void *allocate(size_t bytes, void *context)
{
    (void)context;
    return mem_alloc(bytes);
}

static void release(void *memory, void *context)
{
    (void)context;
    mem_free(memory);
}

static void free_code(void *code)
{
    pcre2_code_free(code);
}

static void free_match_data(void *data)
{
    pcre2_match_data_free(data);
}

/* PCRE2's contexts are single blocks from the allocator above. */
static void *kept(Arena *arena, void *object, void (*cleanup)(void *))
{
    if (!object)
        raise_error(ERR_NO_MEMORY, "out of memory for a regular expression");
    arena_defer(arena, cleanup, object);
    return object;
}

static pcre2_general_context *allocator_in(Arena *arena)
{
    return kept(arena, pcre2_general_context_create(allocate, release, NULL), mem_free);
}

static PCRE2_SPTR units_of(String text)
{
    return (PCRE2_SPTR)(text.bytes ? text.bytes : "");
}

static _Noreturn void raise_pcre(ErrorKind kind, const char *what, int code)
{
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(code, reason, sizeof reason);
    bool no_memory = code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED;
    raise_error(no_memory ? ERR_NO_MEMORY : kind, "%s: %s", what, (const char *)reason);
}

const Regex *regex_compile(Arena *arena, String pattern, RegexUse use)
{
    pcre2_compile_context *context =
        kept(arena, pcre2_compile_context_create(allocator_in(arena)), mem_free);
    uint32_t options =
        PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_NEVER_BACKSLASH_C |
        (use == REGEX_WHOLE ? PCRE2_ANCHORED | PCRE2_ENDANCHORED : PCRE2_USE_OFFSET_LIMIT);
    Regex *regex = ARENA_NEW(arena, Regex, 1);
    PCRE2_SPTR units = units_of(pattern);
    int code;
    PCRE2_SIZE offset;
    regex->code = pcre2_compile(units, pattern.length, options, &code, &offset, context);
    if (!regex->code)
        raise_pcre(ERR_INVALID, arena_printf(arena, "bad regular expression '%.200s'", units),
                   code);
    arena_defer(arena, free_code, regex->code);
    regex->needs_automaton = use == REGEX_SEARCH && strpbrk((const char *)units, "|?");
    if (!regex->needs_automaton)
        pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE); /* If it cannot, PCRE2 interprets. */
    return regex;
}

Matcher *matcher_new(const Eval *call)
{
    Arena *arena = call->host->scratch;
    pcre2_general_context *allocator = allocator_in(arena);
    Matcher *matcher = ARENA_NEW(arena, Matcher, 1);
    matcher->call = call;
    matcher->found = kept(arena, pcre2_match_data_create(1, allocator), free_match_data);
    matcher->limits = kept(arena, pcre2_match_context_create(allocator), mem_free);
    pcre2_set_match_limit(matcher->limits, MATCH_STEPS);
    pcre2_set_heap_limit(matcher->limits, MATCH_HEAP_KIB);
    return matcher;
}

static int run_automaton(Matcher *matcher, const Regex *regex, String text, size_t from,
                         size_t last)
{
    if (!matcher->automaton) {
        Arena *arena = matcher->call->host->scratch;
        matcher->automaton = arena_buffer(arena, AUTOMATON_INTS, sizeof(int));
        matcher->automaton_limits =
            kept(arena, pcre2_match_context_copy(matcher->limits), mem_free);
        pcre2_set_depth_limit(matcher->automaton_limits, MATCH_DEPTH);
    }
    pcre2_set_offset_limit(matcher->automaton_limits, last);
    return pcre2_dfa_match(regex->code, units_of(text), text.length, from, PCRE2_NO_UTF_CHECK,
                           matcher->found, matcher->automaton_limits, matcher->automaton,
                           AUTOMATON_INTS);
}

static int run_backtracking(Matcher *matcher, const Regex *regex, String text, size_t from,
                            uint32_t options)
{
    return pcre2_match(regex->code, units_of(text), text.length, from, PCRE2_NO_UTF_CHECK | options,
                       matcher->found, matcher->limits);
}

/* Whether a match starts between `from` and `last`. */
static bool run(Matcher *matcher, const Regex *regex, String text, size_t from, size_t last)
{
    eval_poll(matcher->call);
    pcre2_set_offset_limit(matcher->limits, last);
    int code = regex->needs_automaton ? run_automaton(matcher, regex, text, from, last)
                                      : run_backtracking(matcher, regex, text, from, 0);
    if (code == PCRE2_ERROR_JIT_STACKLIMIT)
        code = run_backtracking(matcher, regex, text, from, PCRE2_NO_JIT);
    if (code < 0 && code != PCRE2_ERROR_NOMATCH)
        raise_pcre(ERR_TOO_LARGE, "the regular expression is too costly on this text", code);
    return code >= 0;
}

bool regex_matches(Matcher *matcher, const Regex *regex, String text)
{
    return run(matcher, regex, text, 0, PCRE2_UNSET);
}

bool regex_search(Matcher *matcher, const Regex *regex, String text, size_t from, String *match)
{
    while (from <= text.length) {
        size_t next = from + SEARCH_WINDOW;
        while (next < text.length && (text.bytes[next] & 0xC0) == 0x80)
            next++;
        if (run(matcher, regex, text, from, next - 1)) {
            const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(matcher->found);
            *match = (String){(const char *)units_of(text) + ends[0], ends[1] - ends[0]};
            return true;
        }
        from = next;
    }
    return false;
}
