/* Parses a body: lifts the bulky values out of its text, and gives jansson the rest. A lifted
 * value's place is taken by the string "\u0000N", for span N. A string that really holds a NUL is
 * always lifted, so no client can write one of these. */
#include "server/codec/document.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/support/formats.h"
#include "ir/support/text_file.h"
#include "server/codec/lexing.h"
#include "server/codec/number.h"

enum { LONG_STRING = 256, LONG_NUMBER = 16, PLACEHOLDER_MAX = 24 };

static _Thread_local JsonScope *current;

void json_scope_enter(JsonScope *scope)
{
    current = scope;
    json_use_arena(scope ? scope->arena : NULL);
}

JsonScope *json_scope(void)
{
    return current;
}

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

String string_decode(const Span *text, const char *begin, const char *end, const char *what)
{
    String plain = {begin + 1, (size_t)(end - begin) - 2};
    if (is_plain_ascii(plain))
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
                arena_printf(current->arena, "nested deeper than %d levels", MAX_JSON_DEPTH));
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

static bool holds_nul(const char *begin, const char *end)
{
    return memmem(begin, (size_t)(end - begin), "\\u0000", 6) != NULL;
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

/* Adds the values to lift to the scope. `is_list` keeps the outermost array in the envelope. */
static void find_spans(const Span *text, bool is_list)
{
    int depth = 0;
    size_t lifted_bytes = 0;
    for (const char *at = skip_space(text->begin); at < text->end;) {
        const char *end = at + 1;
        bool lift = false;
        if (*at == '"') {
            end = string_end(text, at);
            lift = *skip_space(end) != ':' && (end - at > LONG_STRING || holds_nul(at, end));
        } else if (*at == '[' && *skip_space(end) != '{' && !(is_list && depth == 0)) {
            end = array_end(text, at, depth);
            lift = true;
        } else if (*at == '[' || *at == '{') {
            if (++depth > MAX_JSON_DEPTH)
                fail_depth(text, at);
        } else if (*at == ']' || *at == '}') {
            depth--;
        } else if (*at != ',' && *at != ':' && *at != '\0') {
            end += strcspn(end, ",:[]{}\" \t\r\n");
            lift = is_awkward(at, (size_t)(end - at));
        }
        if (lift) {
            vec_push(current->arena, &current->spans, (Span){at, end, text->document});
            lifted_bytes += (size_t)(end - at) - 1;
        }
        if ((size_t)(end - text->begin) - lifted_bytes > MAX_ENVELOPE_BYTES)
            raise_error(ERR_TOO_LARGE, "the JSON around the tensor data is larger than %d MiB",
                        MAX_ENVELOPE_BYTES >> 20);
        at = skip_space(end);
        if (depth == 0 && end[-1] == '}' && at < text->end)
            fail_trailing(text, at);
    }
}

static size_t write_placeholder(char *out, int index)
{
    char *end = write_unsigned(mempcpy(out, "\"\\u0000", 7), (uint64_t)index);
    *end++ = '"';
    return (size_t)(end - out);
}

/* Where a byte of the envelope came from. */
static const char *original_place(const Span *text, int first_span, size_t offset)
{
    const char *at = text->begin;
    for (int i = first_span; i < current->spans.count; i++) {
        const Span *span = &current->spans.items[i];
        char placeholder[PLACEHOLDER_MAX];
        size_t before = (size_t)(span->begin - at), length = write_placeholder(placeholder, i);
        if (offset < before + length)
            return at + MIN(offset, before);
        offset -= before + length;
        at = span->end;
    }
    return at + MIN(offset, (size_t)(text->end - at));
}

static json_t *parse(Span text, bool is_list)
{
    int first = current->spans.count;
    find_spans(&text, is_list);
    size_t size = (size_t)(text.end - text.begin);
    for (int i = first; i < current->spans.count; i++)
        size = size + PLACEHOLDER_MAX -
               (size_t)(current->spans.items[i].end - current->spans.items[i].begin);
    char *envelope = arena_buffer(current->arena, size + 1, 1), *out = envelope;
    const char *at = text.begin;
    for (int i = first; i < current->spans.count; i++) {
        out = mempcpy(out, at, (size_t)(current->spans.items[i].begin - at));
        out += write_placeholder(out, i);
        at = current->spans.items[i].end;
    }
    out = mempcpy(out, at, (size_t)(text.end - at));

    json_error_t error;
    json_t *value = json_loadb(envelope, (size_t)(out - envelope),
                               JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &error);
    if (!value) {
        char *placeholder = strstr(error.text, " near '\"\\u0000");
        if (placeholder)
            *placeholder = '\0';
        fail_syntax(&text, original_place(&text, first, (size_t)MAX(error.position - 1, 0)),
                    error.text);
    }
    return value;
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

json_t *document_parse(const char *text, size_t length)
{
    String body = text_without_mark(text, length);
    refuse_other_formats(body);
    return parse((Span){body.bytes, body.bytes + body.length, body.bytes}, false);
}

const Span *value_span(const json_t *value)
{
    const char *text = json_string_value(value);
    if (!text || text[0] != '\0' || json_string_length(value) == 0)
        return NULL;
    return &current->spans.items[strtol(text + 1, NULL, 10)];
}

json_t *value_list(json_t *value, const char *what)
{
    const Span *span = value_span(value);
    if (span && *span->begin == '[')
        return parse(*span, true);
    require(json_is_array(value), "%s: expected a list, got %s", what, value_kind(value));
    return value;
}
