#include "config/json.h"

#include <math.h>
#include <string.h>

static _Thread_local Arena *current;

Arena *json_use_arena(Arena *arena)
{
    Arena *previous = current;
    current = arena;
    return previous;
}

Arena *json_arena(void)
{
    return current;
}

static void *allocate(size_t bytes)
{
    return arena_zeroed(current, bytes, 1);
}

static void release(void *memory)
{
    (void)memory;
}

__attribute__((constructor)) static void set_up_jansson(void)
{
    json_set_alloc_funcs(allocate, release);
    json_object_seed(0);
}

size_t utf8_character(const char *text, size_t length)
{
    const unsigned char *bytes = (const unsigned char *)text;
    unsigned first = bytes[0];
    if (first < 0x80)
        return 1;
    size_t size = first < 0xC2 ? 0 : first < 0xE0 ? 2 : first < 0xF0 ? 3 : first < 0xF5 ? 4 : 0;
    if (size == 0 || size > length)
        return 0;
    /* The second byte rules out overlong forms, surrogates and what is past U+10FFFF. */
    unsigned low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    unsigned high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    for (size_t i = 1; i < size; i++, low = 0x80, high = 0xBF)
        if (bytes[i] < low || bytes[i] > high)
            return 0;
    return size;
}

bool utf8_valid(const char *text, size_t length)
{
    for (size_t at = 0, size; at < length; at += size)
        if ((size = utf8_character(text + at, length - at)) == 0)
            return false;
    return true;
}

void utf8_append(Text *out, const char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        size_t size = utf8_character(text + at, length - at);
        text_append(out, size ? text + at : "\xEF\xBF\xBD", size ? size : 3);
        at += MAX(size, 1);
    }
}

void utf8_quote(Text *out, const char *text)
{
    Text clean = {0};
    utf8_append(&clean, text, strlen(text));
    text_quoted(out, clean.bytes ? clean.bytes : "", clean.length);
    out->failed |= clean.failed;
    text_free(&clean);
}

char *text_move(Arena *arena, Text *text)
{
    Text taken = *text;
    *text = (Text){0};
    arena_defer(arena, mem_free, taken.bytes);
    if (taken.failed)
        raise_error(ERR_NO_MEMORY, "out of memory");
    return taken.bytes ? taken.bytes : arena_string(arena, "", 0);
}

json_t *json_text_n(const char *bytes, size_t length)
{
    if (utf8_valid(bytes, length))
        return json_stringn_nocheck(length ? bytes : "", length);
    Text clean = {0};
    utf8_append(&clean, bytes, length);
    length = clean.length;
    return json_stringn_nocheck(text_move(current, &clean), length);
}

json_t *json_text(const char *text)
{
    return text ? json_text_n(text, strlen(text)) : json_null();
}

json_t *json_number(double value)
{
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
}
