/* A text that knows where in the input each of its bytes came from, and how to rewrite one. */
#pragma once

#include "text/points.h"
#include "text/work.h"

typedef struct {
    uint32_t start, end;
} Span;

typedef struct {
    String text;
    const Span *spans; /* one a byte, or NULL if nothing has moved, or nobody asks */
    size_t origin;     /* without spans: where the text is in the input */
} Aligned;

static inline Aligned aligned_slice(const Aligned *whole, size_t start, size_t end)
{
    return (Aligned){substring(whole->text, start, end), whole->spans ? whole->spans + start : NULL,
                     whole->origin + start};
}

/* Always of whole characters. */
static inline Span aligned_span(const Aligned *aligned, size_t at)
{
    if (aligned->spans)
        return aligned->spans[at];
    while (is_continuation(aligned->text.bytes[at]))
        at--;
    size_t start = aligned->origin + at;
    return (Span){(uint32_t)start, (uint32_t)(start + point_size(aligned->text.bytes[at]))};
}

/* Where a rewritten text lives. A zeroed one is empty. */
typedef struct {
    char *bytes;
    Span *spans;
    size_t capacity;
} Buffer;

/* Reads a text from left to right and writes its next form. A text that is left alone is not
 * copied. */
typedef struct {
    Work *work;
    Aligned from;
    Buffer *to;
    bool aligns;
    size_t read, written;
} Rewrite;

void rewrite_put(Rewrite *r, String text, Span span);
/* Copies what is unread before `end`. */
void rewrite_keep(Rewrite *r, size_t end);
/* Writes a text that takes the place, and the span, of the next unread point. */
void rewrite_swap(Rewrite *r, String text);
/* Writes a text that shares the span of the last point read. */
void rewrite_insert(Rewrite *r, String text);
void rewrite_drop(Rewrite *r, size_t points);
/* Keeps the rest. */
Aligned rewrite_finish(Rewrite *r);
