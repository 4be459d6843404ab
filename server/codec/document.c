/* Parses a body: lifts the bulky values out of its text, and gives jansson the rest, with a null in
 * the place of each. A real null is lifted too, so the nulls that come back match the spans one for
 * one, in order. */
#include "server/codec/document.h"

#include <assert.h>
#include <string.h>

#include "ir/support/formats.h"
#include "ir/support/text_file.h"
#include "ir/support/utf8.h"
#include "server/codec/lexing.h"
#include "server/codec/number.h"

enum { LONG_STRING = 256, LONG_NUMBER = 16 };

#define GAP "null"
enum { GAP_LENGTH = sizeof GAP - 1 };

typedef VEC(Span) Spans;

void span_fail(const Span *span, const char *at, const char *what, const char *problem)
{
    require(span->document, "%s: %s", what, problem);
    size_t line = 1;
    const char *start = span->document;
    for (const char *end; (end = memchr(start, '\n', (size_t)(at - start))); start = end + 1)
        line++;
    raise_error(ERR_INVALID, "%s: %s (line %zu, column %zu)", what, problem, line,
                (size_t)(at - start) + 1);
}

static _Noreturn void fail_syntax(const Span *text, const char *at, const char *problem)
{
    span_fail(text, at, "malformed JSON", problem);
}

const char *string_end(const Span *text, const char *quote)
{
    for (const char *at = quote + 1; (at = memchr(at, '"', (size_t)(text->end - at))); at++) {
        const char *escapes = at;
        while (escapes[-1] == '\\')
            escapes--;
        if ((at - escapes) % 2 == 0)
            return at + 1;
    }
    fail_syntax(text, quote, "the string never ends");
}

static unsigned char needs_decoding(char c)
{
    return (unsigned char)((signed char)c < ' ') | (c == '\\');
}

static bool is_plain_ascii(String text)
{
    enum { CHUNK = 64 }; /* a loop of fixed length is vectorised at -O2 */
    unsigned char special = 0;
    size_t i = 0;
    for (; i + CHUNK <= text.length; i += CHUNK)
        for (size_t j = 0; j < CHUNK; j++)
            special |= needs_decoding(text.bytes[i + j]);
    for (; i < text.length; i++)
        special |= needs_decoding(text.bytes[i]);
    return !special;
}

static bool is_plain_utf8(String text)
{
    for (size_t i = 0; i < text.length; i++)
        if ((unsigned char)text.bytes[i] < ' ' || text.bytes[i] == '\\')
            return false;
    return utf8_valid(text.bytes, text.length);
}

