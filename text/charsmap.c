/* SentencePiece's precompiled normalizer, applied as Hugging Face applies it. The table is a count
 * of bytes, that many bytes of a double-array trie, and then replacements that each end in a NUL.
 */
#include "ir/support/utf8.h"
#include "text/steps.h"

enum { UNIT = 4, LONGEST_WHOLE_CLUSTER = 5, HAS_LEAF = 1 << 8 };

static uint32_t read_unit(const char *bytes)
{
    const uint8_t *b = (const uint8_t *)bytes;
    return b[0] | b[1] << 8 | b[2] << 16 | (uint32_t)b[3] << 24;
}

static uint32_t offset_of(uint32_t unit)
{
    return unit >> 10 << (unit & 1 << 9 ? 8 : 0);
}

void charsmap_check(String table)
{
    size_t size = table.length >= UNIT ? read_unit(table.bytes) : 0;
    require(size >= UNIT && size % UNIT == 0 && size <= table.length - UNIT &&
                utf8_valid(table.bytes + UNIT + size, table.length - UNIT - size),
            "precompiled_charsmap is damaged");
}

String charsmap_find(String table, String key)
{
    const char *units = table.bytes + UNIT;
    size_t count = read_unit(table.bytes) / UNIT, index = offset_of(read_unit(units));
    String texts = substring(table, UNIT + count * UNIT, table.length);
    for (size_t at = 0; at < key.length && key.bytes[at]; at++) {
        uint8_t byte = (uint8_t)key.bytes[at];
        uint32_t unit = (index ^= byte) < count ? read_unit(units + index * UNIT) : 0;
        if ((unit & 0x800000FF) != byte || (index ^= offset_of(unit)) >= count)
            break;
        if (!(unit & HAS_LEAF))
            continue;
        size_t start = read_unit(units + index * UNIT) & 0x7FFFFFFF;
        if (start >= texts.length || is_continuation(texts.bytes[start]))
            break;
        return (String){texts.bytes + start, strnlen(texts.bytes + start, texts.length - start)};
    }
    return (String){0};
}

static size_t end_of_cluster(String text, size_t at)
{
    int32_t point = point_next(text.bytes, &at), state = 0;
    for (size_t next = at; at < text.length; at = next) {
        int32_t following = point_next(text.bytes, &next);
        if ((point | following) < 0x80 ? point != '\r' || following != '\n'
                                       : utf8proc_grapheme_break_stateful(point, following, &state))
            break;
        point = following;
    }
    return at;
}

/* Spans go as in the library: point for point, with any surplus sharing the last. That has two odd
 * ends, and both are kept. A deletion gives its span to a surplus point just before it. And one at
 * the very start is not counted, so that every later span lags behind. */
typedef struct {
    Rewrite *r;
    bool lags;
    size_t surplus_bytes; /* of the last point written, if it was surplus */
} Mapping;

static void put_mapped(Mapping *m, size_t start, size_t end, String mapped)
{
    Rewrite *r = m->r;
    size_t points = point_count(substring(r->from.text, start, end));
    if (!m->lags && r->read < start) {
        rewrite_keep(r, start);
        m->surplus_bytes = 0;
    }
    if (!mapped.length && !r->written) {
        m->lags = true;
        return;
    }
    if (!mapped.length && m->surplus_bytes && r->aligns)
        for (size_t i = 1; i <= m->surplus_bytes; i++)
            r->to->spans[r->written - i] = aligned_span(&r->from, r->read);
    m->surplus_bytes = 0;
    for (size_t at = 0, next; at < mapped.length; at = next) {
        next = at + point_size(mapped.bytes[at]);
        m->surplus_bytes = points ? 0 : next - at;
        rewrite_drop(r, points > 0);
        rewrite_insert(r, substring(mapped, at, next));
        points -= points > 0;
    }
    rewrite_drop(r, points);
}

/* A span that starts at 0 still does, since Metaspace's prefix depends on that. */
static void catch_up(Rewrite *r, size_t first_written, size_t start, size_t end)
{
    Span span = {aligned_span(&r->from, start).start, aligned_span(&r->from, end - 1).end};
    for (size_t i = first_written; i < r->written; i++)
        r->to->spans[i] = (Span){r->to->spans[i].start ? span.start : 0, span.end};
}

void rewrite_by_charsmap(Rewrite *r, String table)
{
    String text = r->from.text;
    Mapping m = {r};
    for (size_t at = 0, end = 0, next; at < text.length; at = next) {
        stop_check(8);
        bool starts_cluster = at == end;
        end = starts_cluster ? end_of_cluster(text, at) : end;
        next = at + point_size(text.bytes[at]);
        String mapped = {0};
        if (starts_cluster && next < end && end - at <= LONGEST_WHOLE_CLUSTER)
            mapped = charsmap_find(table, substring(text, at, end));
        if (mapped.bytes)
            next = end;
        else
            mapped = charsmap_find(table, substring(text, at, next));
        size_t written = r->written;
        if (mapped.bytes || m.lags)
            put_mapped(&m, at, next, mapped.bytes ? mapped : substring(text, at, next));
        if (m.lags && r->work->needs_true_spans)
            catch_up(r, written, at, next);
    }
    if (m.lags)
        r->read = text.length;
}
