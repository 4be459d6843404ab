/* Pieces of JSON's syntax that the envelope and the tensor readers share. */
#pragma once

#include "ir/value/dtype.h"
#include "server/codec/document.h"

static inline const char *skip_space(const char *at)
{
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')
        at++;
    return at;
}

/* Past the closing quote. Raises if `text` has none. */
const char *string_end(const Span *text, const char *quote);

/* The string whose quotes are within [begin, end). It may point into the text. Raises. */
String string_decode(const Span *text, const char *begin, const char *end, const char *what);

/* In quotes, with escapes. */
size_t quoted_length(const char *bytes, size_t length);
char *write_quoted(char *out, const char *bytes, size_t length);

/* The items of a list that is still text. */
Values list_parse(Span text);

_Noreturn void span_fail(const Span *span, const char *at, const char *what, const char *problem);
