#include "text/steps.h"

enum { DROPPED = -1, DOTTED_CAPITAL_I = 0x130 };

static inline int32_t bert_cleaned(int32_t point)
{
    if (is_within(point, ' ', '~'))
        return point;
    if (point == '\t' || point == '\n' || point == '\r')
        return ' ';
    if (point == 0xFFFD || IS_IN_CATEGORIES(bert_category(point), CC, CO))
        return DROPPED;
    return is_white_space(point) ? ' ' : point;
}

static inline int32_t nmt_cleaned(int32_t point)
{
    if (point == '\t' || point == '\n' || point == '\f' || point == '\r' || point == 0x1680 ||
        is_within(point, 0x200B, 0x200F) || is_within(point, 0x2028, 0x2029) || point == 0x2581 ||
        point == 0xFEFF || point == 0xFFFD)
        return ' ';
    return is_within(point, 1, 0x1F) || point == 0x7F || point == 0x8F || point == 0x9F ? DROPPED
                                                                                        : point;
}

static inline int32_t lowered(int32_t point)
{
    return point >= 0x80 ? lower_case(point) : is_ascii_letter(point) ? point | 0x20 : point;
}

static inline int32_t unless_mark(int32_t point)
{
    return point >= 0x300 && IS_IN_CATEGORIES(utf8proc_category(point), MN, ME) ? DROPPED : point;
}

static inline int32_t unless_nonspacing_mark(int32_t point)
{
    return point >= 0x300 && IS_IN_CATEGORIES(bert_category(point), MN, MN) ? DROPPED : point;
}

__attribute__((always_inline)) static inline void map_points(Rewrite *r, int32_t (*map)(int32_t))
{
    String text = r->from.text;
    for (size_t at = 0, next = 0; at < text.length; at = next) {
        int32_t point = point_next(text.bytes, &next), mapped = map(point);
        if (mapped == point)
            continue;
        char room[4];
        rewrite_keep(r, at);
        if (mapped == DROPPED)
            r->read = next;
        else /* Only this one's lower case is two points. */
            rewrite_swap(r, point == DOTTED_CAPITAL_I ? LITERAL("i\xCC\x87")
                                                      : point_write(mapped, room));
    }
}

static bool is_ideograph(int32_t point)
{
    return point >= 0x3400 &&
           (point <= 0x4DBF || is_within(point, 0x4E00, 0x9FFF) ||
            is_within(point, 0xF900, 0xFAFF) || is_within(point, 0x20000, 0x2A6DF) ||
            is_within(point, 0x2A700, 0x2B81F) || is_within(point, 0x2B920, 0x2CEAF) ||
            is_within(point, 0x2F800, 0x2FA1F));
}

static void pad_ideographs(Rewrite *r)
{
    String text = r->from.text;
    for (size_t at = 0, next = 0; at < text.length; at = next) {
        if (!is_ideograph(point_next(text.bytes, &next)))
            continue;
        char padded[] = "      ";
        memcpy(padded + 1, text.bytes + at, next - at);
        rewrite_keep(r, at);
        rewrite_swap(r, (String){padded, next - at + 2});
    }
}

static void spell_bytes(Rewrite *r)
{
    String text = r->from.text;
    for (size_t at = 0, next; at < text.length; at = next) {
        next = at + point_size(text.bytes[at]);
        if (is_within(text.bytes[at], '!', '~'))
            continue;
        char spelled[12];
        size_t length = 0;
        for (size_t i = at; i < next; i++)
            length += point_write(point_of_byte((uint8_t)text.bytes[i]), spelled + length).length;
        rewrite_keep(r, at);
        rewrite_swap(r, (String){spelled, length});
    }
}

static void replace(Rewrite *r, const TextStep *step)
{
    for (Search search = {&step->pattern, r->from.text}; search_next(r->work, &search);) {
        rewrite_keep(r, search.start);
        r->read = search.end;
        rewrite_insert(r, step->text);
    }
}

static void prepend(Rewrite *r, const TextStep *step)
{
    Span first = r->aligns ? aligned_span(&r->from, 0) : (Span){0};
    if (step->when != PREPEND_ALWAYS && starts_with(r->from.text, step->text))
        return;
    if (step->when != PREPEND_IF_ABSENT_AT_START || first.start == 0)
        rewrite_put(r, step->text, first);
}

static void strip(Rewrite *r, bool from_left)
{
    String text = r->from.text;
    size_t start = 0, end = text.length, at = from_left ? start : end;
    while (from_left && start < end && is_white_space(point_next(text.bytes, &at)))
        start = at;
    while (!from_left && start < end && is_white_space(point_previous(text.bytes, &at)))
        end = at;
    r->from = aligned_slice(&r->from, start, end);
}

static void run_step(Rewrite *r, StepMemory *memory, const TextStep *step)
{
    switch (step->kind) {
    case STEP_SPLIT:
        break;
    case STEP_REPLACE:
        replace(r, step);
        break;
    case STEP_PREPEND:
        prepend(r, step);
        break;
    case STEP_STRIP_LEFT:
    case STEP_STRIP_RIGHT:
        strip(r, step->kind == STEP_STRIP_LEFT);
        break;
    case STEP_NFC:
    case STEP_NFD:
    case STEP_NFKC:
    case STEP_NFKD:
        rewrite_to_normal_form(r, memory, step->kind);
        break;
    case STEP_CHARSMAP:
        rewrite_by_charsmap(r, step->text);
        break;
    case STEP_LOWERCASE:
        map_points(r, lowered);
        break;
    case STEP_DROP_MARKS:
        map_points(r, unless_mark);
        break;
    case STEP_DROP_NONSPACING_MARKS:
        map_points(r, unless_nonspacing_mark);
        break;
    case STEP_BERT_CLEAN:
        map_points(r, bert_cleaned);
        break;
    case STEP_NMT_CLEAN:
        map_points(r, nmt_cleaned);
        break;
    case STEP_PAD_IDEOGRAPHS:
        pad_ideographs(r);
        break;
    case STEP_SPELL_BYTES:
        spell_bytes(r);
        break;
    }
}

Aligned steps_run(Work *work, StepMemory *memory, const TextStep *steps, int count, Aligned text,
                  bool aligns)
{
    for (int i = 0, free_buffer = 0; i < count && text.text.length; i++) {
        Rewrite r = {work, text, &memory->buffers[free_buffer], aligns};
        work_spend(work, text.text.length);
        run_step(&r, memory, &steps[i]);
        text = rewrite_finish(&r);
        free_buffer ^= r.written > 0;
    }
    return text;
}
