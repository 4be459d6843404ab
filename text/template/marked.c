#include "text/template/marked.h"

#include <stdarg.h>
#include <stdio.h>

/* Only the text that fills a store so far may grow into the rest, so no view sees a change. */
typedef struct TextStore {
    char *bytes;
    bool *marks;
    size_t used, capacity;
    size_t counted_bytes, counted_points; /* so that a growing text is counted once */
} TextStore;

static const bool *stored_marks(Marked text)
{
    return text.store->marks + (text.bytes - text.store->bytes);
}

bool marked_is_plain(Marked text, size_t offset)
{
    return text.store ? stored_marks(text)[offset] : text.is_plain;
}

void marked_copy_marks(Marked text, bool *marks)
{
    if (text.store)
        memcpy(marks, stored_marks(text), text.length);
    else
        memset(marks, text.is_plain, text.length);
}

static void store_piece(Quota *q, TextStore *store, Marked piece)
{
    spend(q, STEP + piece.length);
    if (!piece.length)
        return;
    memcpy(store->bytes + store->used, piece.bytes, piece.length);
    marked_copy_marks(piece, store->marks + store->used);
    store->used += piece.length;
}

static void copy_to_end(Quota *q, Marked *out, Marked piece)
{
    size_t length = out->length + piece.length;
    if (length > q->longest_text)
        raise_error(ERR_TOO_LARGE, "it makes a text of more than %zu bytes", q->longest_text);
    TextStore *store = out->store;
    bool fills_store = store && out->length == store->used;
    if (!fills_store || length > store->capacity) {
        size_t capacity = length + (fills_store ? out->length : 0) + 64;
        store = arena_uncleared(q->arena, sizeof *store + 2 * capacity);
        char *bytes = (char *)(store + 1);
        *store = (TextStore){bytes, (bool *)(bytes + capacity), .capacity = capacity};
        store_piece(q, store, *out);
    }
    store_piece(q, store, piece);
    *out = (Marked){.string = {store->bytes, length}, .store = store};
}

void marked_append(Quota *q, Marked *out, Marked piece)
{
    if (!out->length)
        *out = piece;
    else if (piece.length)
        copy_to_end(q, out, piece);
}

void marked_write(Quota *q, Marked *out, String piece, bool is_plain)
{
    copy_to_end(q, out, (Marked){.string = piece, .is_plain = is_plain});
}

void marked_printf(Quota *q, Marked *out, bool is_plain, const char *format, ...)
{
    char piece[80];
    va_list args;
    va_start(args, format);
    vsnprintf(piece, sizeof piece, format, args);
    va_end(args);
    spend(q, 4 * STEP);
    marked_write(q, out, (String){piece, strlen(piece)}, is_plain);
}

int64_t marked_count(Quota *q, Marked text)
{
    TextStore unshared = {0}, *store = text.store;
    if (!store || text.bytes != store->bytes || text.length < store->counted_bytes)
        store = &unshared;
    spend(q, text.length - store->counted_bytes);
    store->counted_points += point_count(marked_from(text, store->counted_bytes).string);
    store->counted_bytes = text.length;
    return (int64_t)store->counted_points;
}

bool marked_locate(Quota *q, Marked text, int64_t index, size_t *offset)
{
    bool is_backward = index < 0;
    size_t at = is_backward ? text.length : 0;
    for (; index < 0 && at > 0; index++)
        point_previous(text.bytes, &at);
    for (; index > 0 && at < text.length; index--)
        at += point_size(text.bytes[at]);
    spend(q, is_backward ? text.length - at : at);
    *offset = at;
    return index == 0 && at < text.length;
}

int64_t marked_find(Quota *q, Marked text, Marked wanted, Side side)
{
    if (wanted.length > text.length)
        return -1;
    if (side == SIDE_START) {
        const char *found = memmem(text.bytes, text.length, wanted.bytes, wanted.length);
        spend(q, STEP + wanted.length + (found ? (size_t)(found - text.bytes) : text.length));
        return found ? found - text.bytes : -1;
    }
    int64_t at = (int64_t)(text.length - wanted.length);
    for (; at >= 0; at--) {
        spend(q, 1 + wanted.length);
        if (starts_with(marked_from(text, at).string, wanted.string))
            break;
    }
    return at;
}

static bool is_stripped(Quota *q, Marked point, const Marked *set)
{
    spend(q, 4);
    return set ? marked_find(q, *set, point, SIDE_START) >= 0 : is_blank(point_at(point.bytes, 0));
}

Marked marked_strip(Quota *q, Marked text, const Marked *set, Side side)
{
    while (side & SIDE_START && text.length) {
        size_t size = point_size(text.bytes[0]);
        if (!is_stripped(q, marked_part(text, 0, size), set))
            break;
        text = marked_from(text, size);
    }
    while (side & SIDE_END && text.length) {
        size_t last = text.length;
        point_previous(text.bytes, &last);
        if (!is_stripped(q, marked_from(text, last), set))
            break;
        text.length = last;
    }
    return text;
}

Marked marked_escape_html(Quota *q, Marked text)
{
    static const char *const entities[UINT8_MAX + 1] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&#34;", ['\''] = "&#39;"};
    Marked out = MARKED("");
    size_t done = 0;
    spend(q, text.length);
    for (size_t at = 0; at < text.length; at++) {
        const char *entity = entities[(uint8_t)text.bytes[at]];
        if (entity) {
            marked_append(q, &out, marked_part(text, done, at));
            marked_printf(q, &out, marked_is_plain(text, at), "%s", entity);
            done = at + 1;
        }
    }
    marked_append(q, &out, marked_from(text, done));
    return out;
}
