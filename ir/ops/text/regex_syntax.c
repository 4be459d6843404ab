#include "ir/ops/text/regex_syntax.h"

#include <string.h>

#include "ir/ops/text/regex_sets.h"
#include "ir/ops/text/strings.h"
#include "ir/support/text.h"

enum {
    DEEPEST = 250,
    DEEPEST_STACK = 16,
    MOST_REPEATS = 1000,
    UNBOUNDED = -1,
    LAST_CHARACTER = 0x10FFFF
};

typedef enum { CHARACTER, ASSERTION, SEQUENCE, ALTERNATIVES, REPEAT } PartKind;

typedef struct Part {
    PartKind kind;
    const char *forward, *backward; /* a CHARACTER's or ASSERTION's spellings */
    VEC(struct Part *) parts;
    int least, most; /* of a REPEAT */
    int stacked;     /* how many REPEATs lie directly within each other here */
} Part;

enum { IGNORE_CASE = 1, MULTILINE = 2, DOT_ALL = 4, UNGREEDY = 8 };

typedef struct {
    Arena *arena;
    String pattern;
    size_t at;
    unsigned flags;
    int depth;
    bool has_choice;
    Dict memo;
} Parser;

static bool at_end(const Parser *p)
{
    return p->at == p->pattern.length;
}

static bool sees(const Parser *p, const char *text)
{
    size_t length = strlen(text);
    return length <= p->pattern.length - p->at && !memcmp(p->pattern.bytes + p->at, text, length);
}

static bool takes(Parser *p, const char *text)
{
    bool seen = sees(p, text);
    p->at += seen ? strlen(text) : 0;
    return seen;
}

/* The place of the next byte among `choices`, moving past it; -1 if it is none of them. */
static int take_one_of(Parser *p, const char *choices)
{
    bool has_byte = !at_end(p) && p->pattern.bytes[p->at];
    const char *found = has_byte ? strchr(choices, p->pattern.bytes[p->at]) : NULL;
    p->at += found != NULL;
    return found ? (int)(found - choices) : -1;
}

static int32_t take_character(Parser *p)
{
    int32_t character;
    require(!at_end(p), "it ends too soon");
    p->at += utf8_next(p->pattern, p->at, &character);
    return character;
}

/* What comes before `end`, moving past both. No bytes if `end` never comes. */
static String take_until(Parser *p, const char *end)
{
    const char *start = p->pattern.bytes + p->at;
    const char *found = memmem(start, p->pattern.length - p->at, end, strlen(end));
    if (!found)
        return (String){0};
    p->at += (size_t)(found - start) + strlen(end);
    return (String){start, (size_t)(found - start)};
}

static bool strip_caret(String *name)
{
    bool has = name->length && name->bytes[0] == '^';
    if (has)
        *name = (String){name->bytes + 1, name->length - 1};
    return has;
}

/* Adds up to `most` digits to the end of `value`, which stops growing once it is past every
 * character. Returns how many there were. */
static int take_digits(Parser *p, int base, int most, int32_t *value)
{
    const char *digits = base == 8    ? "01234567"
                         : base == 10 ? "0123456789"
                                      : "0123456789abcdefABCDEF";
    int count = 0;
    for (int digit; count < most && (digit = take_one_of(p, digits)) >= 0; count++)
        *value = MIN(*value * base + (digit < 16 ? digit : digit - 6), LAST_CHARACTER + 1);
    return count;
}

/* After the backslash. */
static int32_t take_escaped(Parser *p)
{
    size_t start = p->at;
    int32_t value = 0;
    int control = take_one_of(p, "afnrtv");
    if (control >= 0)
        return "\a\f\n\r\t\v"[control];
    bool valid;
    int octal_digits = take_digits(p, 8, 3, &value);
    if (octal_digits) {
        valid = octal_digits > 1 || value == 0; /* \1 would refer back to a group */
    } else if (takes(p, "x{")) {
        valid = take_digits(p, 16, INT32_MAX, &value) && takes(p, "}") && value <= LAST_CHARACTER;
    } else if (takes(p, "x")) {
        valid = take_digits(p, 16, 2, &value) == 2;
    } else {
        value = take_character(p);
        bool is_letter = (value | 0x20) >= 'a' && (value | 0x20) <= 'z';
        valid = value < 0x80 && !is_letter && value != '8' && value != '9';
    }
    require(valid, "invalid escape \\%.*s", (int)MIN(p->at - start, 20), p->pattern.bytes + start);
    return value;
}

static int32_t take_literal(Parser *p)
{
    return takes(p, "\\") ? take_escaped(p) : take_character(p);
}

/* \d, \pL and their like, if that is what comes next. */
static bool take_escaped_class(Parser *p, CharacterSet *set)
{
    static const char letters[] = "dswpDSWP";
    if (!takes(p, "\\"))
        return false;
    int place = take_one_of(p, letters);
    if (place < 0) {
        p->at--;
        return false;
    }
    bool negated = place >= 4;
    String name = {&letters[place % 4], 1};
    if (*name.bytes != 'p')
        return set_add_ascii_class(set, name, negated);
    name.bytes = p->pattern.bytes + p->at;
    if (take_character(p) == '{')
        name = take_until(p, "}");
    require(name.bytes, "missing } after \\p{");
    negated ^= strip_caret(&name);
    require(set_add_property(set, name, negated), "unknown property after \\p");
    return true;
}

