#include "text/template/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "ir/support/utf8.h"

typedef struct {
    Quota quota;
    Arena *scratch;
    const char *start, *at, *end; /* there is a NUL at the end */
    int *line;
    VEC(Lexeme) lexemes;
} Lexer;

static bool is_at(const char *at, const char *text)
{
    return strncmp(at, text, strlen(text)) == 0;
}

static void move_to(Lexer *l, const char *place)
{
    spend(&l->quota, place - l->at);
    for (; l->at < place; l->at++)
        *l->line += *l->at == '\n';
}

static void emit(Lexer *l, LexemeKind kind, size_t length, Datum value)
{
    vec_push(l->scratch, &l->lexemes, (Lexeme){kind, *l->line, {l->at, length}, value});
    move_to(l, l->at + length);
}

static const char *after_blanks(const char *at)
{
    while (is_blank(point_at(at, 0)))
        at += point_size(*at);
    return at;
}

static bool is_sign(char mark)
{
    return mark == '-' || mark == '+';
}

/* The text up to a tag, less what a minus or lstrip_blocks takes. */
static void lex_text(Lexer *l, const char *tag)
{
    Marked text = {.string = {l->at, tag - l->at}};
    size_t solid = marked_strip(&l->quota, text, NULL, SIDE_END).length;
    if (tag < l->end && tag[2] == '-') {
        text.length = solid;
    } else if (tag < l->end && tag[1] != '{' && tag[2] != '+') {
        const char *newline = memrchr(l->at + solid, '\n', text.length - solid);
        if (newline)
            text.length = newline + 1 - l->at;
        else if (!solid && (l->at == l->start || l->at[-1] == '\n'))
            text.length = 0;
    }
    if (text.length)
        emit(l, LEXEME_TEXT, text.length, TEXT(text));
    move_to(l, tag);
}

/* Where text resumes after a closing delimiter: past what a minus or trim_blocks takes. */
static const char *after_delimiter(const char *delimiter, char sign)
{
    const char *after = delimiter + 2;
    if (sign == '-')
        return after_blanks(after);
    return after + (sign != '+' && *delimiter != '}' && *after == '\n');
}

static int32_t read_digits(const char **at, int fewest, int most, int base)
{
    char digits[9] = {0};
    int count = 0;
    while (count < most && (base == 8 ? is_within(**at, '0', '7') : isxdigit((uint8_t) * *at)))
        digits[count++] = *(*at)++;
    long point = strtol(digits, NULL, base);
    require(count >= fewest && point <= 0x10FFFF, "a string has a malformed escape");
    if (is_within((int32_t)point, 0xD800, 0xDFFF))
        UNSUPPORTED("a surrogate in a string");
    return (int32_t)point;
}

/* *at is after a backslash. An unknown escape keeps it, and an escaped newline gives -1. */
static int32_t read_escape(const char **at)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = **at;
    if (is_within(letter, '0', '7'))
        return read_digits(at, 1, 3, 8);
    if (letter == 'N')
        UNSUPPORTED("the escape \\N");
    const char *known = letter ? strchr(letters, letter) : NULL;
    int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (!known && !digits && letter != '\n')
        return '\\';
    ++*at;
    return known ? meanings[known - letters] : digits ? read_digits(at, digits, digits, 16) : -1;
}

static void lex_string(Lexer *l)
{
    const char *close = l->at + 1;
    while (close < l->end && *close != *l->at)
        close += *close == '\\' && close + 1 < l->end ? 2 : 1;
    require(close < l->end, "a string is not closed");
    /* No escape is shorter than what it stands for. */
    char *bytes = arena_uncleared(l->quota.arena, close - l->at);
    size_t length = 0;
    for (const char *at = l->at + 1; at < close;) {
        if (*at++ != '\\') {
            bytes[length++] = at[-1];
            continue;
        }
        int32_t point = read_escape(&at);
        if (point >= 0)
            length += point_write(point, bytes + length).length;
    }
    Marked text = {.string = {bytes, length}};
    emit(l, LEXEME_VALUE, close + 1 - l->at, TEXT(text));
}

static const char *after_digits(const char *at)
{
    while (isdigit((uint8_t)*at) || (*at == '_' && isdigit((uint8_t)at[1])))
        at++;
    return at;
}

static void lex_number(Lexer *l)
{
    const char *whole_end = after_digits(l->at), *end = whole_end;
    if (l->at[-1] != '.') { /* `a.0.1` is two look-ups */
        if (*end == '.' && isdigit((uint8_t)end[1]))
            end = after_digits(end + 1);
        if ((*end | 0x20) == 'e' && isdigit((uint8_t)end[1 + is_sign(end[1])]))
            end = after_digits(end + 1 + is_sign(end[1]));
    }
    if (*l->at == '0' && *end && strchr("xXoObB", *end))
        UNSUPPORTED("a number that starts with 0%c", *end);
    char *digits = ARENA_NEW(l->scratch, char, end - l->at + 1), *next = digits;
    for (const char *at = l->at; at < end; at++)
        if (*at != '_')
            *next++ = *at;
    errno = 0;
    Datum value = end == whole_end ? INT(strtoll(digits, NULL, 10)) : FLOAT(strtod(digits, NULL));
    require(!errno || value.kind == KIND_FLOAT, "an integer overflows 64 bits");
    emit(l, LEXEME_VALUE, end - l->at, value);
}

