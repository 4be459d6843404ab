/* The tests, the filters of numbers and of any value, and the global functions. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "text/template/builtins.h"
#include "text/template/operators.h"
#include "text/template/print.h"

enum { LONGEST_RANGE = 100000 }; /* the sandbox's */

#define KINDS(first, last) ((2 << KIND_##last) - (1 << KIND_##first))
#define KIND(only) (1 << KIND_##only)

static Datum is_of_kinds(const Invocation *call)
{
    return BOOL(call->variant >> call->self.kind & 1);
}

static Datum is_boolean(const Invocation *call)
{
    return BOOL(call->self.kind == KIND_BOOL && call->self.integer == call->variant);
}

static Datum leaves_remainder(const Invocation *call)
{
    Datum divisor = call->is_given[0] ? call->args[0] : INT(2);
    Datum remainder = datum_operate(call->q, OP_MODULO, call->self, divisor);
    return BOOL(datum_equals(call->q, remainder, INT(call->variant)));
}

static Datum compare(const Invocation *call)
{
    return datum_operate(call->q, call->variant, call->self, call->args[0]);
}

static Datum is_same_object(const Invocation *call)
{
    Datum a = call->self, b = call->args[0];
    if (a.kind != b.kind || a.kind == KIND_UNDEFINED)
        return BOOL(false);
    return BOOL(a.kind > KIND_TEXT ? a.items == b.items : datum_equals(call->q, a, b));
}

#define COMPARISON(name, op)                                   \
    {                                                          \
        name, compare, {"other"}, .required = 1, .variant = op \
    }

const Builtin value_tests[] = {
    {"boolean", is_of_kinds, .variant = KIND(BOOL)},
    {"callable", is_of_kinds, .variant = KIND(UNDEFINED) | KINDS(LOOP, METHOD)},
    {"defined", is_of_kinds, .variant = KINDS(NONE, METHOD)},
    {"float", is_of_kinds, .variant = KIND(FLOAT)},
    {"integer", is_of_kinds, .variant = KIND(INT)},
    {"iterable", is_of_kinds, .variant = KIND(UNDEFINED) | KINDS(TEXT, DICT) | KIND(LOOP)},
    {"mapping", is_of_kinds, .variant = KIND(DICT)},
    {"none", is_of_kinds, .variant = KIND(NONE)},
    {"number", is_of_kinds, .variant = KINDS(BOOL, FLOAT)},
    {"sequence", is_of_kinds, .variant = KIND(UNDEFINED) | KINDS(TEXT, RANGE) | KIND(DICT)},
    {"string", is_of_kinds, .variant = KIND(TEXT)},
    {"undefined", is_of_kinds, .variant = KIND(UNDEFINED)},
    {"false", is_boolean, .variant = false},
    {"true", is_boolean, .variant = true},
    {"divisibleby", leaves_remainder, {"num"}, .required = 1},
    {"even", leaves_remainder, .variant = 0},
    {"odd", leaves_remainder, .variant = 1},
    {"sameas", is_same_object, {"other"}, .required = 1},
    COMPARISON("==", OP_EQUAL),
    COMPARISON("eq", OP_EQUAL),
    COMPARISON("equalto", OP_EQUAL),
    COMPARISON("!=", OP_UNEQUAL),
    COMPARISON("ne", OP_UNEQUAL),
    COMPARISON("<", OP_LESS),
    COMPARISON("lt", OP_LESS),
    COMPARISON("lessthan", OP_LESS),
    COMPARISON("<=", OP_AT_MOST),
    COMPARISON("le", OP_AT_MOST),
    COMPARISON(">", OP_GREATER),
    COMPARISON("gt", OP_GREATER),
    COMPARISON("greaterthan", OP_GREATER),
    COMPARISON(">=", OP_AT_LEAST),
    COMPARISON("ge", OP_AT_LEAST),
    COMPARISON("in", OP_IN),
    {0},
};

static Datum or_default(const Invocation *call)
{
    bool is_missing = call->self.kind == KIND_UNDEFINED ||
                      (datum_is_true(call->args[1]) && !datum_is_true(call->self));
    return !is_missing ? call->self : call->is_given[0] ? call->args[0] : TEXT(MARKED(""));
}

static Datum absolute(const Invocation *call)
{
    return datum_signed(call->self, is_number(call->self) && signbit(real_of(call->self)));
}

/* The input, or the number that it spells, if it does. */
static Datum own_number(const Invocation *call)
{
    if (call->self.kind == KIND_UNDEFINED)
        datum_refuse(call->name, call->self);
    if (call->self.kind != KIND_TEXT)
        return call->self;
    Marked text = marked_strip(call->q, call->self.text, NULL, SIDE_BOTH);
    spend(call->q, 4 * text.length);
    char *digits = arena_string(call->q->arena, text.bytes, text.length), *end;
    if (!text.length || strpbrk(digits, "xX(")) /* only C reads hexadecimal and nan(...) */
        return NONE;
    errno = 0;
    int64_t whole = strtoll(digits, &end, 10);
    if (!errno && end == digits + text.length)
        return INT(whole);
    double real = strtod(digits, &end);
    return end == digits + text.length ? FLOAT(real) : NONE;
}

