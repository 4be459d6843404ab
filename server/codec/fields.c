/* Typed access to the values of a parsed body. */
#include <math.h>
#include <string.h>

#include "ir/support/suggest.h"
#include "server/codec/lexing.h"
#include "server/codec/number.h"

const char *value_kind(const json_t *value)
{
    const Span *span = value_span(value);
    if (span)
        return *span->begin == '[' ? "a list" : *span->begin == '"' ? "a string" : "a number";
    return json_is_object(value)    ? "an object"
           : json_is_array(value)   ? "a list"
           : json_is_string(value)  ? "a string"
           : json_is_number(value)  ? "a number"
           : json_is_boolean(value) ? "a boolean"
                                    : "null";
}

static _Noreturn void fail_kind(const json_t *value, const char *what, const char *expected)
{
    raise_error(ERR_INVALID, "%s: expected %s, got %s", what, expected, value_kind(value));
}

json_t *value_object(json_t *value, const char *what)
{
    if (!json_is_object(value))
        fail_kind(value, what, "an object");
    return value;
}

String value_bytes(json_t *value, const char *what)
{
    const Span *span = value_span(value);
    if (span ? *span->begin != '"' : !json_is_string(value))
        fail_kind(value, what, "a string");
    return span ? string_decode(span, span->begin, span->end, what)
                : (String){json_string_value(value), json_string_length(value)};
}

const char *value_string(json_t *value, const char *what)
{
    String text = value_bytes(value, what);
    require(!memchr(text.bytes, '\0', text.length), "%s: a NUL character is not allowed", what);
    return value_span(value) ? arena_string(json_arena(), text.bytes, text.length) : text.bytes;
}

static bool span_number(const json_t *value, Number *number)
{
    const Span *span = value_span(value);
    return span && number_scan(span->begin, span->end, number) == span->end;
}

static double value_number(json_t *value, const char *what)
{
    Number number;
    if (json_is_number(value))
        return json_number_value(value);
    if (!span_number(value, &number))
        fail_kind(value, what, "a number");
    double result = number_to_double(&number);
    require(isfinite(result), "%s: expected a finite number", what);
    return result;
}

int64_t value_int(json_t *value, const char *what)
{
    if (json_is_integer(value))
        return json_integer_value(value);
    Number number;
    uint64_t magnitude;
    if (span_number(value, &number)) {
        require(number_to_whole(&number, &magnitude) && magnitude <= INT64_MAX,
                "%s: expected a whole number of at most 63 bits", what);
        return number.negative ? -(int64_t)magnitude : (int64_t)magnitude;
    }
    if (!json_is_real(value))
        fail_kind(value, what, "a whole number");
    double real = json_real_value(value);
    require(real == trunc(real) && fabs(real) < 0x1p63, "%s: expected a whole number, got %g", what,
            real);
    return (int64_t)real;
}

static bool value_bool(json_t *value, const char *what)
{
    if (!json_is_boolean(value))
        fail_kind(value, what, "true or false");
    return json_is_true(value);
}

Names value_names(json_t *value, const char *what)
{
    json_t *list = value_list(value, what);
    size_t count = json_array_size(list);
    const char **items = ARENA_NEW(json_arena(), const char *, count + 1);
    for (size_t i = 0; i < count; i++)
        items[i] = value_string(json_array_get(list, i), what);
    return (Names){items, (int)count};
}

json_t *field(json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

json_t *field_required(json_t *object, const char *key, const char *what)
{
    json_t *value = field(object, key);
    require(value, "%s: '%s' is missing", what, key);
    return value;
}

const char *field_string(json_t *object, const char *key, const char *fallback)
{
    json_t *value = field(object, key);
    return value ? value_string(value, key) : fallback;
}

int64_t field_int(json_t *object, const char *key, int64_t fallback)
{
    json_t *value = field(object, key);
    return value ? value_int(value, key) : fallback;
}

double field_number(json_t *object, const char *key, double fallback)
{
    json_t *value = field(object, key);
    return value ? value_number(value, key) : fallback;
}

bool field_bool(json_t *object, const char *key, bool fallback)
{
    json_t *value = field(object, key);
    return value ? value_bool(value, key) : fallback;
}

bool field_spec_next(const char **specs, FieldSpec *spec)
{
    const char *at = *specs ? skip_space(*specs) : "";
    if (!*at)
        return false;
    size_t length = strcspn(at, "?: ");
    spec->name = arena_string(json_arena(), at, length);
    at += length;
    spec->optional = *at == '?';
    at += strspn(at, "?:");
    length = strcspn(at, " ");
    spec->type = length ? arena_string(json_arena(), at, length) : "any";
    *specs = at + length;
    return true;
}

static bool specs_have(const char *specs, const char *key)
{
    size_t length = strlen(key);
    for (const char *at = specs; at && length && (at = strstr(at, key)); at++)
        if ((at == specs || at[-1] == ' ') && strcspn(at, "?: ") == length)
            return true;
    return false;
}

void field_check_known(const char *key, const char *specs, const char *what)
{
    if (specs_have(specs, key))
        return;
    Suggestions suggestions = {key};
    for (FieldSpec spec; field_spec_next(&specs, &spec);)
        suggestions_offer(&suggestions, spec.name);
    raise_error(ERR_INVALID, "%s: unknown key '%s'%s", what, key, suggestions_phrase(&suggestions));
}

void fields_check(json_t *object, const char *specs, const char *what)
{
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) field_check_known(key, specs, what);
    for (const char *at = specs; at && *at; at = skip_space(at + strcspn(at, " "))) {
        size_t length = strcspn(at, "?: ");
        value = json_object_getn(object, at, length);
        require(at[length] == '?' || (value && !json_is_null(value)), "%s: '%.*s' is missing", what,
                (int)length, at);
    }
}
