#include "text/template/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Python's repr and JSON differ in little but their words and escapes. */
typedef struct {
    Quota *q;
    bool is_json;
    JsonLayout layout;
    Marked out;
    int level;
} Printer;

static void put(Printer *p, const char *text)
{
    marked_write(p->q, &p->out, (String){text, strlen(text)}, false);
}

/* The fewest digits that read back as the same number. */
static void put_finite(Printer *p, double number)
{
    char text[32];
    int decimals = -1;
    do {
        spend(p->q, 32 * STEP);
        snprintf(text, sizeof text, "%.*e", ++decimals, number);
    } while (strtod(text, NULL) != number);
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (is_within(exponent, -4, 15))
        snprintf(text, sizeof text, "%.*f", MAX(decimals - exponent, 1), number);
    put(p, text);
}

static void put_float(Printer *p, double number)
{
    if (isfinite(number))
        put_finite(p, number);
    else if (isnan(number))
        put(p, p->is_json ? "NaN" : "nan");
    else
        marked_printf(p->q, &p->out, false, "%s%s", number < 0 ? "-" : "",
                      p->is_json ? "Infinity" : "inf");
}

static bool needs_escape(const Printer *p, int32_t point, char quote)
{
    if (point < 0x7F)
        return point < ' ' || point == quote || point == '\\';
    if (p->is_json)
        return p->layout.is_ascii;
    utf8proc_category_t category = utf8proc_category(point);
    return category == UTF8PROC_CATEGORY_CN || IS_IN_CATEGORIES(category, ZS, CO);
}

static void put_escape(Printer *p, int32_t point, bool is_plain)
{
    const char *named = p->is_json ? "\"\\\n\r\t\b\f" : "'\\\n\r\t";
    const char *letters = p->is_json ? "\"\\nrtbf" : "'\\nrt";
    const char *found = is_within(point, 1, 0x7F) ? strchr(named, point) : NULL;
    if (found)
        marked_printf(p->q, &p->out, is_plain, "\\%c", letters[found - named]);
    else if (point < 0x100 && !p->is_json)
        marked_printf(p->q, &p->out, is_plain, "\\x%02x", point);
    else if (point < 0x10000)
        marked_printf(p->q, &p->out, is_plain, "\\u%04x", point);
    else if (p->is_json)
        marked_printf(p->q, &p->out, is_plain, "\\u%04x\\u%04x", 0xD800 + ((point - 0x10000) >> 10),
                      0xDC00 + (point & 0x3FF));
    else
        marked_printf(p->q, &p->out, is_plain, "\\U%08x", point);
}

static void put_quoted(Printer *p, Marked text)
{
    spend(p->q, 2 * text.length);
    bool suits_double =
        memchr(text.bytes, '\'', text.length) && !memchr(text.bytes, '"', text.length);
    const char *quote = p->is_json || suits_double ? "\"" : "'";
    put(p, quote);
    size_t done = 0;
    for (size_t at = 0; at < text.length;) {
        size_t start = at;
        int32_t point = point_next(text.bytes, &at);
        if (needs_escape(p, point, *quote)) {
            marked_append(p->q, &p->out, marked_part(text, done, start));
            put_escape(p, point, marked_is_plain(text, start));
            done = at;
        }
    }
    marked_append(p->q, &p->out, marked_from(text, done));
    put(p, quote);
}

static void put_value(Printer *p, Datum value);

static void break_line(Printer *p)
{
    if (!p->layout.indent)
        return;
    put(p, "\n");
    spend(p->q, p->level);
    for (int i = 0; i < p->level; i++)
        marked_append(p->q, &p->out, *p->layout.indent);
}

static void start_item(Printer *p, int64_t index)
{
    if (index)
        marked_append(p->q, &p->out, p->layout.after_item);
    else
        p->level++;
    break_line(p);
}

static void end_items(Printer *p, int64_t count, const char *bracket)
{
    if (count) {
        p->level--;
        break_line(p);
    }
    put(p, bracket);
}

static void put_items(Printer *p, Items items, bool is_tuple)
{
    put(p, is_tuple ? "(" : "[");
    for (int64_t i = 0; i < items.count; i++) {
        start_item(p, i);
        put_value(p, items_at(items, i));
    }
    end_items(p, items.count, !is_tuple ? "]" : items.count == 1 ? ",)" : ")");
}

