#include "server/codec/number.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { POWER_LIMIT = 70, EXPONENT_LIMIT = 1000000000 };

#define DECADE(sign, tens)                                                                         \
    1e##sign##tens##0, 1e##sign##tens##1, 1e##sign##tens##2, 1e##sign##tens##3, 1e##sign##tens##4, \
        1e##sign##tens##5, 1e##sign##tens##6, 1e##sign##tens##7, 1e##sign##tens##8,                \
        1e##sign##tens##9

static const double powers[POWER_LIMIT] = {DECADE(, 0), DECADE(, 1), DECADE(, 2), DECADE(, 3),
                                           DECADE(, 4), DECADE(, 5), DECADE(, 6)};

/* Within two roundings of value * 10^exponent, and within one if the exponent is at most 22. */
static inline double scale(double value, int exponent)
{
    return exponent < 0 ? value / powers[-exponent] : value * powers[exponent];
}

static inline bool is_digit(char c)
{
    return (unsigned char)(c - '0') < 10;
}

/* Eight characters at once, as the bytes of a little-endian word, each less '0'. */
static inline uint64_t load_lanes(const char *text)
{
    uint64_t word;
    memcpy(&word, text, sizeof word);
    return word ^ 0x3030303030303030;
}

/* The top bit of each lane that is no digit; only the lowest is to be trusted. */
static inline uint64_t other_lanes(uint64_t lanes)
{
    return (lanes | (lanes + 0x7676767676767676)) & 0x8080808080808080;
}

static inline uint64_t lanes_value(uint64_t lanes)
{
    lanes = (lanes * 10 + (lanes >> 8)) & 0x00FF00FF00FF00FF;
    lanes = (lanes * 100 + (lanes >> 16)) & 0x0000FFFF0000FFFF;
    return (lanes * 10000 + (lanes >> 32)) & 0xFFFFFFFF;
}

/* Whether a double is within `margin` units of the midpoint of two normal floats. */
static inline bool is_near_tie(double value, uint64_t margin)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits & 0x1FFFFFFF) - (0x10000000 - margin) <= 2 * margin;
}

/* Signs are random, so a branch on one would be mispredicted. */
static inline float with_sign(float magnitude, bool negative)
{
    uint32_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    bits |= (uint32_t)negative << 31;
    memcpy(&magnitude, &bits, sizeof bits);
    return magnitude;
}

/* Gathers digits while they fit, and counts those that did not. */
static inline const char *gather(const char *at, uint64_t *digits, int64_t *dropped)
{
    for (; is_digit(*at); at++) {
        if (*digits < 1000000000000000000)
            *digits = *digits * 10 + (uint64_t)(*at - '0');
        else
            ++*dropped;
    }
    return at;
}

static const char *scan_word(const char *at, Number *number)
{
    if (strncmp(at, "Infinity", 8) == 0) {
        number->kind = NUMBER_INFINITY;
        return at + 8;
    }
    number->kind = NUMBER_NAN;
    return !number->negative && strncmp(at, "NaN", 3) == 0 ? at + 3 : NULL;
}

static const char *scan_exponent(const char *at, int64_t *exponent)
{
    bool negative = *at == '-';
    at += *at == '-' || *at == '+';
    if (!is_digit(*at))
        return NULL;
    int64_t value = 0;
    for (; is_digit(*at); at++)
        if (value < (int64_t)EXPONENT_LIMIT * EXPONENT_LIMIT / 100)
            value = value * 10 + (*at - '0');
    *exponent += negative ? -value : value;
    return at;
}

const char *number_scan(const char *text, const char *end, Number *number)
{
    *number = (Number){.text = text, .negative = *text == '-'};
    const char *at = text + number->negative;
    if (!is_digit(*at))
        return scan_word(at, number);
    uint64_t digits = 0;
    int64_t dropped = 0;
    const char *first = at;
    at = gather(at, &digits, &dropped);
    if (at - first > 1 && *first == '0')
        return NULL;
    if (*at == '.') {
        first = ++at;
        for (; digits < 100000000000 && end - at >= 8 && !other_lanes(load_lanes(at)); at += 8)
            digits = digits * 100000000 + lanes_value(load_lanes(at));
        at = gather(at, &digits, &dropped);
        if (at == first)
            return NULL;
    } else {
        first = at;
    }
    int64_t exponent = dropped - (at - first);
    if ((*at | 0x20) == 'e')
        at = scan_exponent(at + 1, &exponent);
    number->digits = digits;
    number->truncated = dropped > 0;
    number->exponent = (int)(exponent > EXPONENT_LIMIT    ? EXPONENT_LIMIT
                             : exponent < -EXPONENT_LIMIT ? -EXPONENT_LIMIT
                                                          : exponent);
    return at;
}