String string_decode(const Span *text, const char *begin, const char *end, const char *what)
{
    String plain = {begin + 1, (size_t)(end - begin) - 2};
    if (is_plain_ascii(plain) || is_plain_utf8(plain))
        return plain;
    json_error_t error;
    json_t *value = json_loadb(begin, plain.length + 2, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    if (!value)
        span_fail(text, begin, what, error.text);
    return (String){json_string_value(value), json_string_length(value)};
}

static _Noreturn void fail_depth(const Span *text, const char *at)
{
    fail_syntax(text, at,
                arena_printf(json_arena(), "nested deeper than %d levels", MAX_JSON_DEPTH));
}

static _Noreturn void fail_trailing(const Span *text, const char *at)
{
    fail_syntax(text, at,
                looks_binary(at, (size_t)(text->end - at))
                    ? "binary data follows the object; /v2 takes that if "
                      "Inference-Header-Content-Length says where it starts"
                    : "more follows the object");
}

/* Only brackets are matched here. The rest is checked by whoever reads the array. */
static const char *array_end(const Span *text, const char *bracket, int depth)
{
    int open = 0;
    for (const char *at = bracket; at < text->end; at += strcspn(at, "[]\"")) {
        if (*at == '"') {
            at = string_end(text, at);
            continue;
        }
        if (*at == '\0')
            break;
        open += *at++ == '[' ? 1 : -1;
        if (open == 0)
            return at;
        if (depth + open > MAX_JSON_DEPTH)
            fail_depth(text, at);
    }
    fail_syntax(text, bracket, "the array never ends");
}

/* Words and numbers that jansson would refuse or change. */
static bool is_awkward(const char *word, size_t length)
{
    size_t sign = *word == '-';
    if (word[sign] == 'N' || word[sign] == 'I' || (length == 2 && sign && word[1] == '0'))
        return true;
    return (unsigned char)(word[sign] - '0') < 10 &&
           (length >= LONG_NUMBER || memchr(word, 'e', length) || memchr(word, 'E', length));
}

static bool is_gap(const char *word, const char *end)
{
    return end - word == GAP_LENGTH && memcmp(word, GAP, GAP_LENGTH) == 0;
}

/* Whether the string before this list is the key of a table, whose objects are read one by one. */
static bool is_table_key(String key)
{
    return string_equal(key, (String){"\"rows\"", 6}) ||
           string_equal(key, (String){"\"background\"", 12});
}

/* The values to lift. `is_list` keeps the outermost array in the envelope. */
static Spans find_spans(const Span *text, bool is_list)
{
    Spans spans = {0};
    int depth = 0;
    size_t lifted_bytes = 0;
    String key = {0};
    for (const char *at = skip_space(text->begin); at < text->end;) {
        const char *end = at + 1;
        bool lift = false;
        if (*at == '"') {
            end = string_end(text, at);
            key = (String){at, (size_t)(end - at)};
            lift = *skip_space(end) != ':' && end - at > LONG_STRING;
        } else if (*at == '[' && !(is_list && depth == 0) &&
                   (*skip_space(end) != '{' || (depth == 1 && !is_list && is_table_key(key)))) {
            end = array_end(text, at, depth);
            lift = true;
        } else if (*at == '[' || *at == '{') {
            if (++depth > MAX_JSON_DEPTH)
                fail_depth(text, at);
        } else if (*at == ']' || *at == '}') {
            depth--;
        } else if (*at != ',' && *at != ':' && *at != '\0') {
            end += strcspn(end, ",:[]{}\" \t\r\n");
            lift = is_gap(at, end) || is_awkward(at, (size_t)(end - at));
        }
        if (lift) {
            vec_push(json_arena(), &spans, (Span){at, end, text->document});
            lifted_bytes += (size_t)(end - at) - 1;
        }
        if ((size_t)(end - text->begin) - lifted_bytes > MAX_ENVELOPE_BYTES)
            raise_error(ERR_TOO_LARGE, "the JSON around the tensor data is larger than %d MiB",
                        MAX_ENVELOPE_BYTES >> 20);
        at = skip_space(end);
        if (depth == 0 && end[-1] == '}' && at < text->end)
            fail_trailing(text, at);
    }
    return spans;
}

/* Where a byte of the envelope came from. */
static const char *original_place(const Span *text, Spans spans, size_t offset)
{
    const char *at = text->begin;
    for (int i = 0; i < spans.count; i++) {
        size_t before = (size_t)(spans.items[i].begin - at);
        if (offset < before + GAP_LENGTH)
            return at + MIN(offset, before);
        offset -= before + GAP_LENGTH;
        at = spans.items[i].end;
    }
    return at + MIN(offset, (size_t)(text->end - at));
}

static json_t *parse_envelope(const Span *text, Spans spans)
{
    size_t size = (size_t)(text->end - text->begin);
    for (int i = 0; i < spans.count; i++)
        size = size + GAP_LENGTH - (size_t)(spans.items[i].end - spans.items[i].begin);
    char *envelope = arena_buffer(json_arena(), size + 1, 1), *out = envelope;
    const char *at = text->begin;
    for (int i = 0; i < spans.count; i++) {
        out = mempcpy(mempcpy(out, at, (size_t)(spans.items[i].begin - at)), GAP, GAP_LENGTH);
        at = spans.items[i].end;
    }
    memcpy(out, at, (size_t)(text->end - at));

    json_error_t error;
    json_t *root = json_loadb(envelope, size,
                              JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &error);
    if (root)
        return root;
    char *quoted = strstr(error.text, " near '");
    if (quoted && strstr(quoted, GAP))
        *quoted = '\0';
    fail_syntax(text, original_place(text, spans, (size_t)MAX(error.position - 1, 0)), error.text);
}

static Value lifted_value(Span span)
{
    if (is_gap(span.begin, span.end))
        return (Value){VALUE_NULL};
    ValueKind kind = *span.begin == '['   ? VALUE_LIST
                     : *span.begin == '"' ? VALUE_STRING
                                          : VALUE_NUMBER;
    return (Value){kind, .is_text = true, .text = span};
}

/* `unused` is what is left of the spans. */
static Value value_of(json_t *json, Spans *unused)
{
    switch (json_typeof(json)) {
    case JSON_NULL:
        assert(unused->count > 0);
        unused->count--;
        return lifted_value(*unused->items++);
    case JSON_INTEGER:
        return (Value){VALUE_INTEGER, .integer = json_integer_value(json)};
    case JSON_REAL:
        return (Value){VALUE_NUMBER, .number = json_real_value(json)};
    case JSON_STRING:
        return (Value){VALUE_STRING, .string = {json_string_value(json), json_string_length(json)}};
    case JSON_TRUE:
    case JSON_FALSE:
        return (Value){VALUE_BOOLEAN, .boolean = json_is_true(json)};
    default:
        break;
    }
    int count = (int)(json_array_size(json) + json_object_size(json));
    Value *parts = ARENA_NEW(json_arena(), Value, count);
    void *member = json_object_iter(json);
    for (int i = 0; i < count; i++, member = json_object_iter_next(json, member)) {
        parts[i] = value_of(
            member ? json_object_iter_value(member) : json_array_get(json, (size_t)i), unused);
        parts[i].key = json_object_iter_key(member);
    }
    return (Value){json_is_object(json) ? VALUE_OBJECT : VALUE_LIST, .parts = {parts, count}};
}

static Value parse(Span text, bool is_list)
{
    Spans spans = find_spans(&text, is_list);
    return value_of(parse_envelope(&text, spans), &spans);
}

Values list_parse(Span text)
{
    return parse(text, true).parts;
}

static void refuse_other_formats(String body)
{
    const char *start = skip_space(body.bytes);
    if (*start == '{' && *skip_space(start + 1) == '"')
        return;
    const Format *format = format_of(body.bytes, body.length);
    require(!format, "expected JSON, but this is %s%s", format->name,
            format->for_json ? format->for_json : "");
    require(!looks_binary(body.bytes, body.length), "expected JSON, but this is binary data");
}

const Value *document_parse(const char *text, size_t length)
{
    String body = text_without_mark(text, length);
    refuse_other_formats(body);
    Value root = parse((Span){body.bytes, body.bytes + body.length, body.bytes}, false);
    return arena_copy(json_arena(), &root, 1, sizeof root);
}
