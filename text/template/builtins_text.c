/* The filters and methods of strings. A filter first makes a string of whatever it is given. */
#include "text/template/builtins.h"
#include "text/template/operators.h"
#include "text/template/print.h"

static Marked own_text(const Invocation *call)
{
    return print_str(call->q, call->self);
}

static Datum to_string(const Invocation *call)
{
    return call->self.kind == KIND_TEXT ? call->self : TEXT(own_text(call));
}

static Datum mark_safe(const Invocation *call)
{
    return (Datum){KIND_TEXT, .is_safe = true, .text = own_text(call)};
}

static Datum escape(const Invocation *call)
{
    Datum safe = mark_safe(call);
    if (!call->self.is_safe)
        safe.text = marked_escape_html(call->q, safe.text);
    return safe;
}

static Datum recase(const Invocation *call)
{
    return TEXT(marked_recase(call->q, own_text(call), call->variant));
}

static Datum strip(const Invocation *call)
{
    bool has_set = call->args[0].kind != KIND_NONE;
    Marked set = has_set ? text_argument(call, 0) : MARKED("");
    return TEXT(marked_strip(call->q, own_text(call), has_set ? &set : NULL, call->variant));
}

static Marked replaced(Quota *q, Marked rest, Marked old, Marked new, int64_t most)
{
    Marked out = MARKED("");
    for (int64_t done = 0; done != most; done++) {
        int64_t at = marked_find(q, rest, old, SIDE_START);
        if (!old.length && done) /* the empty text is found once between any two points */
            at = rest.length ? (int64_t)point_size(rest.bytes[0]) : -1;
        if (at < 0)
            break;
        marked_append(q, &out, marked_part(rest, 0, at));
        marked_append(q, &out, new);
        rest = marked_from(rest, at + old.length);
    }
    marked_append(q, &out, rest);
    return out;
}

static Datum replace_filter(const Invocation *call)
{
    Marked old = print_str(call->q, call->args[0]), new = print_str(call->q, call->args[1]);
    return TEXT(replaced(call->q, own_text(call), old, new, int_argument(call, 2, -1)));
}

static Datum replace_method(const Invocation *call)
{
    text_argument(call, 0);
    text_argument(call, 1);
    return replace_filter(call);
}

static bool has_affix(const Invocation *call, Datum wanted)
{
    Marked text = call->self.text, affix = datum_as_text(call->name, wanted);
    if (call->variant == SIDE_END && affix.length <= text.length)
        text = marked_from(text, text.length - affix.length);
    spend(call->q, STEP + affix.length);
    return starts_with(text.string, affix.string);
}

static Datum has_any_affix(const Invocation *call)
{
    Datum wanted = call->args[0];
    if (wanted.kind != KIND_TUPLE)
        return BOOL(has_affix(call, wanted));
    for (int64_t i = 0; i < wanted.items->count; i++)
        if (has_affix(call, items_at(*wanted.items, i)))
            return BOOL(true);
    return BOOL(false);
}

static Datum remove_affix(const Invocation *call)
{
    Marked text = call->self.text;
    size_t cut = has_affix(call, call->args[0]) ? call->args[0].text.length : 0;
    return TEXT(call->variant == SIDE_START ? marked_from(text, cut)
                                            : marked_part(text, 0, text.length - cut));
}

static Datum find(const Invocation *call)
{
    int64_t at = marked_find(call->q, call->self.text, text_argument(call, 0), call->variant);
    return INT(at < 0 ? at : marked_count(call->q, marked_part(call->self.text, 0, at)));
}

static Datum count_matches(const Invocation *call)
{
    Marked rest = call->self.text, wanted = text_argument(call, 0);
    if (!wanted.length)
        return INT(marked_count(call->q, rest) + 1);
    int64_t count = 0;
    for (int64_t at; (at = marked_find(call->q, rest, wanted, SIDE_START)) >= 0; count++)
        rest = marked_from(rest, at + wanted.length);
    return INT(count);
}

