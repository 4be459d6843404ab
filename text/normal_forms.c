/* NFC, NFD, NFKC and NFKD from utf8proc's tables. Its own normalizer keeps no alignments, and
 * sorts a run of combining marks in quadratic time. */
#include "text/steps.h"

enum { LONGEST_DECOMPOSITION = 18, FEW_MARKS = 16, FIRST_MARK = 0x300 };

typedef struct {
    int32_t point;
    uint8_t combining_class;
    uint8_t sources; /* how many points of the text it stands for */
} Part;

static void sort_marks(Work *work, StepMemory *memory, Part *marks, size_t count)
{
    if (count <= FEW_MARKS) {
        for (size_t i = 1; i < count; i++) {
            Part mark = marks[i];
            size_t place = i;
            for (; place && marks[place - 1].combining_class > mark.combining_class; place--)
                marks[place] = marks[place - 1];
            marks[place] = mark;
        }
        return;
    }
    Part *sorted = room_for(work, &memory->sorted_points, count, sizeof *sorted);
    size_t places[257] = {0};
    for (size_t i = 0; i < count; i++)
        places[marks[i].combining_class + 1]++;
    for (size_t i = 1; i < COUNT_OF(places); i++)
        places[i] += places[i - 1];
    for (size_t i = 0; i < count; i++)
        sorted[places[marks[i].combining_class]++] = marks[i];
    memcpy(marks, sorted, count * sizeof *marks);
}

/* Or 0. */
static int32_t composite(int32_t first, int32_t second)
{
    enum { NO_TRAILING_CONSONANT = 0x11A7 }; /* a vowel, which utf8proc 2.8 would swallow */
    int32_t pair[] = {first, second};
    bool composes = second >= FIRST_MARK && second != NO_TRAILING_CONSONANT &&
                    utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) == 1;
    return composes ? pair[0] : 0;
}

static size_t compose(Part *parts, size_t count)
{
    size_t kept = 0;
    Part *starter = NULL;
    for (size_t i = 0; i < count; i++) {
        Part part = parts[i];
        bool reaches = starter && (starter == &parts[kept - 1] ||
                                   parts[kept - 1].combining_class < part.combining_class);
        int32_t point = reaches ? composite(starter->point, part.point) : 0;
        if (point) {
            starter->point = point;
            starter->sources += part.sources;
            continue;
        }
        starter = part.combining_class ? starter : &parts[kept];
        parts[kept++] = part;
    }
    return kept;
}

static size_t decompose(Work *work, Room *room, String text, bool is_compatible)
{
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (is_compatible ? UTF8PROC_COMPAT : 0);
    size_t count = 0;
    for (size_t at = 0; at < text.length;) {
        int32_t points[LONGEST_DECOMPOSITION];
        size_t length = (size_t)utf8proc_decompose_char(point_next(text.bytes, &at), points,
                                                        LONGEST_DECOMPOSITION, options, NULL);
        work_spend(work, 4 * length);
        Part *before = room->memory, *parts = room_for(work, room, count + length, sizeof(Part));
        if (count && parts != before)
            memcpy(parts, before, count * sizeof *parts);
        for (size_t i = 0; i < length; i++)
            parts[count++] = (Part){
                points[i], (uint8_t)utf8proc_get_property(points[i])->combining_class, i == 0};
    }
    return count;
}

static bool is_unchanged(String text, const Part *parts, size_t count)
{
    size_t at = 0, i = 0;
    for (; i < count && at < text.length; i++)
        if (parts[i].sources != 1 || parts[i].point != point_next(text.bytes, &at))
            return false;
    return i == count && at == text.length;
}

static void normalize_stretch(Rewrite *r, StepMemory *memory, TextStepKind form, size_t start,
                              size_t end)
{
    String text = substring(r->from.text, start, end);
    size_t count =
        decompose(r->work, &memory->points, text, form == STEP_NFKC || form == STEP_NFKD);
    Part *parts = memory->points.memory;
    for (size_t first = 0, last; first < count; first = last + 1) {
        for (last = first; last < count && parts[last].combining_class;)
            last++;
        sort_marks(r->work, memory, parts + first, last - first);
    }
    if (form == STEP_NFC || form == STEP_NFKC)
        count = compose(parts, count);
    if (is_unchanged(text, parts, count))
        return;
    rewrite_keep(r, start);
    for (size_t i = 0; i < count; i++) {
        char room[4];
        rewrite_drop(r, parts[i].sources > 0);
        rewrite_insert(r, point_write(parts[i].point, room));
        rewrite_drop(r, MAX(parts[i].sources, 1) - 1);
    }
}

/* ASCII is in every form, and only a mark can join it. */
void rewrite_to_normal_form(Rewrite *r, StepMemory *memory, TextStepKind form)
{
    String text = r->from.text;
    for (size_t at = 0; at < text.length; at++) {
        size_t start = at;
        while (at < text.length && text.bytes[at] & 0x80)
            at++;
        if (at > start)
            normalize_stretch(r, memory, form, start - (start > 0), at);
    }
}
