/* PCRE2's objects, on our allocator and freed with an arena. It all raises. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "ir/support/arena.h"
#include "ir/value/dtype.h"

/* With PCRE2_UTF besides. */
pcre2_code *pcre_code(Arena *arena, String pattern, uint32_t options);
pcre2_match_data *pcre_match_data(Arena *arena); /* for the ends of one match */
pcre2_match_context *pcre_match_context(Arena *arena);

_Noreturn void raise_pcre(ErrorKind kind, const char *what, int code);
