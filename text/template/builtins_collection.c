/* The filters of lists and dicts, and their methods. */
#include "text/template/builtins.h"
#include "text/template/operators.h"
#include "text/template/print.h"

enum { KEEPS_FAILURES = 1, BY_ATTRIBUTE = 2 };
enum { LEAST, GREATEST };

static Items own_items(const Invocation *call)
{
    Items items = datum_iterate(call->q, call->self);
    spend(call->q, STEP * items.count);
    return items;
}

static const Pairs *own_pairs(const Invocation *call)
{
    if (call->self.kind != KIND_DICT)
        datum_refuse(call->name, call->self);
    return call->self.pairs;
}

/* One step of a path: an index if it is all digits. */
static Datum path_key(Marked part)
{
    int64_t index = 0;
    for (size_t at = 0; at < part.length; at++) {
        if (!is_within(part.bytes[at], '0', '9') || index > INT32_MAX)
            return TEXT(part);
        index = 10 * index + (part.bytes[at] - '0');
    }
    return part.length ? INT(index) : TEXT(part);
}

/* Follows a path such as "function.name". None is the empty path, and no fallback. */
static Datum follow(Quota *q, Datum item, Datum path, Datum fallback)
{
    while (path.kind != KIND_NONE) {
        Datum key = path;
        path = NONE;
        if (key.kind == KIND_TEXT) {
            int64_t dot = marked_find(q, key.text, MARKED("."), SIDE_START);
            if (dot >= 0)
                path = TEXT(marked_from(key.text, dot + 1));
            key = path_key(dot < 0 ? key.text : marked_part(key.text, 0, dot));
        }
        item = datum_subscript(q, item, key);
        if (item.kind == KIND_UNDEFINED && fallback.kind != KIND_NONE)
            item = fallback;
    }
    return item;
}

static Datum sort_key(Quota *q, Datum item, Datum heeds_case, Datum path)
{
    Datum key = follow(q, item, path, NONE);
    if (key.kind == KIND_TEXT && !datum_is_true(heeds_case))
        key.text = marked_recase(q, key.text, CASE_LOWER);
    return key;
}

static Datum length(const Invocation *call)
{
    Datum self = call->self;
    if (self.kind == KIND_TEXT)
        return INT(marked_count(call->q, self.text));
    if (has_items(self) && self.kind != KIND_ITERATOR)
        return INT(self.items->count);
    return INT(self.kind == KIND_UNDEFINED ? 0 : own_pairs(call)->count);
}

static Datum to_list(const Invocation *call)
{
    return items_as(call->q, KIND_LIST, datum_iterate(call->q, call->self));
}

/* An iterator keeps the rest. */
static Datum first(const Invocation *call)
{
    Datum whole = call->self.kind == KIND_TEXT ? call->self : to_list(call);
    if (call->self.kind == KIND_ITERATOR)
        *call->self.items = *datum_slice(call->q, whole, INT(1), NONE, NONE).items;
    return datum_item(call->q, whole, INT(0));
}

static Datum last(const Invocation *call)
{
    if (call->self.kind == KIND_ITERATOR)
        datum_refuse(call->name, call->self);
    return datum_item(call->q, call->self.kind == KIND_TEXT ? call->self : to_list(call), INT(-1));
}

static Datum reverse(const Invocation *call)
{
    DatumKind kind = call->self.kind;
    Datum whole = kind == KIND_TEXT ? call->self : to_list(call);
    Datum reversed = datum_slice(call->q, whole, NONE, NONE, INT(-1));
    if (kind != KIND_TEXT && kind != KIND_ITERATOR)
        reversed.kind = KIND_ITERATOR;
    return reversed;
}

static Datum join(const Invocation *call)
{
    Quota *q = call->q;
    Marked out = MARKED(""), separator = call->is_given[0] ? print_str(q, call->args[0]) : out;
    Items items = own_items(call);
    for (int64_t i = 0; i < items.count; i++) {
        marked_append(q, &out, i ? separator : MARKED(""));
        marked_append(q, &out, print_str(q, follow(q, items_at(items, i), call->args[1], NONE)));
    }
    return TEXT(out);
}

