/* Which of a model's columns a name stands for. */
#include <string.h>
#include <utf8proc.h>

#include "ir/support/stop.h"
#include "ir/support/suggest.h"
#include "ir/support/text.h"
#include "task/table.h"

enum { LONGEST_LOOSE = 256, LOOSE_BYTES = 4 * LONGEST_LOOSE + 1, MOST_SHOWN = 12 };

static Column several; /* what a loose name finds when two columns share it */

static bool is_word_character(utf8proc_int32_t point)
{
    utf8proc_category_t kind = utf8proc_category(point);
    return (kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_LO) ||
           (kind >= UTF8PROC_CATEGORY_ND && kind <= UTF8PROC_CATEGORY_NO) || point == '+';
}

static bool is_padding(utf8proc_int32_t point)
{
    return point == '\t' || utf8proc_category(point) == UTF8PROC_CATEGORY_ZS;
}

/* The name without its padding, in lower case, and as skl2onnx rewrites it: "2nd Class (y/n)" is
 * "_2nd_class__y_n_". Returns its length, which is 0 if it has no such form. */
static size_t loosen(const char *name, char loose[LOOSE_BYTES])
{
    const utf8proc_option_t options =
        UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_IGNORE | UTF8PROC_CASEFOLD;
    utf8proc_int32_t points[LONGEST_LOOSE];
    utf8proc_ssize_t first = 0, end = utf8proc_decompose((const utf8proc_uint8_t *)name,
                                                         (utf8proc_ssize_t)strlen(name), points,
                                                         LONGEST_LOOSE, options);
    if (end <= 0 || end > LONGEST_LOOSE)
        return 0;
    end = utf8proc_normalize_utf32(points, end, options);
    while (first < end && is_padding(points[first]))
        first++;
    while (first < end && is_padding(points[end - 1]))
        end--;
    size_t length = 0;
    if (first < end && points[first] >= '0' && points[first] <= '9')
        loose[length++] = '_';
    for (utf8proc_ssize_t i = first; i < end; i++)
        length += (size_t)utf8proc_encode_char(is_word_character(points[i]) ? points[i] : '_',
                                               (utf8proc_uint8_t *)loose + length);
    return length;
}

void columns_index(Arena *arena, Columns *columns)
{
    for (int i = 0; columns->has_names && i < columns->all.count; i++) {
        Column *column = &columns->all.items[i];
        require(!dict_get(&columns->by_name, column->name), "two features are named '%.200s'",
                column->name);
        dict_put(arena, &columns->by_name, column->name, column);
        char loose[LOOSE_BYTES];
        size_t length = loosen(column->name, loose);
        if (length)
            dict_put_bytes(
                arena, &columns->by_loose_name, arena_string(arena, loose, length), length,
                dict_get_bytes(&columns->by_loose_name, loose, length) ? &several : column);
    }
}

const Column *columns_find(const Columns *columns, const char *name)
{
    stop_check(LONGEST_LOOSE);
    const Column *column = dict_get(&columns->by_name, name);
    char loose[LOOSE_BYTES];
    size_t length = column ? 0 : loosen(name, loose);
    if (length)
        column = dict_get_bytes(&columns->by_loose_name, loose, length);
    return column == &several ? NULL : column;
}

const char *columns_text(Arena *arena, const Columns *columns)
{
    Text text = {0};
    for (int i = 0; i < MIN(columns->all.count, MOST_SHOWN); i++)
        text_printf(&text, "%s'%.80s'", i ? ", " : "", columns->all.items[i].name);
    if (columns->all.count > MOST_SHOWN)
        text_printf(&text, " and %d more", columns->all.count - MOST_SHOWN);
    return text_move(arena, &text);
}

static _Noreturn void fail_missing(Arena *arena, const Columns *columns, const Column *column,
                                   Names names, const Column **matched, const char *where)
{
    Suggestions near = {column->name};
    for (int i = 0; i < names.count; i++)
        if (!matched[i])
            suggestions_offer(&near, names.items[i]);
    if (near.names[0])
        raise_error(ERR_INVALID,
                    "%s: the column '%.200s' is unknown, and one is missing; did you mean "
                    "'%.200s'?",
                    where, near.names[0], column->name);
    raise_error(ERR_INVALID, "%s: the column '%.200s' is missing; the model takes %s", where,
                column->name, columns_text(arena, columns));
}

const Column **columns_match(Arena *arena, const Columns *columns, Names names, const char *where)
{
    const Column **matched = ARENA_NEW(arena, const Column *, names.count);
    const char **given = ARENA_NEW(arena, const char *, columns->all.count);
    for (int i = 0; i < names.count; i++) {
        const Column *column = matched[i] = columns_find(columns, names.items[i]);
        if (!column)
            continue;
        const char **earlier = &given[column - columns->all.items];
        require(!*earlier, "%s: the column '%.200s' is there twice, as '%.200s' and '%.200s'",
                where, column->name, *earlier, names.items[i]);
        *earlier = names.items[i];
    }
    for (int i = 0; i < columns->all.count; i++)
        if (!given[i] && !columns->all.items[i].is_unused)
            fail_missing(arena, columns, &columns->all.items[i], names, matched, where);
    return matched;
}
