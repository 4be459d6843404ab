#include "text/template/operators.h"

#include <math.h>

#include "text/template/print.h"

const char *const operator_symbols[] = {
    [OP_EQUAL] = "==",  [OP_UNEQUAL] = "!=",      [OP_LESS] = "<",   [OP_AT_MOST] = "<=",
    [OP_GREATER] = ">", [OP_AT_LEAST] = ">=",     [OP_IN] = "in",    [OP_NOT_IN] = "not",
    [OP_ADD] = "+",     [OP_SUBTRACT] = "-",      [OP_JOIN] = "~",   [OP_MULTIPLY] = "*",
    [OP_DIVIDE] = "/",  [OP_FLOOR_DIVIDE] = "//", [OP_MODULO] = "%", [OP_POWER] = "**",
};

static int64_t narrowed(__int128 number)
{
    require(number >= INT64_MIN && number <= INT64_MAX, "an integer overflows 64 bits");
    return (int64_t)number;
}

static int64_t whole_power(int64_t base, int64_t exponent)
{
    int64_t power = 1;
    for (; exponent; exponent /= 2) {
        if (exponent % 2)
            power = narrowed((__int128)power * base);
        if (exponent > 1)
            base = narrowed((__int128)base * base);
    }
    return power;
}

static __int128 whole_arithmetic(Operator op, __int128 a, __int128 b)
{
    if (op == OP_FLOOR_DIVIDE || op == OP_MODULO) {
        __int128 quotient = a / b - (a % b && (a < 0) != (b < 0));
        return op == OP_MODULO ? a - quotient * b : quotient;
    }
    if (op == OP_POWER)
        return whole_power((int64_t)a, (int64_t)b);
    return op == OP_ADD ? a + b : op == OP_SUBTRACT ? a - b : a * b;
}

static double real_arithmetic(Operator op, double a, double b)
{
    if (op == OP_FLOOR_DIVIDE || op == OP_MODULO) {
        double rest = fmod(a, b);
        bool borrows = rest != 0 && (rest < 0) != (b < 0);
        if (op == OP_MODULO)
            return copysign(borrows ? rest + b : rest, b);
        return copysign(round((a - rest) / b) - borrows, a / b);
    }
    if (op == OP_POWER) {
        double power = pow(a, b);
        require(isfinite(power), "%g ** %g is not a finite, real number", a, b);
        return power;
    }
    return op == OP_ADD ? a + b : op == OP_SUBTRACT ? a - b : op == OP_MULTIPLY ? a * b : a / b;
}

static Datum arithmetic(Operator op, Datum a, Datum b)
{
    require(!is_within(op, OP_DIVIDE, OP_MODULO) || datum_is_true(b), "division by zero");
    if (is_whole(a) && is_whole(b) && op != OP_DIVIDE && (op != OP_POWER || b.integer >= 0))
        return INT(narrowed(whole_arithmetic(op, a.integer, b.integer)));
    return FLOAT(real_arithmetic(op, real_of(a), real_of(b)));
}

Datum datum_signed(Datum number, bool is_negated)
{
    int sign = is_negated ? -1 : 1;
    if (!is_number(number))
        datum_refuse("a sign", number);
    return arithmetic(OP_MULTIPLY, number, INT(sign));
}

static bool can_be_chained(Datum value)
{
    return is_within(value.kind, KIND_TEXT, KIND_TUPLE);
}

static Datum chained(Quota *q, Datum a, Datum b)
{
    if (a.kind != KIND_TEXT) {
        Items items = *a.items;
        for (int64_t i = 0; i < b.items->count; i++)
            items_push(q, &items, items_at(*b.items, i));
        return items_as(q, a.kind, items);
    }
    /* Even without autoescaping, what is added to a safe text is escaped. */
    if (a.is_safe != b.is_safe) {
        Datum *unsafe = a.is_safe ? &b : &a;
        unsafe->text = marked_escape_html(q, unsafe->text);
        unsafe->is_safe = true;
    }
    marked_append(q, &a.text, b.text);
    return a;
}

static Datum repeated(Quota *q, Datum part, int64_t times)
{
    Datum whole = datum_slice(q, part, INT(0), INT(0), NONE);
    for (int64_t i = 0; i < times && datum_is_true(part); i++)
        whole = chained(q, whole, part);
    return whole;
}

static bool contains(Quota *q, Datum whole, Datum part)
{
    if (whole.kind == KIND_TEXT)
        return marked_find(q, whole.text, datum_as_text("'in' a string", part), SIDE_START) >= 0;
    if (whole.kind == KIND_DICT)
        return pairs_find(q, whole.pairs, datum_as_key(q, part));
    return items_find(q, datum_iterate(q, whole), part) >= 0;
}

static Datum formatted(Quota *q, Marked format, Datum operand)
{
    Items values = {0};
    if (operand.kind == KIND_TUPLE)
        values = *operand.items;
    else
        items_push(q, &values, operand);
    return TEXT(print_percent(q, format, values));
}