/* As marked_find, for a point of white space. Sets *size to that point's. */
static int64_t find_blank(Quota *q, Marked text, Side side, size_t *size)
{
    for (size_t passed = 0; passed < text.length; passed++) {
        size_t at = side == SIDE_START ? passed : text.length - 1 - passed;
        spend(q, 2);
        if (!is_continuation(text.bytes[at]) && is_blank(point_at(text.bytes, at))) {
            *size = point_size(text.bytes[at]);
            return (int64_t)at;
        }
    }
    return -1;
}

static Datum split(const Invocation *call)
{
    Quota *q = call->q;
    Side side = call->variant;
    bool at_blanks = call->args[0].kind == KIND_NONE;
    Marked rest = call->self.text, separator = at_blanks ? MARKED(" ") : text_argument(call, 0);
    require(separator.length, "%s cannot take an empty separator", call->name);
    Items parts = {0};
    for (int64_t most = int_argument(call, 1, -1);;) {
        size_t size = separator.length;
        if (at_blanks)
            rest = marked_strip(q, rest, NULL, side);
        if (parts.count == most)
            break;
        int64_t at =
            at_blanks ? find_blank(q, rest, side, &size) : marked_find(q, rest, separator, side);
        if (at < 0)
            break;
        Marked before = marked_part(rest, 0, at), after = marked_from(rest, at + size);
        items_push(q, &parts, TEXT(side == SIDE_START ? before : after));
        rest = side == SIDE_START ? after : before;
    }
    if (rest.length || !at_blanks)
        items_push(q, &parts, TEXT(rest));
    return datum_slice(q, items_as(q, KIND_LIST, parts), NONE, NONE,
                       INT(side == SIDE_START ? 1 : -1));
}

static bool ends_line(int32_t point)
{
    return is_within(point, '\n', '\r') || is_within(point, 0x1C, 0x1E) || point == 0x85 ||
           is_within(point, 0x2028, 0x2029);
}

static Items lines_of(Quota *q, Marked text, bool keeps_ends)
{
    Items lines = {0};
    size_t start = 0;
    spend(q, text.length);
    for (size_t at = 0; at < text.length;) {
        size_t end = at;
        int32_t point = point_next(text.bytes, &at);
        if (ends_line(point)) {
            at += point == '\r' && at < text.length && text.bytes[at] == '\n';
            items_push(q, &lines, TEXT(marked_part(text, start, keeps_ends ? at : end)));
            start = at;
        }
    }
    if (start < text.length)
        items_push(q, &lines, TEXT(marked_from(text, start)));
    return lines;
}

static Datum split_lines(const Invocation *call)
{
    Items lines = lines_of(call->q, call->self.text, datum_is_true(call->args[0]));
    return items_as(call->q, KIND_LIST, lines);
}

/* A text, or that many spaces. */
static Marked indentation(Quota *q, Datum width)
{
    if (width.kind == KIND_TEXT)
        return width.text;
    return datum_operate(q, OP_MULTIPLY, TEXT(MARKED(" ")), width).text;
}

static Datum indent(const Invocation *call)
{
    Quota *q = call->q;
    Marked margin = indentation(q, call->is_given[0] ? call->args[0] : INT(4));
    Marked text = datum_as_text(call->name, call->self), out = MARKED("");
    marked_append(q, &text, MARKED("\n"));
    Items lines = lines_of(q, text, false);
    for (int64_t i = 0; i < lines.count; i++) {
        Marked line = items_at(lines, i).text;
        if (i) /* the byte before a line is the end of the last */
            marked_write(q, &out, LITERAL("\n"),
                         marked_is_plain(text, line.bytes - text.bytes - 1));
        if (i ? line.length || datum_is_true(call->args[2]) : datum_is_true(call->args[1]))
            marked_append(q, &out, margin);
        marked_append(q, &out, line);
    }
    return TEXT(out);
}