static bool take_named_class(Parser *p, CharacterSet *set)
{
    if (!takes(p, "[:"))
        return false;
    String name = take_until(p, ":]");
    if (!name.bytes) {
        p->at -= 2;
        return false;
    }
    bool negated = strip_caret(&name);
    require(name.length > 1 && set_add_ascii_class(set, name, negated), "unknown class [:%.*s:]",
            (int)MIN(name.length, 20), name.bytes);
    return true;
}

/* Between brackets. A ] that comes first, and a - that makes no range, stand for themselves. */
static void take_members(Parser *p, CharacterSet *set)
{
    do {
        require(!at_end(p), "missing ]");
        if (take_named_class(p, set) || take_escaped_class(p, set))
            continue;
        int32_t low = take_literal(p);
        int32_t high = !sees(p, "-]") && takes(p, "-") ? take_literal(p) : low;
        require(low <= high, "a range of characters is out of order");
        set_add_range(set, low, high);
    } while (!takes(p, "]"));
}

static Part *new_part(Parser *p, PartKind kind, const char *forward, const char *backward)
{
    return arena_copy(p->arena, &(Part){kind, forward, backward}, 1, sizeof(Part));
}

static Part *parse_character(Parser *p, bool quoted)
{
    if (!quoted && takes(p, ".")) {
        const char *any = p->flags & DOT_ALL ? "." : "[^\\n]";
        return new_part(p, CHARACTER, any, any);
    }
    CharacterSet set = {p->arena, &p->memo, p->flags & IGNORE_CASE};
    bool negated = false;
    if (!quoted && takes(p, "[")) {
        negated = takes(p, "^");
        take_members(p, &set);
    } else if (quoted || !take_escaped_class(p, &set)) {
        int32_t character = quoted ? take_character(p) : take_literal(p);
        set_add_range(&set, character, character);
    }
    const char *spelling = set_spelling(&set, negated);
    return new_part(p, CHARACTER, spelling, spelling);
}

static Part *parse_assertion(Parser *p)
{
    /* PCRE2's own ^ does not hold after a newline that ends the text. */
    static const char line_start[] = "(?<![^\\n])", line_end[] = "(?![^\\n])";
    if (p->flags & MULTILINE && takes(p, "^"))
        return new_part(p, ASSERTION, line_start, line_end);
    if (p->flags & MULTILINE && takes(p, "$"))
        return new_part(p, ASSERTION, line_end, line_start);
    if (takes(p, "^") || takes(p, "\\A"))
        return new_part(p, ASSERTION, "\\A", "\\z");
    if (takes(p, "$") || takes(p, "\\z"))
        return new_part(p, ASSERTION, "\\z", "\\A");
    if (takes(p, "\\b"))
        return new_part(p, ASSERTION, "\\b", "\\b");
    return takes(p, "\\B") ? new_part(p, ASSERTION, "\\B", "\\B") : NULL;
}

static bool take_count(Parser *p, int *count)
{
    int32_t value = 0;
    bool is_zero = sees(p, "0");
    int digits = take_digits(p, 10, is_zero ? 1 : 9, &value);
    *count = value;
    return digits > 0;
}

/* A brace that does not begin {n}, {n,} or {n,m} stands for itself. */
static bool take_repeat(Parser *p, int *least, int *most)
{
    size_t start = p->at;
    int sign = take_one_of(p, "*+?");
    *least = sign == 1;
    *most = sign == 2 ? 1 : UNBOUNDED;
    if (sign < 0) {
        bool counted = takes(p, "{") && take_count(p, least);
        if (counted && !takes(p, ","))
            *most = *least;
        else if (counted && !sees(p, "}"))
            counted = take_count(p, most);
        if (!counted || !takes(p, "}")) {
            p->at = start;
            return false;
        }
    }
    takes(p, "?");
    require(MAX(*least, *most) <= MOST_REPEATS, "a count is over %d", MOST_REPEATS);
    require(*most == UNBOUNDED || *least <= *most, "the counts in {} are out of order");
    return true;
}

/* After "(?". Returns whether a group follows, as in (?i:a), and not in (?i). */
static bool take_flags(Parser *p)
{
    static const char letters[] = "imsU";
    for (int place; (place = take_one_of(p, letters)) >= 0;)
        p->flags |= 1u << place;
    if (takes(p, "-")) {
        size_t start = p->at;
        for (int place; (place = take_one_of(p, letters)) >= 0;)
            p->flags &= ~(1u << place);
        require(p->at > start, "no flag after (?-");
    }
    int end = take_one_of(p, "):");
    require(end >= 0, "unknown flag or kind of group after (?");
    return end == 1;
}

