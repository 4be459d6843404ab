/* Valid UTF-8 in which each byte knows whether it is a user's. No text ever changes, so a part of
 * one is a view. Offsets are in bytes, and indices in code points. */
#pragma once

#include "text/points.h"
#include "text/template/quota.h"

typedef struct {
    union {
        String string;
        struct {
            const char *bytes;
            size_t length;
        };
    };
    struct TextStore *store; /* has a mark for each byte */
    bool is_plain;           /* the mark of every byte, if there is no store */
} Marked;

#define MARKED(literal) ((Marked){.string = LITERAL(literal)})

static inline Marked marked_part(Marked text, size_t start, size_t end)
{
    text.string = substring(text.string, start, end);
    return text;
}

static inline Marked marked_from(Marked text, size_t start)
{
    return marked_part(text, start, text.length);
}

/* Python's, which has the four separators too. */
static inline bool is_blank(int32_t point)
{
    return is_white_space(point) || is_within(point, 0x1C, 0x1F);
}

bool marked_is_plain(Marked text, size_t offset);
void marked_copy_marks(Marked text, bool *marks);

/* A run of these takes linear time, even if other values hold what *out was on the way. */
void marked_append(Quota *q, Marked *out, Marked piece);
void marked_write(Quota *q, Marked *out, String piece, bool is_plain); /* always copies */
void marked_printf(Quota *q, Marked *out, bool is_plain, const char *format, ...) PRINTF_LIKE(4);

int64_t marked_count(Quota *q, Marked text);
/* A negative index counts from the end. If it is out of range, gives false and the nearer end. */
bool marked_locate(Quota *q, Marked text, int64_t index, size_t *offset);

typedef enum { SIDE_START = 1, SIDE_END, SIDE_BOTH } Side;

/* The offset of the match that is nearest to that side, or -1. */
int64_t marked_find(Quota *q, Marked text, Marked wanted, Side side);
/* Takes off the points that are in `set`, or white space if that is NULL. */
Marked marked_strip(Quota *q, Marked text, const Marked *set, Side side);
Marked marked_escape_html(Quota *q, Marked text);

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZED,
    CASE_PYTHON_TITLE, /* a word is a run of letters */
    CASE_JINJA_TITLE,  /* a word starts after white space, a hyphen or a bracket */
} LetterCase;

Marked marked_recase(Quota *q, Marked text, LetterCase wanted);
