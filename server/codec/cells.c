#include "server/codec/cells.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "config/json/json.h"

#define NO_BREAK_SPACE "\xC2\xA0"

static bool is_digit(char c)
{
    return (unsigned char)(c - '0') < 10;
}

/* The length of whichever of the NULL-terminated choices starts the text, or 0. */
static size_t starts_with_any(const char *text, const char *const *choices)
{
    for (; *choices; choices++)
        if (*text == **choices && strncmp(text, *choices, strlen(*choices)) == 0)
            return strlen(*choices);
    return 0;
}

static const char *skip_padding(const char *at)
{
    static const char *const padding[] = {" ", "\t", NO_BREAK_SPACE, NULL};
    for (size_t length; (length = starts_with_any(at, padding));)
        at += length;
    return at;
}

/* Whether the rest of the text is one of the words of a list, in any case. */
static bool is_word(const char *at, const char *words)
{
    for (size_t length; (length = strcspn(words, " ")); words += length + !!words[length])
        if (strncasecmp(at, words, length) == 0 && !*skip_padding(at + length))
            return true;
    return false;
}

/* The whole part of a number: digits, perhaps in threes with one kind of separator between. */
typedef struct {
    const char *end;
    int separators;
    char separator; /* its first byte */
} WholePart;

static WholePart scan_whole(const char *start)
{
    static const char *const separators[] = {
        ",", ".", " ", "'", NO_BREAK_SPACE, "\xE2\x80\xAF", "\xE2\x80\x99", NULL};
    WholePart whole = {start};
    while (is_digit(*whole.end))
        whole.end++;
    if (whole.end == start || whole.end - start > 3 || *start == '0')
        return whole;
    for (size_t length; (length = starts_with_any(whole.end, separators)); whole.separators++) {
        const char *next = whole.end + length;
        if ((whole.separators && *whole.end != whole.separator) || !is_digit(next[0]) ||
            !is_digit(next[1]) || !is_digit(next[2]) || is_digit(next[3]))
            break;
        whole.separator = *whole.end;
        whole.end = next + 3;
    }
    return whole;
}

static bool is_mark(char c)
{
    return c == '.' || c == ',';
}

/* Writes the numeral as JSON has it, and returns whether it is one. */
static bool respell(Cell *cell, const char *start, char *out, char mark)
{
    WholePart whole = scan_whole(start);
    if (whole.separators == 1 && is_mark(whole.separator) && !is_mark(*whole.end)) {
        bool has_exponent = (*whole.end | 0x20) == 'e';
        if (!has_exponent)
            cell->doubt = whole.separator;
        if (has_exponent || !mark || mark == whole.separator)
            whole.end -= 4;
    } else if (is_mark(whole.separator)) {
        cell->mark = whole.separator == '.' ? ',' : '.';
    }
    const char *at = start, *first = out;
    for (; at < whole.end; at++)
        if (is_digit(*at) && (*at != '0' || out > first))
            *out++ = *at;
    if (out == first)
        *out++ = '0';
    bool has_digits = at > start;
    if (is_mark(*at)) {
        if (cell->mark && cell->mark != *at)
            return false;
        if (!cell->doubt)
            cell->mark = *at;
        if (is_digit(*++at))
            *out++ = '.';
        for (; is_digit(*at); has_digits = true)
            *out++ = *at++;
    }
    if ((*at | 0x20) == 'e')
        for (*out++ = *at++; is_digit(*at) || *at == '+' || *at == '-';)
            *out++ = *at++;
    *out = '\0';
    return has_digits && !*skip_padding(at);
}

static bool is_number(const char *text, size_t length, Number *number)
{
    return number_scan(text, text + length, number) == text + length;
}