static Datum sum(const Invocation *call)
{
    Datum total = call->is_given[1] ? call->args[1] : INT(0);
    Items items = own_items(call);
    for (int64_t i = 0; i < items.count; i++) {
        Datum term = follow(call->q, items_at(items, i), call->args[0], NONE);
        total = datum_operate(call->q, OP_ADD, total, term);
    }
    return total;
}

static Datum extreme(const Invocation *call)
{
    Pair best = {UNDEFINED, UNDEFINED};
    Operator beats = call->variant == GREATEST ? OP_GREATER : OP_LESS;
    Items items = own_items(call);
    for (int64_t i = 0; i < items.count; i++) {
        Datum item = items_at(items, i),
              key = sort_key(call->q, item, call->args[0], call->args[1]);
        if (!i || datum_operate(call->q, beats, key, best.key).integer)
            best = (Pair){key, item};
    }
    return best.value;
}

static Items values_of(Quota *q, const Pairs *pairs)
{
    Items values = {0};
    for (int i = 0; i < pairs->count; i++)
        items_push(q, &values, pairs->items[i].value);
    return values;
}

static Datum unique(const Invocation *call)
{
    Quota *q = call->q;
    Pairs seen = {0};
    Items items = own_items(call);
    for (int64_t i = 0; i < items.count; i++) {
        Datum item = items_at(items, i), key = sort_key(q, item, call->args[0], call->args[1]);
        if (!pairs_find(q, &seen, datum_as_key(q, key)))
            pairs_put(q, &seen, key, item);
    }
    return items_as(q, KIND_ITERATOR, values_of(q, &seen));
}

static Datum sorted(Quota *q, Items items, Datum is_reversed, Datum heeds_case, Datum path)
{
    Pairs keyed = {0};
    for (int64_t i = 0; i < items.count; i++) {
        /* In a list, equal keys need no order of their own. */
        Items key = {0};
        items_push(q, &key, sort_key(q, items_at(items, i), heeds_case, path));
        vec_push(q->arena, &keyed, (Pair){items_as(q, KIND_LIST, key), items_at(items, i)});
    }
    keyed = pairs_sorted(q, &keyed, datum_is_true(is_reversed));
    return items_as(q, KIND_LIST, values_of(q, &keyed));
}

static Datum sort(const Invocation *call)
{
    Datum path = call->args[2];
    if (path.kind == KIND_TEXT && marked_find(call->q, path.text, MARKED(","), SIDE_START) >= 0)
        UNSUPPORTED("sorting by several attributes");
    return sorted(call->q, own_items(call), call->args[0], call->args[1], path);
}

static Datum sort_dict(const Invocation *call)
{
    String by = call->is_given[1] ? text_argument(call, 1).string : LITERAL("key");
    bool is_by_value = is_same(by, LITERAL("value"));
    require(is_by_value || is_same(by, LITERAL("key")), "dictsort sorts by 'key' or 'value'");
    Items tuples = pairs_tuples(call->q, own_pairs(call));
    return sorted(call->q, tuples, call->args[2], call->args[0], INT(is_by_value));
}

/* Takes the first of the arguments, which must have no name. */
static Datum shift(const Invocation *call, Arguments *rest, const char *what)
{
    require(rest->count && rest->items->key.kind != KIND_TEXT, "%s needs %s", call->name, what);
    rest->count--;
    return rest->items++->value;
}

static const Builtin *shift_builtin(const Invocation *call, Arguments *rest, bool is_test)
{
    String name = datum_as_text(call->name, shift(call, rest, "a name")).string;
    const Builtin *builtin = is_test ? builtin_test(name) : builtin_filter(name);
    if (!builtin)
        UNSUPPORTED("the %s '%.*s'", is_test ? "test" : "filter", SHOWN(name));
    return builtin;
}

/* `map` and `select` read anything false, even none, as empty. */
static Items items_if_true(const Invocation *call)
{
    return datum_is_true(call->self) ? own_items(call) : (Items){0};
}

static Datum pick_attribute(const Invocation *call)
{
    return follow(call->q, call->self, call->args[0], call->args[1]);
}