float number_to_float(const Number *number)
{
    if (number->kind != NUMBER_FINITE || abs(number->exponent) >= POWER_LIMIT)
        return strtof(number->text, NULL);
    /* The double is off by a few units at most. */
    double value = scale((double)number->digits, number->exponent);
    if (is_near_tie(value, 8) || value > FLT_MAX || (value < FLT_MIN && number->digits != 0))
        return strtof(number->text, NULL);
    return with_sign((float)value, number->negative);
}

enum { FRACTION_DIGITS = 24 };

/* The first 16 of `length` digits, in units of 1e-16, or -1 if one is no digit. Lengths vary at
 * random, so it masks in place of branching. */
static inline int64_t read_fraction(const char *text, size_t length)
{
    static const uint64_t window[6] = {UINT64_MAX, UINT64_MAX, UINT64_MAX};
    uint64_t masks[3];
    memcpy(masks, (const char *)window + FRACTION_DIGITS - length, sizeof masks);
    uint64_t high = load_lanes(text) & masks[0], low = load_lanes(text + 8) & masks[1];
    if (other_lanes(high) | other_lanes(low) | other_lanes(load_lanes(text + 16) & masks[2]))
        return -1;
    return (int64_t)(lanes_value(high) * 100000000 + lanes_value(low));
}

/* From 1e-4 on, the digits that are left out are worth less than this many units of a double. */
enum { TIE_MARGIN = 1 << 14, WHOLE_DIGITS = 9 };

static inline bool read_plain_float(const char *at, const char *comma, float *out)
{
    at += *at == ' ';
    bool negative = *at == '-';
    const char *first = at += negative;
    int64_t whole = 0, fraction = 0;
    for (; is_digit(*at) && at - first < WHOLE_DIGITS; at++)
        whole = whole * 10 + (*at - '0');
    if (at == first || (at - first > 1 && *first == '0'))
        return false;
    size_t length = 0;
    if (at != comma) {
        length = (size_t)(comma - at) - 1;
        if (*at != '.' || length - 1 >= FRACTION_DIGITS ||
            (fraction = read_fraction(at + 1, length)) < 0)
            return false;
    }
    double value = (double)whole + (double)fraction * 1e-16;
    *out = with_sign((float)value, negative);
    return !is_near_tie(value, TIE_MARGIN) && (value >= 1e-4 || (value == 0 && length <= 16));
}

/* Each comma is found apart from the reading, so that the CPU works on several numbers at once. */
size_t scan_plain_floats(const char **text, const char *end, float *out, size_t room)
{
    enum { LONGEST = 2 + WHOLE_DIGITS + 1 + FRACTION_DIGITS + 1 };
    const char *next = *text;
    size_t count = 0;
    for (; count < room && end - next >= LONGEST; count++) {
        const char *comma = memchr(next, ',', LONGEST);
        if (!comma || !read_plain_float(next, comma, &out[count]))
            break;
        next = comma + 1;
    }
    *text = next;
    return count;
}

double number_to_double(const Number *number)
{
    if (number->kind != NUMBER_FINITE || number->digits >> 53 || abs(number->exponent) > 22)
        return strtod(number->text, NULL);
    double value = scale((double)number->digits, number->exponent);
    return number->negative ? -value : value;
}

/* From the text, for what has more digits than a Number keeps. */
static bool long_number_to_whole(const Number *number, uint64_t *magnitude)
{
    int64_t whole_digits = 19 + (int64_t)number->exponent;
    uint64_t value = 0;
    for (const char *at = number->text + number->negative; is_digit(*at) || *at == '.'; at++) {
        if (*at == '.' || (value == 0 && *at == '0'))
            continue;
        if (whole_digits-- <= 0) {
            if (*at != '0')
                return false;
        } else if (__builtin_mul_overflow(value, 10, &value) ||
                   __builtin_add_overflow(value, *at - '0', &value)) {
            return false;
        }
    }
    *magnitude = value;
    return whole_digits <= 0;
}

