#include "text/aligned.h"

enum { LONGEST_TEXT = 1 << 30, COST_OF_A_BYTE = 8 };

static void grow(Rewrite *r, size_t needed)
{
    if (needed > LONGEST_TEXT)
        work_refuse();
    size_t likely = r->from.text.length + r->from.text.length / 2 + 64;
    Buffer larger = {.capacity = MIN(MAX(MAX(needed, likely), 2 * r->to->capacity), LONGEST_TEXT)};
    larger.bytes = arena_buffer(r->work->arena, larger.capacity, 1);
    if (r->aligns)
        larger.spans = arena_buffer(r->work->arena, larger.capacity, sizeof(Span));
    if (r->written)
        memcpy(larger.bytes, r->to->bytes, r->written);
    if (r->written && r->aligns)
        memcpy(larger.spans, r->to->spans, r->written * sizeof(Span));
    *r->to = larger;
}

/* Returns the spans to fill, if any. */
static inline Span *append(Rewrite *r, String text)
{
    if (!text.length)
        return NULL;
    work_spend(r->work, COST_OF_A_BYTE * text.length);
    if (r->written + text.length > r->to->capacity)
        grow(r, r->written + text.length);
    memcpy(r->to->bytes + r->written, text.bytes, text.length);
    r->written += text.length;
    return r->aligns ? r->to->spans + r->written - text.length : NULL;
}

void rewrite_put(Rewrite *r, String text, Span span)
{
    Span *spans = append(r, text);
    for (size_t i = 0; spans && i < text.length; i++)
        spans[i] = span;
}

void rewrite_keep(Rewrite *r, size_t end)
{
    Span *spans = append(r, substring(r->from.text, r->read, end));
    for (size_t at = r->read; spans && at < end; at++)
        *spans++ = aligned_span(&r->from, at);
    r->read = end;
}

void rewrite_drop(Rewrite *r, size_t points)
{
    for (; points && r->read < r->from.text.length; points--)
        r->read += point_size(r->from.text.bytes[r->read]);
}

void rewrite_insert(Rewrite *r, String text)
{
    Span span = {0};
    if (r->aligns && r->read)
        span = aligned_span(&r->from, r->read - 1);
    else if (r->aligns)
        span.start = span.end = aligned_span(&r->from, 0).start;
    rewrite_put(r, text, span);
}

void rewrite_swap(Rewrite *r, String text)
{
    rewrite_drop(r, 1);
    rewrite_insert(r, text);
}

Aligned rewrite_finish(Rewrite *r)
{
    if (!r->read && !r->written)
        return r->from;
    rewrite_keep(r, r->from.text.length);
    return (Aligned){{r->written ? r->to->bytes : "", r->written}, r->to->spans};
}
