/* JSON numbers, read and written quickly and exactly. Nothing here raises. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { NUMBER_FINITE, NUMBER_NAN, NUMBER_INFINITY } NumberKind;

typedef struct {
    const char *text;
    uint64_t digits; /* the first 19 that are significant */
    int exponent;    /* the value is about digits * 10^exponent */
    bool negative, truncated;
    NumberKind kind;
} Number;

/* Reads a JSON number, NaN, Infinity or -Infinity, and returns its end, or NULL. Bytes up to `end`
 * may be read, and the one at `end` must be readable and no part of a number. */
const char *number_scan(const char *text, const char *end, Number *number);

/* Correctly rounded; infinite if out of range. */
float number_to_float(const Number *number);
double number_to_double(const Number *number);
/* The magnitude, unless it has a fraction or does not fit. */
bool number_to_whole(const Number *number, uint64_t *magnitude);

/* The same as number_to_float for a run of numbers that have no exponent and are each followed by
 * a comma, but several times as fast. It stops at the first that needs care, leaves `*text` there,
 * and returns how many it read. */
size_t scan_plain_floats(const char **text, const char *end, float *out, size_t room);

/* The most that the writers put out. */
enum { FLOAT_TEXT_MAX = 16, DOUBLE_TEXT_MAX = 26, INTEGER_TEXT_MAX = 20 };

/* These return the end of what they wrote. A float has few digits, reads back to the same bits
 * (by way of a double too), and always has a point or an exponent. */
char *write_float(char *out, float value);
char *write_double(char *out, double value);
char *write_unsigned(char *out, uint64_t value);
char *write_signed(char *out, int64_t value);