static size_t name_length(const char *at)
{
    size_t length = 0;
    while (is_word_point(point_at(at, length)))
        length += point_size(at[length]);
    return length;
}

static size_t mark_length(const char *at)
{
    if (!*at || !strchr("+-*/%~[](){}<>=.:|,!", *at))
        raise_error(ERR_INVALID, "unexpected '%.*s'", (int)point_size(*at), at);
    bool is_pair = strchr("*/", *at) ? at[1] == *at : strchr("<>=!", *at) && at[1] == '=';
    return is_pair ? 2 : 1;
}

static void lex_tag(Lexer *l)
{
    const char *delimiter = l->at[1] == '{' ? "}}" : "%}";
    emit(l, LEXEME_MARK, 2, NONE);
    l->at += is_sign(*l->at);
    /* Within brackets, "}}" may end two dicts. */
    for (int64_t brackets = 0;;) {
        move_to(l, after_blanks(l->at));
        require(l->at < l->end, "a tag is not closed: expected '%s'", delimiter);
        char first = *l->at;
        bool has_sign = first == '-' || (first == '+' && *delimiter == '%');
        if (brackets <= 0 && is_at(l->at + has_sign, delimiter)) {
            l->at += has_sign;
            emit(l, LEXEME_MARK, 2, NONE);
            move_to(l, after_delimiter(l->at - 2, first));
            return;
        }
        if (first == '"' || first == '\'') {
            lex_string(l);
        } else if (isdigit((uint8_t)first)) {
            lex_number(l);
        } else if (name_length(l->at)) {
            emit(l, LEXEME_NAME, name_length(l->at), NONE);
        } else {
            emit(l, LEXEME_MARK, mark_length(l->at), NONE);
            brackets += !!strchr("([{", first) - !!strchr(")]}", first);
        }
    }
}

static void skip_comment(Lexer *l)
{
    const char *inside = l->at + 2 + is_sign(l->at[2]);
    const char *close = memmem(inside, l->end - inside, "#}", 2);
    require(close, "a comment is not closed");
    move_to(l, after_delimiter(close, close > inside ? close[-1] : 0));
}

/* The closing delimiter of a statement that is only this word, or NULL. */
static const char *close_of_lone(const char *tag, const char *word)
{
    if (!is_at(tag, "{%"))
        return NULL;
    const char *at = after_blanks(tag + 2 + is_sign(tag[2]));
    if (!is_at(at, word))
        return NULL;
    at = after_blanks(at + strlen(word));
    at += is_sign(*at);
    return is_at(at, "%}") ? at : NULL;
}

static void lex_raw(Lexer *l, const char *close)
{
    move_to(l, close[-1] == '-' ? after_blanks(close + 2) : close + 2);
    const char *tag = l->at;
    for (; !(close = close_of_lone(tag, "endraw")); tag++)
        require(tag < l->end, "expected 'endraw', but the template ends");
    lex_text(l, tag);
    move_to(l, after_delimiter(close, close[-1]));
}

/* Every line ends with "\n", except that the last has no end. */
static String with_plain_newlines(Arena *arena, String source)
{
    char *bytes = arena_uncleared(arena, source.length + 1);
    size_t length = 0;
    for (size_t at = 0; at < source.length; at++)
        if (source.bytes[at] != '\n' || !at || source.bytes[at - 1] != '\r')
            bytes[length++] = source.bytes[at] == '\r' ? '\n' : source.bytes[at];
    length -= length && bytes[length - 1] == '\n';
    bytes[length] = 0;
    return (String){bytes, length};
}

const Lexeme *template_lex(Arena *arena, Arena *scratch, String source, int *line)
{
    require(utf8_valid(source.bytes, source.length), "it is not valid UTF-8");
    source = with_plain_newlines(arena, source);
    Lexer l = {quota_unlimited(arena),       scratch, source.bytes, source.bytes,
               source.bytes + source.length, line};
    while (l.at < l.end) {
        const char *tag = l.at;
        while (tag < l.end && !(tag[0] == '{' && tag[1] && strchr("{%#", tag[1])))
            tag++;
        lex_text(&l, tag);
        const char *raw_close = close_of_lone(tag, "raw");
        if (raw_close)
            lex_raw(&l, raw_close);
        else if (is_at(tag, "{#"))
            skip_comment(&l);
        else if (tag < l.end)
            lex_tag(&l);
    }
    emit(&l, LEXEME_END, 0, NONE);
    return l.lexemes.items;
}
