#include "config/model/pbtxt.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "ir/support/text_file.h"
#include "ir/support/utf8.h"

enum { MAX_NESTING = 32 };

typedef struct {
    const char *at, *end;
    int line;
    const PbtxtSchema *schema;
    Pbtxt *file;
} Parser;

static void note_line(Parser *parser, const void *place, int line)
{
    map_put(json_arena(), &parser->file->lines, place,
            arena_copy(json_arena(), &line, 1, sizeof line));
}

int pbtxt_line(const Pbtxt *file, json_t *message, const char *key)
{
    const void *place = key ? json_object_iter_at(message, key) : message;
    const int *line = place ? map_get(&file->lines, place) : NULL;
    return line ? *line : 0;
}

bool pbtxt_is_default(const json_t *value)
{
    const char *text = json_string_value(value);
    return json_is_false(value) || json_is_null(value) ||
           (json_is_integer(value) && json_integer_value(value) == 0) ||
           (text && (!*text || strcmp(text, "f") == 0)) ||
           (json_is_array(value) && json_array_size(value) == 0);
}

/* The next character that counts. */
static char peek(Parser *parser)
{
    for (;;) {
        const char *at = parser->at;
        if (*at == '#') {
            parser->at += strcspn(at, "\r\n");
        } else if (isspace((unsigned char)*at)) {
            parser->line += *at == '\n' || (*at == '\r' && at[1] != '\n');
            parser->at++;
        } else if (strncmp(at, "\xC2\xA0", 2) == 0) { /* pasted from a web page */
            parser->at += 2;
        } else {
            return *at;
        }
    }
}

static bool take(Parser *parser, char wanted)
{
    bool found = peek(parser) == wanted;
    parser->at += found;
    return found;
}

static _Noreturn void fail_expected(Parser *parser, const char *expected)
{
    const char *at = parser->at;
    require(at < parser->end, "line %d: expected %s, but the file ends", parser->line, expected);
    require(*at, "line %d: the file holds a NUL byte; save it as UTF-8", parser->line);
    const char *hint = strncmp(at, "\xE2\x80", 2) == 0 ? " (quotes and dashes must be plain ASCII)"
                       : *at == '/'                    ? " (a comment starts with #)"
                                                       : "";
    raise_error(ERR_INVALID, "line %d: expected %s, got '%.*s'%s", parser->line, expected,
                (int)MIN(strcspn(at, " \t\r\n"), 30), at, hint);
}

static char *take_word(Parser *parser, const char *expected)
{
    peek(parser);
    const char *begin = parser->at;
    while (isalnum((unsigned char)*parser->at) || (*parser->at && strchr("_.+-", *parser->at)))
        parser->at++;
    if (parser->at == begin)
        fail_expected(parser, expected);
    return arena_string(json_arena(), begin, (size_t)(parser->at - begin));
}

static unsigned take_digits(Parser *parser, int base, size_t most)
{
    char digits[9] = "";
    const char *set = base == 8 ? "01234567" : "0123456789abcdefABCDEF";
    size_t length = 0;
    while (length < most && *parser->at && strchr(set, *parser->at))
        digits[length++] = *parser->at++;
    if (length == 0)
        fail_expected(parser, "an escape after the backslash");
    return (unsigned)strtoul(digits, NULL, base);
}

typedef VEC(char) Bytes;

static bool is_surrogate(unsigned code, unsigned half)
{
    return code >> 10 == half >> 10;
}

/* After "\u" or "\U". Two of UTF-16's halves are one character. */
static unsigned take_code_point(Parser *parser, size_t digits)
{
    enum { HIGH = 0xD800, LOW = 0xDC00 };
    unsigned code = take_digits(parser, 16, digits);
    if (is_surrogate(code, HIGH) && strncmp(parser->at, "\\u", 2) == 0) {
        parser->at += 2;
        unsigned low = take_digits(parser, 16, 4);
        if (is_surrogate(low, LOW))
            code = 0x10000 + ((code - HIGH) << 10) + (low - LOW);
    }
    require(code <= INT32_MAX && utf8proc_codepoint_valid((int32_t)code),
            "line %d: U+%04X is not a character", parser->line, code);
    return code;
}

static void take_escape(Parser *parser, Bytes *bytes)
{
    static const char letters[] = "abfnrtv\\'\"?", meanings[] = "\a\b\f\n\r\t\v\\'\"?";
    char letter = *parser->at;
    const char *simple = letter ? strchr(letters, letter) : NULL;
    bool is_hex = letter == 'x' || letter == 'X', is_unicode = letter == 'u' || letter == 'U';
    parser->at += simple || is_hex || is_unicode;
    unsigned code = simple       ? (unsigned)meanings[simple - letters]
                    : is_hex     ? take_digits(parser, 16, 2)
                    : is_unicode ? take_code_point(parser, letter == 'u' ? 4 : 8)
                                 : take_digits(parser, 8, 3);
    uint8_t encoded[4] = {(uint8_t)code};
    ssize_t length = is_unicode ? utf8proc_encode_char((int32_t)code, encoded) : 1;
    require(encoded[0] != 0, "line %d: a string cannot hold a NUL", parser->line);
    for (ssize_t i = 0; i < length; i++)
        vec_push(json_arena(), bytes, (char)encoded[i]);
}

