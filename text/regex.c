/* Runs a tokenizer's regular expressions, which are in Oniguruma's dialect, on PCRE2. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>

#include "ir/support/containers.h"
#include "text/pattern.h"
#include "text/points.h"

enum { LONGEST_SOURCE = 8192, MOST_BACKTRACKING_KIB = 256 << 10 };

typedef struct Regex {
    pcre2_code *code;
    int64_t step_cost;
} Regex;

/* PCRE2 allocates from an arena, so nothing of it needs freeing. */
typedef struct {
    Arena *arena;
    bool has_failed;
    Error err;
} Allocator;

static void *allocate(size_t bytes, void *context)
{
    Allocator *allocator = context;
    void *memory = arena_try_buffer(allocator->arena, bytes, 1, &allocator->err);
    allocator->has_failed |= !memory;
    return memory;
}

static void release(void *memory, void *context)
{
    (void)memory, (void)context;
}

static void *checked(const Allocator *allocator, void *object)
{
    if (allocator->has_failed)
        raise_again(&allocator->err);
    return object;
}

static pcre2_general_context *general_context(Allocator *allocator)
{
    return checked(allocator, pcre2_general_context_create(allocate, release, allocator));
}

/* NULL if it is malformed. */
static pcre2_code *compile(Arena *arena, String pattern, int *fault)
{
    Allocator allocator = {arena};
    pcre2_compile_context *context =
        checked(&allocator, pcre2_compile_context_create(general_context(&allocator)));
    pcre2_set_newline(context, PCRE2_NEWLINE_LF);
    pcre2_set_parens_nest_limit(context, 64);
    /* The callouts count all work, which PCRE2's search for a place to start would escape. */
    uint32_t options =
        PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_AUTO_CALLOUT | PCRE2_NO_START_OPTIMIZE;
    PCRE2_SIZE offset;
    return checked(&allocator, pcre2_compile((PCRE2_SPTR)pattern.bytes, pattern.length, options,
                                             fault, &offset, context));
}

typedef struct {
    Arena *arena;
    const char *source, *at; /* ends in a NUL */
    VEC(char) out;
    int class_depth;
    long largest_count;
} Translation;

static void put(Translation *t, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        vec_push(t->arena, &t->out, text[i]);
}

/* Writes `text` in place of the next `length` bytes. */
static void put_for(Translation *t, size_t length, const char *text)
{
    put(t, text, strlen(text));
    t->at += length;
}

static void pass(Translation *t, size_t length)
{
    put(t, t->at, length);
    t->at += length;
}

_Noreturn static void refuse(const Translation *t, int length)
{
    raise_error(ERR_UNSUPPORTED, "the regular expression '%.200s' has %.*s, which is not supported",
                t->source, length, t->at);
}

/* To PCRE2, \p{Han} also means the punctuation that is used with that script. */
static void translate_property(Translation *t)
{
    int length = (int)strcspn(t->at, "}"), fault;
    if (t->at[2] != '{' || !t->at[length])
        refuse(t, 2);
    int name = 3 + (t->at[3] == '^');
    const char *script =
        arena_printf(t->arena, "%.*ssc:%.*s}", name, t->at, length - name, t->at + name);
    if (compile(t->arena, (String){script, strlen(script)}, &fault))
        put_for(t, (size_t)length + 1, script);
    else
        pass(t, (size_t)length + 1);
}

#define WORD_MEMBERS "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}"
/* Outside brackets, Oniguruma takes Latin-1's superscripts and fractions too. */
#define WORD_OR_LATIN WORD_MEMBERS "\\xB2\\xB3\\xB9\\xBC-\\xBE"
#define WORD "[" WORD_OR_LATIN "]"

static void translate_escape(Translation *t)
{
    static const struct {
        char letter;
        const char *outside, *inside; /* brackets */
    } meanings[] = {
        {'s', "\\p{White_Space}", "\\p{White_Space}"},
        {'S', "\\P{White_Space}", "\\P{White_Space}"},
        {'w', WORD, WORD_MEMBERS},
        {'W', "[^" WORD_OR_LATIN "]", NULL},
        {'b', "(?:(?<=" WORD ")(?!" WORD ")|(?<!" WORD ")(?=" WORD "))", "\\x08"},
        {'B', "(?:(?<=" WORD ")(?=" WORD ")|(?<!" WORD ")(?!" WORD "))", NULL},
        {'h', "[0-9A-Fa-f]", "0-9A-Fa-f"},
        {'v', "\\x0B", "\\x0B"},
    };
    char letter = t->at[1];
    for (size_t i = 0; i < COUNT_OF(meanings); i++) {
        const char *meaning = t->class_depth ? meanings[i].inside : meanings[i].outside;
        if (meanings[i].letter == letter && meaning) {
            put_for(t, 2, meaning);
            return;
        }
    }
    if (letter == 'p' || letter == 'P')
        translate_property(t);
    else if (letter == 'u' && strspn(t->at + 2, "0123456789abcdefABCDEF") >= 4)
        put_for(t, 6, arena_printf(t->arena, "\\x{%.4s}", t->at + 2));
    else if (letter == 'x' && t->at[2] == '{')
        pass(t, strcspn(t->at, "}"));
    else if (!letter || is_within(letter, '1', '9') ||
             (is_ascii_letter(letter) && !strchr("dDtnrfaexAzZR", letter)))
        refuse(t, 2);
    else
        pass(t, 2);
}

