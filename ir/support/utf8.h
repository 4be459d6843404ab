/* Checks and repairs text that should be UTF-8. */
#pragma once

#include "ir/support/text.h"

/* The length of the character at the start of a text that is not empty, or 0 if it is malformed. */
size_t utf8_character(const char *text, size_t length);
bool utf8_valid(const char *text, size_t length);
/* These put U+FFFD for what is malformed; the second writes a JSON string. Neither raises. */
void utf8_append(Text *out, const char *text, size_t length);
void utf8_quote(Text *out, const char *text);