/* Strings side by side are one string. */
static json_t *parse_string(Parser *parser)
{
    Bytes bytes = {0};
    for (char quote; (quote = peek(parser)) == '"' || quote == '\''; parser->at++) {
        for (parser->at++; *parser->at != quote;) {
            char c = *parser->at++;
            require(c && c != '\n', "line %d: the string never ends", parser->line);
            if (c == '\\')
                take_escape(parser, &bytes);
            else
                vec_push(json_arena(), &bytes, c);
        }
    }
    require(utf8_valid(bytes.items, (size_t)bytes.count),
            "line %d: the string is not UTF-8; save the file as UTF-8", parser->line);
    return json_text_n(bytes.items, (size_t)bytes.count);
}

static json_t *parse_scalar(Parser *parser)
{
    bool negative = take(parser, '-');
    char *word = take_word(parser, "a value"), *end;
    if (strcasecmp(word, "true") == 0 || strcasecmp(word, "false") == 0)
        return json_boolean((*word | 0x20) == 't');
    if (!negative && (isalpha((unsigned char)*word) || *word == '_'))
        return json_string(word);
    errno = 0;
    long long integer = strtoll(word, &end, 0);
    if (!*end && !errno && integer >= 0)
        return json_integer(negative ? -integer : integer);
    double real = strtod(word, &end);
    require(end > word && !end[(*end | 0x20) == 'f'], "line %d: '%.40s' is not a number",
            parser->line, word);
    return json_number(negative ? -real : real);
}

static void parse_fields(Parser *parser, json_t *message, char closer, int depth);

static json_t *parse_value(Parser *parser, int depth)
{
    char first = peek(parser);
    if (first != '{' && first != '<')
        return first == '"' || first == '\'' ? parse_string(parser) : parse_scalar(parser);
    require(depth < MAX_NESTING, "line %d: nested deeper than %d levels", parser->line,
            MAX_NESTING);
    json_t *message = json_object();
    note_line(parser, message, parser->line);
    parser->at++;
    parse_fields(parser, message, first == '{' ? '}' : '>', depth + 1);
    return message;
}

static void add_value(Parser *parser, json_t *container, json_t *value, const char *name)
{
    if (json_is_array(container)) {
        json_add(container, value);
        return;
    }
    json_t *key = json_object_get(value, "key"), *entry = json_object_get(value, "value");
    require(json_is_object(value) && (key || json_object_size(value) == (entry != NULL)),
            "line %d: an entry of '%s' has no key", parser->line, name);
    json_put(container,
             !key                  ? ""
             : json_is_string(key) ? json_string_value(key)
                                   : json_dumps(key, JSON_ENCODE_ANY),
             entry ? entry : json_object());
}

static void parse_field(Parser *parser, json_t *message, int depth)
{
    const char *name = take_word(parser, "a field's name");
    int line = parser->line;
    if (!take(parser, ':') && !(peek(parser) && strchr("{<[", peek(parser))))
        fail_expected(parser, arena_printf(json_arena(), "':' after '%.40s'", name));
    bool is_list = take(parser, '['), is_map = names_find(parser->schema->maps, name) >= 0;
    bool is_many = is_list || is_map || names_find(parser->schema->repeated, name) >= 0;
    json_t *value = json_object_get(message, name);
    /* As in protobuf, a single value that is its default has not been given. */
    if (value && (json_is_array(value) || !pbtxt_is_default(value))) {
        require(is_map || json_is_array(value), "line %d: '%s' was already given on line %d", line,
                name, pbtxt_line(parser->file, message, name));
    } else {
        value = is_map ? json_object() : is_many ? json_array() : parse_value(parser, depth);
        json_put(message, name, value);
        note_line(parser, json_object_iter_at(message, name), line);
        if (!is_many)
            return;
    }
    if (!is_list)
        add_value(parser, value, parse_value(parser, depth), name);
    while (is_list && !take(parser, ']')) {
        add_value(parser, value, parse_value(parser, depth), name);
        if (!take(parser, ',') && peek(parser) != ']' && peek(parser) != '{')
            fail_expected(parser, arena_printf(json_arena(), "',' or the ']' of line %d", line));
    }
}

static void parse_fields(Parser *parser, json_t *message, char closer, int depth)
{
    int opened = parser->line;
    while (peek(parser) != closer) {
        if (closer && (!peek(parser) || peek(parser) == ']'))
            fail_expected(parser,
                          arena_printf(json_arena(), "the '%c' of line %d", closer, opened));
        parse_field(parser, message, depth);
        if (!take(parser, ','))
            take(parser, ';');
    }
    parser->at += closer != '\0';
}

Pbtxt pbtxt_parse(const char *text, size_t length, const PbtxtSchema *schema)
{
    String body = text_without_mark(text, length);
    Pbtxt file = {json_object()};
    Parser parser = {body.bytes, body.bytes + body.length, 1, schema, &file};
    parse_fields(&parser, file.root, '\0', 0);
    if (parser.at != parser.end)
        fail_expected(&parser, "a field's name");
    return file;
}