Datum datum_operate(Quota *q, Operator op, Datum a, Datum b)
{
    if (op == OP_EQUAL || op == OP_UNEQUAL)
        return BOOL(datum_equals(q, a, b) == (op == OP_EQUAL));
    if (op == OP_LESS || op == OP_AT_MOST)
        return BOOL(datum_is_less(q, a, b, op == OP_AT_MOST));
    if (op == OP_GREATER || op == OP_AT_LEAST)
        return BOOL(datum_is_less(q, b, a, op == OP_AT_LEAST));
    if (op == OP_IN || op == OP_NOT_IN)
        return BOOL(contains(q, b, a) == (op == OP_IN));
    if (op == OP_JOIN)
        return chained(q, TEXT(print_str(q, a)), TEXT(print_str(q, b)));
    if (is_number(a) && is_number(b))
        return arithmetic(op, a, b);
    if (op == OP_ADD && a.kind == b.kind && can_be_chained(a))
        return chained(q, a, b);
    if (op == OP_MULTIPLY && can_be_chained(a) && is_whole(b))
        return repeated(q, a, b.integer);
    if (op == OP_MULTIPLY && is_whole(a) && can_be_chained(b))
        return repeated(q, b, a.integer);
    if (op == OP_MODULO && a.kind == KIND_TEXT)
        return formatted(q, a.text, b);
    if (a.kind == KIND_UNDEFINED || b.kind == KIND_UNDEFINED)
        datum_refuse("arithmetic", a.kind == KIND_UNDEFINED ? a : b);
    raise_error(ERR_INVALID, "'%s' cannot take %s and %s", operator_symbols[op], datum_kind_name(a),
                datum_kind_name(b));
}

Datum datum_item(Quota *q, Datum object, Datum key)
{
    if (object.kind == KIND_UNDEFINED)
        datum_refuse("a look-up", object);
    if (object.kind == KIND_DICT || object.kind == KIND_NAMESPACE) {
        const Datum *value = pairs_find(q, object.pairs, key);
        if (value)
            return *value;
    } else if (object.kind == KIND_TEXT && is_whole(key)) {
        size_t at;
        if (marked_locate(q, object.text, key.integer, &at))
            return TEXT(marked_part(object.text, at, at + point_size(object.text.bytes[at])));
    } else if (is_indexed(object) && is_whole(key)) {
        int64_t index = key.integer < 0 ? key.integer + object.items->count : key.integer;
        if (index >= 0 && index < object.items->count)
            return items_at(*object.items, index);
    }
    return key.kind == KIND_TEXT ? (Datum){KIND_UNDEFINED, .text = key.text} : UNDEFINED;
}

static int64_t bound_within(Datum bound, int64_t count, int64_t step, int64_t fallback)
{
    if (bound.kind == KIND_NONE)
        return fallback;
    int64_t index = datum_as_int("a slice", bound);
    return index < 0 ? MAX(index + count, -(step < 0)) : MIN(index, count - (step < 0));
}

static Items slice_items(Items items, Datum start, Datum stop, int64_t step)
{
    int64_t first = bound_within(start, items.count, step, step < 0 ? items.count - 1 : 0);
    int64_t end = bound_within(stop, items.count, step, step < 0 ? -1 : items.count);
    if (step < 0 ? first <= end : first >= end)
        return (Items){0};
    int64_t count = 1 + (end - first + (step < 0 ? 1 : -1)) / step;
    return (Items){items.store, narrowed(items.start + (__int128)first * items.step),
                   count > 1 ? narrowed((__int128)step * items.step) : 1, count};
}

static Marked slice_text(Quota *q, Datum text, Datum start, Datum stop, int64_t step)
{
    if (step == 1) {
        size_t first = 0, end = text.text.length;
        if (start.kind != KIND_NONE)
            marked_locate(q, text.text, datum_as_int("a slice", start), &first);
        if (stop.kind != KIND_NONE)
            marked_locate(q, text.text, datum_as_int("a slice", stop), &end);
        return marked_part(text.text, first, MAX(first, end));
    }
    Items points = slice_items(datum_iterate(q, text), start, stop, step);
    Marked out = MARKED("");
    for (int64_t i = 0; i < points.count; i++)
        marked_append(q, &out, items_at(points, i).text);
    return out;
}

Datum datum_slice(Quota *q, Datum object, Datum start, Datum stop, Datum step)
{
    if (object.kind != KIND_TEXT && !is_indexed(object))
        datum_refuse("slicing", object);
    int64_t stride = step.kind == KIND_NONE ? 1 : datum_as_int("a slice", step);
    require(stride, "a slice's step is zero");
    if (is_indexed(object))
        return items_as(q, object.kind, slice_items(*object.items, start, stop, stride));
    object.text = slice_text(q, object, start, stop, stride);
    return object;
}
