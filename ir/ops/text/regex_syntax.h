/* RE2's syntax, spelled out for PCRE2 so that the same texts match. It all raises. */
#pragma once

#include "ir/support/arena.h"
#include "ir/value/dtype.h"

/* For PCRE2_UTF and PCRE2_DOTALL. Nothing captures and nothing is lazy, as neither changes what
 * can match. */
typedef struct {
    const char *forward;
    const char *backward; /* matches the same texts with their characters in reverse order */
    /* With no alternative and no repeated group, the first match that backtracking finds from a
     * place is also the longest. */
    bool first_is_longest;
} Translation;

Translation regex_translate(Arena *arena, String pattern);