bool number_to_whole(const Number *number, uint64_t *magnitude)
{
    if (number->kind != NUMBER_FINITE)
        return false;
    if (number->truncated)
        return long_number_to_whole(number, magnitude);
    uint64_t value = number->digits;
    for (int i = number->exponent; value != 0 && i > 0; i--)
        if (__builtin_mul_overflow(value, 10, &value))
            return false;
    for (int i = number->exponent; value != 0 && i < 0; i++, value /= 10)
        if (value % 10 != 0)
            return false;
    *magnitude = value;
    return true;
}

char *write_unsigned(char *out, uint64_t value)
{
    int length = 1;
    for (uint64_t bound = 10; length < INTEGER_TEXT_MAX && value >= bound; bound *= 10)
        length++;
    char *at = out + length;
    for (; value >= 100; value /= 100) {
        unsigned pair = (unsigned)(value % 100);
        *--at = (char)('0' + pair % 10);
        *--at = (char)('0' + pair / 10);
    }
    *--at = (char)('0' + value % 10);
    if (value >= 10)
        *--at = (char)('0' + value / 10);
    return out + length;
}

char *write_signed(char *out, int64_t value)
{
    *out = '-';
    return write_unsigned(out + (value < 0), value < 0 ? 0 - (uint64_t)value : (uint64_t)value);
}

static char *write_not_finite(char *out, double value)
{
    const char *word = isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
    return mempcpy(out, word, strlen(word));
}

/* digits * 10^exponent, for at most ten digits. */
static char *write_decimal(char *out, uint64_t digits, int exponent)
{
    char text[INTEGER_TEXT_MAX] = "";
    int length = (int)(write_unsigned(text, digits) - text), point = length + exponent;
    bool scientific = point < -2 || point > 10;
    int before = scientific ? 1 : point;
    if (before <= 0)
        *out++ = '0';
    for (int i = 0; i < before; i++)
        *out++ = (char)(i < length ? text[i] : '0');
    *out++ = '.';
    for (int i = before; i < length; i++)
        *out++ = (char)(i < 0 ? '0' : text[i]);
    if (before >= length)
        *out++ = '0';
    if (!scientific)
        return out;
    *out++ = 'e';
    return write_signed(out, point - 1);
}

char *write_float(char *out, float value)
{
    if (!isfinite(value))
        return write_not_finite(out, value);
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    *out = '-';
    out += bits >> 31;
    int biased = (int)(bits >> 23 & 0xFF);
    uint32_t mantissa = (bits & 0x7FFFFF) | (biased ? 0x800000 : 0);
    if (mantissa == 0)
        return write_decimal(out, 0, 0);

    /* Scaled to nine or ten digits, the decimals that read back as this float are the integers of
     * an interval several wide. The margin covers the rounding here and in a reader's double. */
    static const double margin = 1e-5;
    int magnitude = (biased ? biased : 1) - 150 + (31 - __builtin_clz(mantissa));
    int exponent = (int)(magnitude * (M_LN2 / M_LN10) + 64) - 64 - 8; /* 64 makes it a floor */
    double middle = scale(fabs((double)value), -exponent), half = middle / (2.0 * mantissa);
    double below = mantissa == 0x800000 && biased > 1 ? half / 2 : half;
    uint64_t low = (uint64_t)(int64_t)(middle - below + margin); /* not itself inside */
    uint64_t high = (uint64_t)(int64_t)(middle + half - margin);
    int dropped = 0;
    for (; low / 10 < high / 10; low /= 10, high /= 10)
        dropped++;
    uint64_t nearest = (uint64_t)(int64_t)(middle / powers[dropped] + 0.5);
    nearest = nearest <= low ? low + 1 : nearest > high ? high : nearest;
    return write_decimal(out, nearest, exponent + dropped);
}

char *write_double(char *out, double value)
{
    if (!isfinite(value))
        return write_not_finite(out, value);
    char text[32];
    int length = snprintf(text, sizeof text, "%.15g", value);
    if (strtod(text, NULL) != value)
        length = snprintf(text, sizeof text, "%.17g", value);
    out = mempcpy(out, text, (size_t)length);
    return strpbrk(text, ".e") ? out : mempcpy(out, ".0", 2);
}