static Datum join_texts(const Invocation *call)
{
    Items parts = datum_iterate(call->q, call->args[0]);
    Marked out = MARKED("");
    spend(call->q, STEP * parts.count);
    for (int64_t i = 0; i < parts.count; i++) {
        marked_append(call->q, &out, i ? call->self.text : MARKED(""));
        marked_append(call->q, &out, datum_as_text(call->name, items_at(parts, i)));
    }
    return TEXT(out);
}

static Datum format_filter(const Invocation *call)
{
    Pairs named = {0};
    Items values = arguments_split(call->q, call->rest, &named);
    if (named.count)
        UNSUPPORTED("a named argument of the filter 'format'");
    return TEXT(print_percent(call->q, own_text(call), values));
}

static Datum format_method(const Invocation *call)
{
    Pairs named = {0};
    Items values = arguments_split(call->q, call->rest, &named);
    return TEXT(print_braces(call->q, call->self.text, values, &named));
}

static Datum to_json(const Invocation *call)
{
    JsonLayout layout = {MARKED(", "), MARKED(": "), .is_ascii = datum_is_true(call->args[0]),
                         .sorts_keys = datum_is_true(call->args[3])};
    Marked margin;
    if (call->args[1].kind != KIND_NONE) {
        margin = indentation(call->q, call->args[1]);
        layout.indent = &margin;
        layout.after_item = MARKED(",");
    }
    if (call->args[2].kind != KIND_NONE) {
        Items separators = datum_iterate(call->q, call->args[2]);
        require(separators.count == 2, "tojson takes two separators");
        layout.after_item = datum_as_text(call->name, items_at(separators, 0));
        layout.after_key = datum_as_text(call->name, items_at(separators, 1));
    }
    return TEXT(print_json(call->q, call->self, layout));
}

const Builtin text_filters[] = {
    {"capitalize", recase, .variant = CASE_CAPITALIZED},
    {"e", escape},
    {"escape", escape},
    {"format", format_filter, .takes_any = true},
    {"indent", indent, {"width", "first", "blank"}},
    {"lower", recase, .variant = CASE_LOWER},
    {"replace", replace_filter, {"old", "new", "count"}, .required = 2},
    {"safe", mark_safe},
    {"string", to_string},
    {"title", recase, .variant = CASE_JINJA_TITLE},
    {"tojson", to_json, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", strip, {"chars"}, .variant = SIDE_BOTH},
    {"upper", recase, .variant = CASE_UPPER},
    {0},
};

const Builtin text_methods[] = {
    {"capitalize", recase, .variant = CASE_CAPITALIZED},
    {"count", count_matches, {"sub"}, .required = 1},
    {"endswith", has_any_affix, {"suffix"}, .required = 1, .variant = SIDE_END},
    {"find", find, {"sub"}, .required = 1, .variant = SIDE_START},
    {"format", format_method, .takes_any = true},
    {"join", join_texts, {"iterable"}, .required = 1},
    {"lower", recase, .variant = CASE_LOWER},
    {"lstrip", strip, {"chars"}, .variant = SIDE_START},
    {"removeprefix", remove_affix, {"prefix"}, .required = 1, .variant = SIDE_START},
    {"removesuffix", remove_affix, {"suffix"}, .required = 1, .variant = SIDE_END},
    {"replace", replace_method, {"old", "new", "count"}, .required = 2},
    {"rfind", find, {"sub"}, .required = 1, .variant = SIDE_END},
    {"rsplit", split, {"sep", "maxsplit"}, .variant = SIDE_END},
    {"rstrip", strip, {"chars"}, .variant = SIDE_END},
    {"split", split, {"sep", "maxsplit"}, .variant = SIDE_START},
    {"splitlines", split_lines, {"keepends"}},
    {"startswith", has_any_affix, {"prefix"}, .required = 1, .variant = SIDE_START},
    {"strip", strip, {"chars"}, .variant = SIDE_BOTH},
    {"title", recase, .variant = CASE_PYTHON_TITLE},
    {"upper", recase, .variant = CASE_UPPER},
    {0},
};
