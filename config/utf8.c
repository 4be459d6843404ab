#include "config/utf8.h"

#include <string.h>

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
