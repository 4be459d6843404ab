#include "server/codec/base64.h"

#include <string.h>

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

enum { NOT_BASE64 = 64 };
static uint8_t sextets[256];

__attribute__((constructor)) static void invert_alphabet(void)
{
    memset(sextets, NOT_BASE64, sizeof sextets);
    for (int i = 0; i < 64; i++)
        sextets[(uint8_t)alphabet[i]] = (uint8_t)i;
    sextets['-'] = sextets['+'];
    sextets['_'] = sextets['/'];
}

String base64_decode(Arena *arena, String text, const char *what)
{
    uint8_t *bytes = arena_buffer(arena, text.length / 4 + 1, 3), *out = bytes;
    const uint8_t *at = (const uint8_t *)text.bytes, *end = at + text.length;
    for (; end - at >= 4; at += 4) {
        unsigned a = sextets[at[0]], b = sextets[at[1]], c = sextets[at[2]], d = sextets[at[3]];
        if ((a | b | c | d) & NOT_BASE64)
            break;
        *out++ = (uint8_t)(a << 2 | b >> 4);
        *out++ = (uint8_t)(b << 4 | c >> 2);
        *out++ = (uint8_t)(c << 6 | d);
    }
    unsigned pending = 0, bits = 0;
    for (bool padded = false; at < end; at++) {
        padded |= *at == '=';
        if (*at == '=' || *at == '\n' || *at == '\r' || *at == ' ')
            continue;
        require(sextets[*at] != NOT_BASE64 && !padded, "%s: character %zu is not base64", what,
                (size_t)(at - (const uint8_t *)text.bytes) + 1);
        pending = (pending << 6 | sextets[*at]) & 0xFFFF;
        if ((bits += 6) >= 8)
            *out++ = (uint8_t)(pending >> (bits -= 8));
    }
    require(bits != 6, "%s: the base64 text is cut short", what);
    return (String){(const char *)bytes, (size_t)(out - bytes)};
}

char *base64_write(char *out, String bytes)
{
    const uint8_t *at = (const uint8_t *)bytes.bytes;
    for (size_t i = 0; i < bytes.length; i += 3) {
        size_t left = bytes.length - i;
        unsigned group = (unsigned)at[i] << 16 | (left > 1 ? (unsigned)at[i + 1] << 8 : 0) |
                         (left > 2 ? at[i + 2] : 0);
        *out++ = alphabet[group >> 18];
        *out++ = alphabet[group >> 12 & 63];
        *out++ = (char)(left > 1 ? alphabet[group >> 6 & 63] : '=');
        *out++ = (char)(left > 2 ? alphabet[group & 63] : '=');
    }
    return out;
}
