/* Chat templates: the part of Jinja that models use, under transformers' settings. A Template is
 * immutable, and any thread may render it. Everything here raises, and heeds the thread's Stop. */
#pragma once

#include "ir/support/arena.h"
#include "ir/support/string.h"

typedef struct Template Template;

/* A value of Python's. It lives in the arena that made it, and does not copy a text's bytes. */
typedef struct Datum Datum;

Datum *datum_none(Arena *arena);
Datum *datum_bool(Arena *arena, bool truth);
Datum *datum_int(Arena *arena, int64_t number);
Datum *datum_float(Arena *arena, double number);
/* Valid UTF-8. A plain text is a user's: no control token may come of it. */
Datum *datum_text(Arena *arena, String text, bool is_plain);
Datum *datum_list(Arena *arena);
Datum *datum_dict(Arena *arena);
void datum_append(Arena *arena, Datum *list, Datum *item);
void datum_put(Arena *arena, Datum *dict, Datum *key, Datum *value);

/* An error names the line, and any construct that is not supported. The source is copied. */
const Template *template_parse(Arena *arena, String source);

typedef struct {
    String text;
    const bool *is_plain; /* for each byte: whether it came from a plain text. NULL if none did. */
} Rendered;

/* `variables` is a dict. Time, memory and output are bounded in proportion to its size, and past
 * that the error is ERR_TOO_LARGE. The template's raise_exception is ERR_INVALID, with only its own
 * message. Nothing but the result is left in the arena. */
Rendered template_render(Arena *arena, const Template *template, Datum *variables);