static Datum map(const Invocation *call)
{
    static const Builtin picker = {"map", pick_attribute, {"attribute", "default"}, .required = 1};
    Items items = items_if_true(call), results = {0};
    Arguments rest = call->rest;
    const Builtin *filter = &picker;
    if (items.count && rest.count && rest.items->key.kind != KIND_TEXT)
        filter = shift_builtin(call, &rest, false);
    for (int64_t i = 0; i < items.count; i++)
        items_push(call->q, &results, builtin_call(call->q, filter, items_at(items, i), rest));
    return items_as(call->q, KIND_ITERATOR, results);
}

static Datum select_items(const Invocation *call)
{
    Items items = items_if_true(call), kept = {0};
    Arguments rest = call->rest;
    Datum path = call->variant & BY_ATTRIBUTE ? shift(call, &rest, "an attribute") : NONE;
    const Builtin *test = items.count && rest.count ? shift_builtin(call, &rest, true) : NULL;
    for (int64_t i = 0; i < items.count; i++) {
        Datum item = items_at(items, i), verdict = follow(call->q, item, path, NONE);
        if (test)
            verdict = builtin_call(call->q, test, verdict, rest);
        if (datum_is_true(verdict) != (call->variant & KEEPS_FAILURES))
            items_push(call->q, &kept, item);
    }
    return items_as(call->q, KIND_ITERATOR, kept);
}

static Datum items_filter(const Invocation *call)
{
    bool is_empty = call->self.kind == KIND_UNDEFINED;
    Items tuples = is_empty ? (Items){0} : pairs_tuples(call->q, own_pairs(call));
    return items_as(call->q, KIND_ITERATOR, tuples);
}

const Builtin collection_filters[] = {
    {"count", length},
    {"dictsort", sort_dict, {"case_sensitive", "by", "reverse"}},
    {"first", first},
    {"items", items_filter},
    {"join", join, {"d", "attribute"}},
    {"last", last},
    {"length", length},
    {"list", to_list},
    {"map", map, .takes_any = true},
    {"max", extreme, {"case_sensitive", "attribute"}, .variant = GREATEST},
    {"min", extreme, {"case_sensitive", "attribute"}, .variant = LEAST},
    {"reject", select_items, .variant = KEEPS_FAILURES, .takes_any = true},
    {"rejectattr", select_items, .variant = KEEPS_FAILURES | BY_ATTRIBUTE, .takes_any = true},
    {"reverse", reverse},
    {"select", select_items, .takes_any = true},
    {"selectattr", select_items, .variant = BY_ATTRIBUTE, .takes_any = true},
    {"sort", sort, {"reverse", "case_sensitive", "attribute"}},
    {"sum", sum, {"attribute", "start"}},
    {"unique", unique, {"case_sensitive", "attribute"}},
    {0},
};

static Datum count_equals(const Invocation *call)
{
    Items items = *call->self.items;
    int64_t count = 0;
    for (int64_t i = 0; i < items.count; i++)
        count += datum_equals(call->q, items_at(items, i), call->args[0]);
    return INT(count);
}

static Datum index_of(const Invocation *call)
{
    int64_t index = items_find(call->q, *call->self.items, call->args[0]);
    require(index >= 0, "index finds no such item");
    return INT(index);
}

const Builtin list_methods[] = {
    {"count", count_equals, {"value"}, .required = 1},
    {"index", index_of, {"value"}, .required = 1},
    {0},
};

static Datum get(const Invocation *call)
{
    const Datum *value =
        pairs_find(call->q, call->self.pairs, datum_as_key(call->q, call->args[0]));
    return value ? *value : call->args[1];
}

static Datum view_items(const Invocation *call)
{
    return items_as(call->q, KIND_VIEW, pairs_tuples(call->q, call->self.pairs));
}

static Datum view_keys(const Invocation *call)
{
    return items_as(call->q, KIND_VIEW, datum_iterate(call->q, call->self));
}

static Datum view_values(const Invocation *call)
{
    return items_as(call->q, KIND_VIEW, values_of(call->q, call->self.pairs));
}

const Builtin dict_methods[] = {
    {"get", get, {"key", "default"}, .required = 1},
    {"items", view_items},
    {"keys", view_keys},
    {"values", view_values},
    {0},
};
