/* A growing byte buffer on the heap. A zeroed Text is empty. When memory runs out, `failed` is
 * set and later appends do nothing, so one check at the end is enough. */
#pragma once

#include "ir/support/arena.h"

typedef struct {
    char *bytes; /* NUL-terminated once anything was appended; free with text_free or mem_free */
    size_t length, capacity;
    bool failed;
} Text;

void text_append(Text *text, const void *bytes, size_t length);
void text_puts(Text *text, const char *string);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2);
/* In double quotes, with quotes, backslashes and control characters escaped as JSON has them. */
void text_quoted(Text *text, const char *bytes, size_t length);
void text_free(Text *text);
/* Hands the bytes to the arena and leaves the Text empty. Raises if it had failed. */
char *text_move(Arena *arena, Text *text);