/* Brackets within brackets are a union, so the inner ones can go. */
static void translate_bracket(Translation *t)
{
    bool is_negated = t->at[1] == '^';
    if (t->class_depth && (is_negated || t->at[1] == ':'))
        refuse(t, 2);
    put_for(t, 1 + is_negated, t->class_depth++ ? "" : is_negated ? "[^" : "[");
    if (*t->at == ']' || *t->at == '-')
        put_for(t, 1, *t->at == ']' ? "\\]" : "\\-");
}

static void translate_group(Translation *t)
{
    if (t->at[1] == '*')
        refuse(t, 2);
    if (t->at[1] != '?' || (t->at[2] && strchr(":=!<>", t->at[2]))) {
        pass(t, 1);
        return;
    }
    size_t end = 2 + strspn(t->at + 2, "im-");
    if (end == 2 || (t->at[end] != ':' && t->at[end] != ')'))
        refuse(t, (int)end + 1);
    for (pass(t, 2); end > 2; end--)
        put_for(t, 1, *t->at == 'm' ? "s" : *t->at == 'i' ? "i" : "-");
}

static void translate_count(Translation *t)
{
    size_t end = 1 + strspn(t->at + 1, "0123456789,");
    if (t->at[end] != '}' || !strpbrk(arena_string(t->arena, t->at, end), "0123456789")) {
        put_for(t, 1, "\\{");
        return;
    }
    /* {2,3}+ and {2}? repeat a repeat, where PCRE2 reads them as possessive and lazy. */
    if (t->at[end + 1] == '+' || (t->at[end + 1] == '?' && !memchr(t->at, ',', end)))
        refuse(t, (int)end + 2);
    t->largest_count = MAX(t->largest_count, strtol(t->at + 1, NULL, 10));
    put_for(t, 1, t->at[1] == ',' ? "{0" : "{");
    pass(t, end);
}

static void translate_next(Translation *t)
{
    char next = *t->at;
    if (next == '\\')
        translate_escape(t);
    else if (next == '[')
        translate_bracket(t);
    else if (!next)
        put_for(t, 1, "\\x00");
    else if (t->class_depth && next == ']')
        put_for(t, 1, --t->class_depth ? "" : "]");
    else if (t->class_depth && next == '&' && t->at[1] == '&')
        refuse(t, 2);
    else if (!t->class_depth && next == '(')
        translate_group(t);
    else if (!t->class_depth && next == '{')
        translate_count(t);
    else
        pass(t, 1);
}

Pattern pattern_of_regex(Arena *arena, String source)
{
    if (is_same(source, LITERAL(" {2,}")))
        return (Pattern){PATTERN_SPACES};
    require(source.length <= LONGEST_SOURCE, "a regular expression has over %d bytes",
            LONGEST_SOURCE);
    Translation t = {arena_child(arena)};
    t.source = t.at = arena_string(t.arena, source.bytes, source.length);
    while (t.at < t.source + source.length)
        translate_next(&t);
    vec_push(t.arena, &t.out, '\0');

    int fault;
    Regex *regex = ARENA_NEW(arena, Regex, 1);
    regex->code = compile(arena, (String){t.out.items, (size_t)t.out.count - 1}, &fault);
    if (!regex->code) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(fault, reason, sizeof reason);
        raise_error(ERR_INVALID, "the regular expression '%.200s': %s", t.source, (char *)reason);
    }
    /* No callout sees how far a{1000} got before it failed. */
    regex->step_cost = 1 + t.largest_count / 16;
    arena_free(t.arena);
    return (Pattern){PATTERN_REGEX, .regex = regex};
}

typedef struct Matcher {
    Allocator allocator;
    pcre2_match_data *data;
    pcre2_match_context *context;
    Work *work;
    int64_t step_cost, position;
} Matcher;

/* Before each item of the pattern. A repeat costs as much as it has read. */
static int count_step(pcre2_callout_block *step, void *context)
{
    Matcher *matcher = context;
    int64_t position = (int64_t)step->current_position;
    int64_t cost = matcher->step_cost + llabs(position - matcher->position);
    matcher->position = position;
    matcher->work->allowance -= cost;
    return matcher->work->allowance < 0 || stop_due(4 * (size_t)cost) ? PCRE2_ERROR_CALLOUT : 0;
}

static Matcher *new_matcher(Work *work)
{
    Matcher *matcher = ARENA_NEW(work->arena, Matcher, 1);
    matcher->work = work;
    matcher->allocator.arena = work->arena;
    pcre2_general_context *general = general_context(&matcher->allocator);
    matcher->data = checked(&matcher->allocator, pcre2_match_data_create(1, general));
    matcher->context = checked(&matcher->allocator, pcre2_match_context_create(general));
    pcre2_set_callout(matcher->context, count_step, matcher);
    pcre2_set_match_limit(matcher->context, UINT32_MAX);
    pcre2_set_heap_limit(matcher->context, MOST_BACKTRACKING_KIB);
    return matcher;
}

bool regex_find(Work *work, Search *search, size_t from)
{
    const Regex *regex = search->pattern->regex;
    Matcher *matcher = work->matcher = work->matcher ? work->matcher : new_matcher(work);
    matcher->step_cost = regex->step_cost;
    matcher->position = (int64_t)from;
    int outcome = pcre2_match(regex->code, (PCRE2_SPTR)search->text.bytes, search->text.length,
                              from, PCRE2_NO_UTF_CHECK, matcher->data, matcher->context);
    if (outcome == PCRE2_ERROR_NOMATCH)
        return false;
    if (outcome < 0) {
        checked(&matcher->allocator, NULL);
        stop_check_found();
        work_refuse();
    }
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(matcher->data);
    search->start = ends[0];
    search->end = ends[1];
    return true;
}
