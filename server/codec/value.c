#include "server/codec/value.h"

#include <math.h>
#include <string.h>

#include "ir/support/suggest.h"
#include "server/codec/lexing.h"
#include "server/codec/number.h"

const char *value_kind(const Value *value)
{
    static const char *const names[] = {
        [VALUE_NULL] = "null",       [VALUE_BOOLEAN] = "a boolean", [VALUE_INTEGER] = "a number",
        [VALUE_NUMBER] = "a number", [VALUE_STRING] = "a string",   [VALUE_LIST] = "a list",
        [VALUE_OBJECT] = "an object"};
    return names[value->kind];
}

static _Noreturn void fail_kind(const Value *value, const char *what, const char *expected)
{
    raise_error(ERR_INVALID, "%s: expected %s, got %s", what, expected, value_kind(value));
}

const Value *value_object(const Value *value, const char *what)
{
    if (value->kind != VALUE_OBJECT)
        fail_kind(value, what, "an object");
    return value;
}

Values value_members(const Value *object, const char *what)
{
    return object ? value_object(object, what)->parts : (Values){0};
}

Values value_list(const Value *value, const char *what)
{
    if (!value)
        return (Values){0};
    if (value->kind != VALUE_LIST)
        fail_kind(value, what, "a list");
    return value->is_text ? list_parse(value->text) : value->parts;
}

String value_bytes(const Value *value, const char *what)
{
    if (value->kind != VALUE_STRING)
        fail_kind(value, what, "a string");
    return value->is_text ? string_decode(&value->text, value->text.begin, value->text.end, what)
                          : value->string;
}

const char *value_string(const Value *value, const char *what)
{
    String text = value_bytes(value, what);
    require(!memchr(text.bytes, '\0', text.length), "%s: a NUL character is not allowed", what);
    return value->is_text ? arena_string(json_arena(), text.bytes, text.length) : text.bytes;
}

static bool scan_number(const Value *value, Number *number)
{
    return value->is_text &&
           number_scan(value->text.begin, value->text.end, number) == value->text.end;
}

double value_number(const Value *value, const char *what)
{
    if (value->kind == VALUE_INTEGER)
        return (double)value->integer;
    if (value->kind == VALUE_NUMBER && !value->is_text)
        return value->number;
    Number number;
    if (!scan_number(value, &number))
        fail_kind(value, what, "a number");
    double result = number_to_double(&number);
    require(isfinite(result), "%s: expected a finite number", what);
    return result;
}

int64_t value_int(const Value *value, const char *what)
{
    if (value->kind == VALUE_INTEGER)
        return value->integer;
    Number number;
    uint64_t magnitude;
    if (scan_number(value, &number)) {
        require(number_to_whole(&number, &magnitude) && magnitude <= INT64_MAX,
                "%s: expected a whole number of at most 63 bits", what);
        return number.negative ? -(int64_t)magnitude : (int64_t)magnitude;
    }
    if (value->kind != VALUE_NUMBER || value->is_text)
        fail_kind(value, what, "a whole number");
    double real = value->number;
    require(real == trunc(real) && fabs(real) < 0x1p63, "%s: expected a whole number, got %g", what,
            real);
    return (int64_t)real;
}

uint64_t value_unsigned(const Value *value, const char *what)
{
    Number number;
    uint64_t magnitude;
    if (scan_number(value, &number) && !number.negative && number_to_whole(&number, &magnitude))
        return magnitude;
    int64_t whole = value_int(value, what);
    require(whole >= 0, "%s: expected a whole number from 0", what);
    return (uint64_t)whole;
}

Names value_names(const Value *value, const char *what)
{
    Values list = value_list(value, what);
    const char **items = ARENA_NEW(json_arena(), const char *, list.count + 1);
    for (int i = 0; i < list.count; i++)
        items[i] = value_string(&list.items[i], what);
    return (Names){items, list.count};
}

const Value *field(const Value *object, const char *key)
{
    for (int i = 0; object && object->kind == VALUE_OBJECT && i < object->parts.count; i++) {
        const Value *member = &object->parts.items[i];
        if (*member->key == *key && strcmp(member->key, key) == 0)
            return member->kind == VALUE_NULL ? NULL : member;
    }
    return NULL;
}

const Value *field_required(const Value *object, const char *key, const char *what)
{
    const Value *value = field(object, key);
    require(value, "%s: '%s' is missing", what, key);
    return value;
}

const char *field_string(const Value *object, const char *key, const char *fallback)
{
    const Value *value = field(object, key);
    return value ? value_string(value, key) : fallback;
}

int64_t field_int(const Value *object, const char *key, int64_t fallback)
{
    const Value *value = field(object, key);
    return value ? value_int(value, key) : fallback;
}

double field_number(const Value *object, const char *key, double fallback)
{
    const Value *value = field(object, key);
    return value ? value_number(value, key) : fallback;
}

bool field_bool(const Value *object, const char *key, bool fallback)
{
    const Value *value = field(object, key);
    if (value && value->kind != VALUE_BOOLEAN)
        fail_kind(value, key, "true or false");
    return value ? value->boolean : fallback;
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

void fields_check(const Value *object, const char *specs, const char *what)
{
    Values members = value_members(object, what);
    for (int i = 0; i < members.count; i++)
        field_check_known(members.items[i].key, specs, what);
    for (const char *at = specs ? skip_space(specs) : ""; *at;
         at = skip_space(strchrnul(at, ' '))) {
        size_t length = 0;
        while (at[length] > ' ' && at[length] != '?' && at[length] != ':')
            length++;
        require(at[length] == '?' || field(object, arena_string(json_arena(), at, length)),
                "%s: '%.*s' is missing", what, (int)length, at);
    }
}
