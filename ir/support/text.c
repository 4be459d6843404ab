#include "ir/support/text.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* Room for `length` more bytes at the end, or NULL. The caller adds what it used to `length`. */
static char *text_reserve(Text *text, size_t length)
{
    if (text->failed || length > SIZE_MAX / 4 - text->length) {
        text->failed = true;
        return NULL;
    }
    size_t needed = text->length + length + 1;
    if (needed > text->capacity) {
        size_t capacity = MAX(needed, MAX(text->capacity * 2, 256));
        char *bytes = mem_resize(text->bytes, capacity);
        if (!bytes) {
            text->failed = true;
            return NULL;
        }
        text->bytes = bytes;
        text->capacity = capacity;
    }
    return text->bytes + text->length;
}

void text_append(Text *text, const void *bytes, size_t length)
{
    char *end = text_reserve(text, length);
    if (!end)
        return;
    if (length)
        memcpy(end, bytes, length);
    end[length] = '\0';
    text->length += length;
}

void text_puts(Text *text, const char *string)
{
    text_append(text, string, strlen(string));
}

void text_printf(Text *text, const char *format, ...)
{
    size_t room = 128;
    for (char *end; (end = text_reserve(text, room));) {
        va_list args;
        va_start(args, format);
        int length = vsnprintf(end, room + 1, format, args);
        va_end(args);
        if (length >= 0 && (size_t)length <= room) {
            text->length += (size_t)length;
            return;
        }
        room = length < 0 ? SIZE_MAX : (size_t)length;
    }
}

void text_quoted(Text *text, const char *bytes, size_t length)
{
    text_puts(text, "\"");
    size_t plain_from = 0;
    for (size_t i = 0; i < length; i++) {
        unsigned char c = (unsigned char)bytes[i];
        if (c >= ' ' && c != '"' && c != '\\' && c != 0x7f)
            continue;
        text_append(text, bytes + plain_from, i - plain_from);
        plain_from = i + 1;
        if (c == '"' || c == '\\' || c == '\n')
            text_printf(text, "\\%c", c == '\n' ? 'n' : c);
        else
            text_printf(text, "\\u%04x", c);
    }
    if (plain_from < length)
        text_append(text, bytes + plain_from, length - plain_from);
    text_puts(text, "\"");
}

void text_free(Text *text)
{
    mem_free(text->bytes);
    *text = (Text){0};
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