void cell_read(Cell *cell, String text, char mark)
{
    static const char *const minus_signs[] = {"-", "\xE2\x88\x92", NULL};
    cell->mark = cell->doubt = 0;
    cell->kind = CELL_NUMBER;
    if (mark == '.' && is_number(text.bytes, text.length, &cell->number))
        return;
    cell->kind = CELL_OTHER;
    if (text.length > LONGEST_NUMERAL || memchr(text.bytes, '\0', text.length))
        return;
    const char *start = skip_padding(text.bytes);
    size_t minus = starts_with_any(start, minus_signs);
    const char *at = start + minus + (*start == '+');
    char *out = stpcpy(cell->plain, minus ? "-" : "");
    if (is_digit(*at) || is_mark(*at)) {
        if (!respell(cell, at, out, mark))
            return;
    } else if (!*start || is_word(start, "NA N/A #N/A <NA> NaN -NaN null None")) {
        cell->kind = CELL_MISSING;
        return;
    } else if (is_word(start, "true false")) {
        stpcpy(out, (*start | 0x20) == 't' ? "1" : "0");
    } else if (is_word(at, "inf infinity")) {
        stpcpy(out, "Infinity");
    } else {
        return;
    }
    if (is_number(cell->plain, strlen(cell->plain), &cell->number))
        cell->kind = CELL_NUMBER;
}

static const char *put_float(char *out, DType dtype, const Number *number)
{
    double value;
    if (dtype == DT_F32) {
        float single = number_to_float(number);
        memcpy(out, &single, sizeof single);
        value = single;
    } else {
        double exact = number_to_double(number), element;
        convert_elements(dtype, &element, DT_F64, &exact, 1);
        convert_elements(DT_F64, &value, dtype, &element, 1);
        memcpy(out, &element, dtype_size(dtype));
    }
    return isinf(value) && number->kind == NUMBER_FINITE ? "is too large" : NULL;
}

static const char *put_integer(char *out, DType dtype, const Number *number)
{
    bool is_signed = dtype_in(dtype, SIGNED_TYPES);
    int bits = dtype == DT_BOOL ? 1 : dtype_bits(dtype) - is_signed;
    uint64_t largest = UINT64_MAX >> (64 - bits), magnitude;
    if (number->negative)
        largest = is_signed ? largest + 1 : 0;
    if (!number_to_whole(number, &magnitude) || magnitude > largest)
        return dtype == DT_BOOL ? "is not true or false" : "is not a whole number that fits";
    uint64_t value = number->negative ? 0 - magnitude : magnitude;
    memcpy(out, &value, dtype_size(dtype));
    return NULL;
}

const char *cell_put_number(char *row, const Column *column, const Number *number)
{
    if (number->kind == NUMBER_NAN)
        return cell_put_missing(row, column);
    return (dtype_in(column->dtype, FLOAT_TYPES) ? put_float : put_integer)(row + column->offset,
                                                                            column->dtype, number);
}

const char *cell_put_missing(char *row, const Column *column)
{
    if (!column->missing)
        return "is a missing value, and the model has no way to take one here";
    memcpy(row + column->offset, column->missing, dtype_size(column->dtype));
    return NULL;
}

const char *cell_put(char *row, const Column *column, const Cell *cell)
{
    if (cell->kind == CELL_OTHER)
        return column->dtype == DT_BOOL ? "is not true or false" : "is not a number";
    return cell->kind == CELL_MISSING ? cell_put_missing(row, column)
                                      : cell_put_number(row, column, &cell->number);
}

void cell_put_string(Arena *arena, char *row, const Column *column, String text)
{
    text.bytes = arena_string(arena, text.bytes, text.length);
    memcpy(row + column->offset, &text, sizeof text);
}

void cell_fail(const Columns *columns, const Column *column, const char *where, String text,
               const char *problem)
{
    const char *name = column->name
                           ? arena_printf(json_arena(), "'%.200s'", column->name)
                           : arena_printf(json_arena(), "%td", column - columns->all.items + 1);
    const char *shown =
        text.length ? arena_printf(json_arena(), "'%.*s'", (int)MIN(text.length, 60), text.bytes)
                    : "an empty cell";
    raise_error(ERR_INVALID, "%s, column %s (%s): %s %s", where, name, dtype_name(column->dtype),
                shown, problem);
}
