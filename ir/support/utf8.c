#include "ir/support/utf8.h"

#include <string.h>
#include <utf8proc.h>

size_t utf8_character(const char *text, size_t length)
{
    if ((unsigned char)text[0] < 0x80)
        return 1;
    int32_t character;
    utf8proc_ssize_t size =
        utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)MIN(length, 4), &character);
    return size > 0 ? (size_t)size : 0;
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