static void put_pairs(Printer *p, const Pairs *unsorted)
{
    Pairs pairs = p->layout.sorts_keys ? pairs_sorted(p->q, unsorted, false) : *unsorted;
    put(p, "{");
    for (int i = 0; i < pairs.count; i++) {
        Datum key = pairs.items[i].key;
        if (p->is_json && key.kind > KIND_TEXT)
            datum_refuse("a key in JSON", key);
        const char *quote = p->is_json && key.kind != KIND_TEXT ? "\"" : "";
        start_item(p, i);
        put(p, quote);
        put_value(p, key);
        put(p, quote);
        marked_append(p->q, &p->out, p->layout.after_key);
        put_value(p, pairs.items[i].value);
    }
    end_items(p, pairs.count, "}");
}

static void put_value(Printer *p, Datum value)
{
    descend(p->q);
    if (value.kind == KIND_NONE)
        put(p, p->is_json ? "null" : "None");
    else if (value.kind == KIND_BOOL && value.integer)
        put(p, p->is_json ? "true" : "True");
    else if (value.kind == KIND_BOOL)
        put(p, p->is_json ? "false" : "False");
    else if (value.kind == KIND_INT)
        marked_printf(p->q, &p->out, false, "%" PRId64, value.integer);
    else if (value.kind == KIND_FLOAT)
        put_float(p, value.real);
    else if (value.kind == KIND_TEXT)
        put_quoted(p, value.text);
    else if (value.kind == KIND_LIST || value.kind == KIND_TUPLE)
        put_items(p, *value.items, value.kind == KIND_TUPLE && !p->is_json);
    else if (value.kind == KIND_DICT)
        put_pairs(p, value.pairs);
    else if (p->is_json)
        datum_refuse("tojson", value);
    else if (value.kind == KIND_UNDEFINED)
        put(p, "Undefined");
    else
        UNSUPPORTED("printing %s", datum_kind_name(value));
    ascend(p->q);
}

Marked print_json(Quota *q, Datum value, JsonLayout layout)
{
    Printer printer = {q, true, layout, MARKED("")};
    put_value(&printer, value);
    return printer.out;
}

Marked print_repr(Quota *q, Datum value)
{
    Printer printer = {q, false, {MARKED(", "), MARKED(": ")}, MARKED("")};
    put_value(&printer, value);
    return printer.out;
}

Marked print_str(Quota *q, Datum value)
{
    if (value.kind == KIND_UNDEFINED)
        return MARKED("");
    return value.kind == KIND_TEXT ? value.text : print_repr(q, value);
}

static Datum format_value(Items values, int64_t index)
{
    require(index < values.count, "a format has more fields than values");
    return items_at(values, index);
}

Marked print_percent(Quota *q, Marked format, Items values)
{
    Marked out = MARKED("");
    int64_t used = 0;
    for (int64_t at; (at = marked_find(q, format, MARKED("%"), SIDE_START)) >= 0;) {
        require((size_t)at + 1 < format.length, "a format ends with '%%'");
        char letter = format.bytes[at + 1];
        if (!letter || !strchr("%srd", letter))
            UNSUPPORTED("the format '%%%c'", letter);
        marked_append(q, &out, marked_part(format, 0, at + (letter == '%')));
        format = marked_from(format, at + 2);
        if (letter == '%')
            continue;
        Datum value = format_value(values, used++);
        if (letter == 'd')
            value = INT(datum_as_int("'%d'", value));
        marked_append(q, &out, letter == 'r' ? print_repr(q, value) : print_str(q, value));
    }
    require(used == values.count, "a format has fewer fields than values");
    marked_append(q, &out, format);
    return out;
}

static Datum braced_value(Quota *q, Marked field, Items values, const Pairs *named)
{
    if (field.length == 1 && is_within(field.bytes[0], '0', '9'))
        return format_value(values, field.bytes[0] - '0');
    const Datum *value = pairs_find(q, named, TEXT(field));
    if (!value)
        UNSUPPORTED("the format '{%.*s}'", SHOWN(field));
    return *value;
}

Marked print_braces(Quota *q, Marked format, Items values, const Pairs *named)
{
    Marked out = MARKED("");
    int64_t used = 0;
    size_t done = 0;
    spend(q, format.length);
    for (size_t at = 0; at < format.length; at++) {
        char brace = format.bytes[at];
        if (brace != '{' && brace != '}')
            continue;
        Marked rest = marked_from(format, at + 1);
        bool is_doubled = rest.length && rest.bytes[0] == brace;
        marked_append(q, &out, marked_part(format, done, at + is_doubled));
        int64_t length = is_doubled ? 0 : marked_find(q, rest, MARKED("}"), SIDE_START);
        if (!is_doubled) {
            require(brace == '{' && length >= 0, "a format has a single '%c'", brace);
            Datum value = length ? braced_value(q, marked_part(rest, 0, length), values, named)
                                 : format_value(values, used++);
            marked_append(q, &out, print_str(q, value));
        }
        at += length + 1;
        done = at + 1;
    }
    marked_append(q, &out, marked_from(format, done));
    return out;
}
