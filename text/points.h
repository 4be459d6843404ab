/* Code points of valid UTF-8, and the classes of them that tokenizers speak of. */
#pragma once

#include <string.h>

#include "ir/support/string.h"
#include "text/categories.h"

static inline bool is_continuation(char byte)
{
    return (byte & 0xC0) == 0x80;
}

static inline size_t point_size(char lead)
{
    uint8_t byte = (uint8_t)lead;
    return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

/* The point at *at, which moves past it. */
static inline int32_t point_next(const char *bytes, size_t *at)
{
    int32_t point = (uint8_t)bytes[(*at)++];
    if (point < 0x80)
        return point;
    size_t size = point_size((char)point);
    for (point &= 0x7F >> size; --size;)
        point = point << 6 | (bytes[(*at)++] & 0x3F);
    return point;
}

static inline int32_t point_at(const char *bytes, size_t at)
{
    return point_next(bytes, &at);
}

/* The point before *at, which moves to its start. */
static inline int32_t point_previous(const char *bytes, size_t *at)
{
    while (is_continuation(bytes[--*at]))
        continue;
    return point_at(bytes, *at);
}

static inline String point_write(int32_t point, char room[4])
{
    return (String){room, (size_t)utf8proc_encode_char(point, (uint8_t *)room)};
}

static inline size_t point_count(String text)
{
    size_t count = 0;
    for (size_t at = 0; at < text.length; at++)
        count += !is_continuation(text.bytes[at]);
    return count;
}

#define LITERAL(text) ((String){text, sizeof(text) - 1})

static inline String substring(String text, size_t start, size_t end)
{
    return (String){text.bytes + start, end - start};
}

static inline bool starts_with(String text, String prefix)
{
    return text.length >= prefix.length &&
           (!prefix.length || memcmp(text.bytes, prefix.bytes, prefix.length) == 0);
}

static inline bool is_same(String a, String b)
{
    return a.length == b.length && starts_with(a, b);
}

static inline bool is_within(int32_t value, int32_t first, int32_t last)
{
    return value >= first && value <= last;
}

#define IS_IN_CATEGORIES(category, first, last) \
    is_within(category, UTF8PROC_CATEGORY_##first, UTF8PROC_CATEGORY_##last)

static inline bool is_ascii_letter(int32_t point)
{
    return is_within(point | 0x20, 'a', 'z');
}

static inline bool is_letter(int32_t point)
{
    return point < 0x80 ? is_ascii_letter(point) : IS_IN_CATEGORIES(regex_category(point), LU, LO);
}

static inline bool is_numeric(int32_t point)
{
    return point < 0x80 ? is_within(point, '0', '9')
                        : IS_IN_CATEGORIES(regex_category(point), ND, NO);
}

/* For Digits, which knows those of Unicode 17 too. */
static inline bool is_digit(int32_t point)
{
    return is_numeric(point) || is_within(point, 0x11DE0, 0x11DE9) ||
           is_within(point, 0x16FF4, 0x16FF6);
}

static inline bool is_white_space(int32_t point)
{
    if (point < 0x80)
        return point == ' ' || is_within(point, '\t', '\r');
    return point == 0x85 || (point <= 0x3000 && IS_IN_CATEGORIES(utf8proc_category(point), ZS, ZP));
}

/* With ASCII's symbols. */
static inline bool is_punctuation(int32_t point)
{
    if (point < 0x80)
        return is_within(point, '!', '~') && !is_ascii_letter(point) && !is_numeric(point);
    return IS_IN_CATEGORIES(bert_category(point), PC, PO);
}

/* Unicode's \w. The ranges are the two joiners, and the circled and squared letters. */
static inline bool is_word_point(int32_t point)
{
    return IS_IN_CATEGORIES(regex_category(point), LU, NL) ||
           IS_IN_CATEGORIES(regex_category(point), PC, PC) || is_within(point, 0x200C, 0x200D) ||
           is_within(point, 0x24B6, 0x24E9) || is_within(point, 0x1F130, 0x1F149) ||
           is_within(point, 0x1F150, 0x1F169) || is_within(point, 0x1F170, 0x1F189);
}

/* ByteLevel spells a byte as itself if that is visible. The other 68 go in order from U+0100. */
static inline int32_t point_of_byte(uint8_t byte)
{
    if (byte <= ' ')
        return 0x100 + byte;
    return is_within(byte, 0x7F, 0xA0) ? 0x121 + (byte - 0x7F) : byte == 0xAD ? 0x143 : byte;
}

/* Or -1. */
static inline int byte_of_point(int32_t point)
{
    int byte = point < 0x100   ? point
               : point < 0x121 ? point - 0x100
               : point < 0x143 ? point - 0x121 + 0x7F
                               : 0xAD;
    return point_of_byte((uint8_t)byte) == point ? byte : -1;
}