static Datum to_int(const Invocation *call)
{
    Datum number = own_number(call);
    if (is_whole(number))
        return INT(number.integer);
    if (number.kind != KIND_FLOAT || !isfinite(number.real))
        return call->is_given[0] ? call->args[0] : INT(0);
    require(fabs(number.real) < 0x1p63, "an integer overflows 64 bits");
    return INT((int64_t)number.real);
}

static Datum to_float(const Invocation *call)
{
    Datum number = own_number(call);
    return is_number(number)   ? FLOAT(real_of(number))
           : call->is_given[0] ? call->args[0]
                               : FLOAT(0);
}

const Builtin value_filters[] = {
    {"abs", absolute},
    {"d", or_default, {"default_value", "boolean"}},
    {"default", or_default, {"default_value", "boolean"}},
    {"float", to_float, {"default"}},
    {"int", to_int, {"default"}},
    {0},
};

static Datum range(const Invocation *call)
{
    bool has_start = call->is_given[1];
    int64_t start = has_start ? datum_as_int(call->name, call->args[0]) : 0;
    int64_t stop = datum_as_int(call->name, call->args[has_start]);
    int64_t step = call->is_given[2] ? datum_as_int(call->name, call->args[2]) : 1;
    require(step, "a range's step is zero");
    __int128 count = ((__int128)stop - start + step + (step < 0 ? 1 : -1)) / step;
    if (count > LONGEST_RANGE)
        raise_error(ERR_TOO_LARGE, "a range has more than %d items", LONGEST_RANGE);
    return items_as(call->q, KIND_RANGE, (Items){NULL, start, step, (int64_t)MAX(count, 0)});
}

/* A dict or a namespace: of another dict or of pairs, and then of the named arguments. */
static Datum make_mapping(const Invocation *call)
{
    Quota *q = call->q;
    Datum made = pairs_as(q, call->variant);
    for (int i = 0; i < call->rest.count; i++) {
        Datum key = call->rest.items[i].key, value = call->rest.items[i].value;
        if (key.kind == KIND_TEXT) {
            pairs_put(q, made.pairs, key, value);
            continue;
        }
        if (i || value.kind == KIND_UNDEFINED)
            datum_refuse(call->name, value);
        Items tuples =
            value.kind == KIND_DICT ? pairs_tuples(q, value.pairs) : datum_iterate(q, value);
        for (int64_t j = 0; j < tuples.count; j++) {
            Items tuple = datum_iterate(q, items_at(tuples, j));
            require(tuple.count == 2, "%s takes pairs of a key and a value", call->name);
            pairs_put(q, made.pairs, datum_as_key(q, items_at(tuple, 0)), items_at(tuple, 1));
        }
    }
    return made;
}

const char raised_by_template[] = "raised_by_template";

static Datum raise_exception(const Invocation *call)
{
    Marked message = print_str(call->q, call->args[0]);
    raise_coded(ERR_INVALID, raised_by_template, "%.*s", (int)MIN(message.length, sizeof(Error)),
                message.bytes);
}

/* A field at a time, so that the text between them keeps its marks. */
static Datum strftime_now(const Invocation *call)
{
    Marked rest = text_argument(call, 0), out = MARKED("");
    struct tm now;
    localtime_r(&(time_t){time(NULL)}, &now);
    for (int64_t at; (at = marked_find(call->q, rest, MARKED("%"), SIDE_START)) >= 0;) {
        char field[4] = {0}, expanded[64];
        memcpy(field, rest.bytes + at, MIN(rest.length - at, 3));
        size_t size = field[1] == '-' ? 3 : 2;
        field[size] = 0;
        if (!field[size - 1] || !strchr("aAbBcCdDeFgGhHIjklmMnprRsStTuUVwWxXyY%", field[size - 1]))
            UNSUPPORTED("the field '%s' of strftime_now", field);
        marked_append(call->q, &out, marked_part(rest, 0, at));
        spend(call->q, 64 * STEP);
        String text = {expanded, strftime(expanded, sizeof expanded, field, &now)};
        marked_write(call->q, &out, text, marked_is_plain(rest, at + size - 1));
        rest = marked_from(rest, at + size);
    }
    marked_append(call->q, &out, rest);
    return TEXT(out);
}

const Builtin template_functions[] = {
    {"dict", make_mapping, .variant = KIND_DICT, .takes_any = true},
    {"namespace", make_mapping, .variant = KIND_NAMESPACE, .takes_any = true},
    {"raise_exception", raise_exception, {"message"}, .required = 1},
    {"range", range, {"start", "stop", "step"}, .required = 1},
    {"strftime_now", strftime_now, {"format"}, .required = 1},
    {0},
};