static void skip_group_name(Parser *p)
{
    String name = take_until(p, ">");
    require(name.length, "a group has no name, or no > after it");
    for (size_t i = 0; i < name.length; i++) {
        uint8_t c = (uint8_t)name.bytes[i];
        require(c >= 0x80 || c == '_' || (c >= '0' && c <= '9') ||
                    ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'),
                "a group's name is not a word");
    }
}

static Part *parse_alternatives(Parser *p);

/* After the parenthesis. NULL if it only sets flags, which hold to the end of the outer group. */
static Part *parse_group(Parser *p)
{
    unsigned outer_flags = p->flags;
    if (takes(p, "?P<") || takes(p, "?<"))
        skip_group_name(p);
    else if (takes(p, "?") && !take_flags(p))
        return NULL;
    require(++p->depth <= DEEPEST, "groups nest deeper than the limit of %d", DEEPEST);
    Part *group = parse_alternatives(p);
    require(takes(p, ")"), "missing )");
    p->depth--;
    p->flags = outer_flags;
    return group;
}

static Part *parse_sequence(Parser *p)
{
    Part *sequence = new_part(p, SEQUENCE, NULL, NULL);
    bool after_repeat = false;
    while (!at_end(p) && !sees(p, "|") && !sees(p, ")")) {
        Part *part = NULL;
        int least, most;
        bool repeats = take_repeat(p, &least, &most);
        if (repeats) {
            require(sequence->parts.count && !after_repeat, "a repeat has nothing to repeat");
            Part *repeated = sequence->parts.items[--sequence->parts.count];
            p->has_choice |= repeated->kind != CHARACTER;
            part = new_part(p, REPEAT, NULL, NULL);
            part->stacked = repeated->stacked + 1;
            require(part->stacked <= DEEPEST_STACK, "over %d repeats apply to one item",
                    DEEPEST_STACK);
            part->least = least;
            part->most = most;
            vec_push(p->arena, &part->parts, repeated);
        } else if (takes(p, "(")) {
            part = parse_group(p);
        } else if (takes(p, "\\Q")) {
            while (!at_end(p) && !takes(p, "\\E"))
                vec_push(p->arena, &sequence->parts, parse_character(p, true));
        } else {
            part = parse_assertion(p);
            part = part ? part : parse_character(p, false);
        }
        if (part)
            vec_push(p->arena, &sequence->parts, part);
        after_repeat = repeats;
    }
    return sequence->parts.count == 1 ? sequence->parts.items[0] : sequence;
}

static Part *parse_alternatives(Parser *p)
{
    Part *alternatives = new_part(p, ALTERNATIVES, NULL, NULL);
    do
        vec_push(p->arena, &alternatives->parts, parse_sequence(p));
    while (takes(p, "|"));
    p->has_choice |= alternatives->parts.count > 1;
    return alternatives->parts.count == 1 ? alternatives->parts.items[0] : alternatives;
}

static void spell(Text *out, const Part *part, bool backward);

static void spell_repeat(Text *out, const Part *repeat, bool backward)
{
    const Part *part = repeat->parts.items[0];
    if (repeat->most == 0)
        return;
    text_puts(out, "(?:");
    spell(out, part, backward);
    if (part->kind != CHARACTER)
        text_puts(out, ")");
    if (repeat->most != UNBOUNDED) {
        text_printf(out, "{%d,%d}", repeat->least, repeat->most);
    } else if (part->kind != CHARACTER || repeat->least == 0) {
        text_printf(out, "{%d,}", repeat->least);
    } else {
        /* In x+ PCRE2's automaton has a state for each count so far, and in x* only one. */
        text_printf(out, "{%d}%s*", repeat->least, part->forward);
    }
    /* Within a group, the JIT cannot scan for the next letter, which it would count as no step. */
    if (part->kind == CHARACTER)
        text_puts(out, ")");
}

static void spell(Text *out, const Part *part, bool backward)
{
    int count = part->parts.count;
    switch (part->kind) {
    case REPEAT:
        spell_repeat(out, part, backward);
        break;
    case SEQUENCE:
        for (int i = 0; i < count; i++)
            spell(out, part->parts.items[backward ? count - 1 - i : i], backward);
        break;
    case ALTERNATIVES:
        for (int i = 0; i < count; i++) {
            text_puts(out, i ? "|" : "(?:");
            spell(out, part->parts.items[i], backward);
        }
        text_puts(out, ")");
        break;
    default:
        text_puts(out, backward ? part->backward : part->forward);
    }
}

static const char *spelling_of(Arena *arena, const Part *whole, bool backward)
{
    Text out = {0};
    spell(&out, whole, backward);
    return text_move(arena, &out);
}

Translation regex_translate(Arena *arena, String pattern)
{
    Parser p = {arena, pattern};
    utf8_length(pattern);
    const Part *whole = parse_alternatives(&p);
    require(at_end(&p), "a ) has no (");
    return (Translation){spelling_of(arena, whole, false), spelling_of(arena, whole, true),
                         !p.has_choice};
}
