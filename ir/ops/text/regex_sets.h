/* Sets of characters as RE2 means them, written as one item of a PCRE2 pattern. It all raises. */
#pragma once

#include "ir/support/containers.h"
#include "ir/value/dtype.h"

typedef VEC(const char *) Spellings;

/* Start from {arena, memo, ignores_case}, and add members. */
typedef struct {
    Arena *arena;
    Dict *memo; /* one for all the sets of a pattern */
    bool ignores_case;
    Spellings members;     /* as between brackets */
    Spellings complements; /* whole classes, for what cannot stand between those */
} CharacterSet;

void set_add_range(CharacterSet *set, int32_t low, int32_t high);
/* By the name in [[:alpha:]], or the letter in \d. False if there is no such class. */
bool set_add_ascii_class(CharacterSet *set, String name, bool negated);
/* By the name in \p{Greek}. False if it cannot be one; PCRE2 has the last word. */
bool set_add_property(CharacterSet *set, String name, bool negated);

const char *set_spelling(const CharacterSet *set, bool negated);
