#include "ir/ops/text/regex_sets.h"

#include <string.h>
#include <utf8proc.h>

#include "ir/ops/text/regex_pcre.h"
#include "ir/support/text.h"

enum { LAST_CHARACTER = 0x10FFFF, PAST_LAST_CASED = 0x1F000 };

/* Without the prefix, newer versions take in the punctuation that a script shares with others. */
#if PCRE2_MAJOR > 10 || PCRE2_MINOR >= 40
#define SCRIPT "sc:"
#else
#define SCRIPT ""
#endif

static void spell_range(Text *out, int32_t low, int32_t high)
{
    if (low <= high)
        text_printf(out, low == high ? "\\x{%x}" : "\\x{%x}-\\x{%x}", low, high);
}

void set_add_range(CharacterSet *set, int32_t low, int32_t high)
{
    Text out = {0};
    spell_range(&out, low, high);
    const char *member = text_move(set->arena, &out);
    vec_push(set->arena, &set->members, member);
}

static bool is_named(String name, const char *candidate)
{
    return name.length == strlen(candidate) && memcmp(name.bytes, candidate, name.length) == 0;
}

/* The first and the last character of each range. */
static String ascii_ranges(String name)
{
#define RANGES(ends)           \
    {                          \
        ends, sizeof(ends) - 1 \
    }
    static const struct {
        const char *name;
        String ends;
    } classes[] = {
        {"d", RANGES("09")},           {"s", RANGES("\t\n\f\r  ")},
        {"w", RANGES("09AZ__az")},     {"alnum", RANGES("09AZaz")},
        {"alpha", RANGES("AZaz")},     {"ascii", RANGES("\0\x7f")},
        {"blank", RANGES("\t\t  ")},   {"cntrl", RANGES("\0\x1f\x7f\x7f")},
        {"digit", RANGES("09")},       {"graph", RANGES("!~")},
        {"lower", RANGES("az")},       {"print", RANGES(" ~")},
        {"punct", RANGES("!/:@[`{~")}, {"space", RANGES("\t\r  ")},
        {"upper", RANGES("AZ")},       {"word", RANGES("09AZ__az")},
        {"xdigit", RANGES("09AFaf")},
    };
#undef RANGES
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        if (is_named(name, classes[i].name))
            return classes[i].ends;
    return (String){0};
}

/* Ignoring case widens a class before it is negated, so its complement cannot join the members,
 * which are widened as they stand. */
static void add_class(CharacterSet *set, const char *inside, const char *outside, bool negated)
{
    if (negated && set->ignores_case)
        vec_push(set->arena, &set->complements, arena_printf(set->arena, "[^%s]", inside));
    else
        /* A copy, so that the arena's budget bounds the spelling. */
        vec_push(set->arena, &set->members,
                 arena_printf(set->arena, "%s", negated ? outside : inside));
}

static const char *spell_ranges(Arena *arena, String ends, bool complement)
{
    Text out = {0};
    int32_t next = 0;
    for (size_t i = 0; i < ends.length; i += 2) {
        if (complement)
            spell_range(&out, next, ends.bytes[i] - 1);
        else
            spell_range(&out, ends.bytes[i], ends.bytes[i + 1]);
        next = ends.bytes[i + 1] + 1;
    }
    if (complement)
        spell_range(&out, next, LAST_CHARACTER);
    return text_move(arena, &out);
}

bool set_add_ascii_class(CharacterSet *set, String name, bool negated)
{
    String ends = ascii_ranges(name);
    if (ends.length)
        add_class(set, spell_ranges(set->arena, ends, false), spell_ranges(set->arena, ends, true),
                  negated);
    return ends.length > 0;
}

/* The same for all the cases of a letter. The Turkish dotted and dotless i have no other. */
static int32_t folded(int32_t c)
{
    return c == 0x130 || c == 0x131 ? c : utf8proc_tolower(utf8proc_toupper(c));
}

static bool has_cases(int32_t c)
{
    return utf8proc_tolower(c) != c || utf8proc_toupper(c) != c;
}

/* PCRE2 does not ignore case in a property, so the other cases of its members are listed. */
static const char *with_other_cases(Arena *arena, const char *property)
{
    Arena *scratch = arena_child(arena);
    const char *test = arena_printf(scratch, "[%s]", property);
    const pcre2_code *code = pcre_code(scratch, (String){test, strlen(test)}, 0);
    pcre2_match_data *found = pcre_match_data(scratch);
    bool *is_member = ARENA_NEW(scratch, bool, PAST_LAST_CASED);
    bool *folds_member = ARENA_NEW(scratch, bool, PAST_LAST_CASED);
    for (int32_t c = 0; c < PAST_LAST_CASED; c++) {
        uint8_t bytes[4];
        is_member[c] =
            has_cases(c) && pcre2_match(code, bytes, (size_t)utf8proc_encode_char(c, bytes), 0, 0,
                                        found, NULL) >= 0;
        if (is_member[c])
            folds_member[folded(c)] = true;
    }
    Text out = {0};
    text_puts(&out, property);
    for (int32_t c = 0, low = 0; c < PAST_LAST_CASED; c++)
        if (is_member[c] || !folds_member[folded(c)]) {
            spell_range(&out, low, c - 1);
            low = c + 1;
        }
    arena_free(scratch);
    return text_move(arena, &out);
}

bool set_add_property(CharacterSet *set, String name, bool negated)
{
    Arena *arena = set->arena;
    const char *word = arena_string(arena, name.bytes, name.length), *inside, *outside;
    if (!name.length ||
        strspn(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_") != name.length)
        return false;
    if (is_named(name, "C")) { /* RE2 leaves out what is not assigned */
        inside = "\\p{Cc}\\p{Cf}\\p{Co}\\p{Cs}";
        outside = "\\pL\\pM\\pN\\pP\\pS\\pZ\\p{Cn}";
    } else if (is_named(name, "Any")) {
        inside = "\\x{0}-\\x{10ffff}";
        outside = "\\p{Cs}"; /* which no valid text holds */
    } else {
        const char *kind = name.length > 2 || is_named(name, "Yi") ? SCRIPT : "";
        inside = arena_printf(arena, "\\p{%s%s}", kind, word);
        outside = arena_printf(arena, "\\P{%s%s}", kind, word);
    }
    if (set->ignores_case) {
        if (!dict_get(set->memo, word))
            dict_put(arena, set->memo, word, (void *)with_other_cases(arena, inside));
        inside = dict_get(set->memo, word);
    }
    add_class(set, inside, outside, negated);
    return true;
}

const char *set_spelling(const CharacterSet *set, bool negated)
{
    Text out = {0};
    bool grouped = set->complements.count > 0;
    text_puts(&out, set->ignores_case ? "(?i)" : "(?-i)");
    if (grouped)
        text_puts(&out, negated ? "(?:(?!" : "(?:");
    if (set->members.count)
        text_puts(&out, negated && !grouped ? "[^" : "[");
    for (int i = 0; i < set->members.count; i++)
        text_puts(&out, set->members.items[i]);
    if (set->members.count)
        text_puts(&out, "]");
    for (int i = 0; i < set->complements.count; i++)
        text_printf(&out, i || set->members.count ? "|%s" : "%s", set->complements.items[i]);
    if (grouped)
        text_puts(&out, negated ? ").)" : ")");
    return text_move(set->arena, &out);
}
