/* Bytes as text. */
#pragma once

#include "ir/support/arena.h"
#include "ir/support/string.h"

/* Takes both alphabets, with or without padding and line breaks. Raises. */
String base64_decode(Arena *arena, String text, const char *what);
char *base64_write(char *out, String bytes); /* returns the end */

static inline size_t base64_size(size_t length)
{
    return (length + 2) / 3 * 4;
}
