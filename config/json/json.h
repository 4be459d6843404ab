/* jansson on arenas. A value lives in the calling thread's ambient arena, so nobody counts
 * references, and a call that runs out of memory raises in place of returning NULL. */
#pragma once

#include <jansson.h>

#include "ir/support/ambient.h"
#include "ir/support/text.h"

static inline Arena *json_arena(void)
{
    return ambient_arena();
}

/* A string of any bytes: what is not UTF-8 becomes U+FFFD. NULL gives null. */
json_t *json_text(const char *text);
json_t *json_text_n(const char *bytes, size_t length);

/* A real, or the string "NaN", "Infinity" or "-Infinity". */
json_t *json_number(double value);

void json_put(json_t *object, const char *key, json_t *value);

static inline void json_add(json_t *array, json_t *value)
{
    json_array_append_new(array, value);
}
