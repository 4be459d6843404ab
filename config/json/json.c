#include "config/json/json.h"

#include <math.h>
#include <string.h>

#include "ir/support/utf8.h"

static void *allocate(size_t bytes)
{
    return arena_uncleared(json_arena(), bytes);
}

static void release(void *memory)
{
    (void)memory;
}

__attribute__((constructor)) static void set_up_jansson(void)
{
    json_set_alloc_funcs(allocate, release);
    json_object_seed(0);
}

json_t *json_text_n(const char *bytes, size_t length)
{
    if (utf8_valid(bytes, length))
        return json_stringn_nocheck(length ? bytes : "", length);
    Text clean = {0};
    utf8_append(&clean, bytes, length);
    length = clean.length;
    return json_stringn_nocheck(text_move(json_arena(), &clean), length);
}

json_t *json_text(const char *text)
{
    return text ? json_text_n(text, strlen(text)) : json_null();
}

void json_put(json_t *object, const char *key, json_t *value)
{
    bool is_clean = utf8_valid(key, strlen(key));
    json_object_set_new_nocheck(object, is_clean ? key : json_string_value(json_text(key)), value);
}

json_t *json_number(double value)
{
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
}
