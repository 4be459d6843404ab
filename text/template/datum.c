#include "text/template/datum.h"

enum { MOST_UNINDEXED_PAIRS = 16 };

typedef struct ItemStore {
    const Arena *owner; /* a rendering must not grow into its caller's lists */
    int64_t used, capacity;
    /* The points of a long message would be too large as items, so they are offsets in it. */
    Marked text;
    const size_t *offsets;
    Datum items[];
} ItemStore;

Datum items_at(Items items, int64_t index)
{
    int64_t position = (int64_t)(items.start + (__int128)index * items.step);
    const ItemStore *store = items.store;
    if (store && store->offsets)
        return TEXT(
            marked_part(store->text, store->offsets[position], store->offsets[position + 1]));
    return store ? store->items[position] : INT(position);
}

void items_push(Quota *q, Items *items, Datum item)
{
    ItemStore *store = items->store;
    if (!store || store->owner != q->arena || items->step != 1 || items->count != store->used ||
        store->used == store->capacity) {
        int64_t capacity = 2 * MAX(items->count, 1);
        spend(q, STEP * items->count);
        store = arena_uncleared(q->arena, sizeof *store + capacity * sizeof(Datum));
        *store = (ItemStore){q->arena, 0, capacity};
        for (; store->used < items->count; store->used++)
            store->items[store->used] = items_at(*items, store->used);
    }
    spend(q, STEP);
    store->items[store->used++] = item;
    *items = (Items){store, 0, 1, store->used};
}

Datum items_as(Quota *q, DatumKind kind, Items items)
{
    return (Datum){kind, .items = arena_copy(q->arena, &items, 1, sizeof items)};
}

int64_t items_find(Quota *q, Items items, Datum wanted)
{
    for (int64_t i = 0; i < items.count; i++)
        if (datum_equals(q, items_at(items, i), wanted))
            return i;
    return -1;
}

Datum *pairs_find(Quota *q, const Pairs *pairs, Datum key)
{
    if (key.kind == KIND_TEXT && pairs->by_text.count) {
        spend(q, STEP + key.text.length);
        uintptr_t place =
            (uintptr_t)dict_get_bytes(&pairs->by_text, key.text.bytes, key.text.length);
        return place ? &pairs->items[place - 1].value : NULL;
    }
    spend(q, 2 * (size_t)pairs->count);
    for (int i = 0; i < pairs->count; i++) {
        const Datum *other = &pairs->items[i].key;
        if (key.kind == KIND_TEXT &&
            (other->kind != key.kind || other->text.length != key.text.length))
            continue;
        if (datum_equals(q, *other, key))
            return &pairs->items[i].value;
    }
    return NULL;
}

static void index_pair(Quota *q, Pairs *pairs, uintptr_t index)
{
    Datum key = pairs->items[index].key;
    void *place = (void *)(index + 1); // NOLINT(performance-no-int-to-ptr)
    if (key.kind == KIND_TEXT) {
        spend(q, STEP + key.text.length);
        dict_put_bytes(q->arena, &pairs->by_text, key.text.bytes, key.text.length, place);
    }
}

void pairs_put(Quota *q, Pairs *pairs, Datum key, Datum value)
{
    Datum *old = pairs_find(q, pairs, key);
    if (old) {
        *old = value;
        return;
    }
    vec_push(q->arena, pairs, (Pair){key, value});
    if (pairs->count == MOST_UNINDEXED_PAIRS + 1)
        for (int i = 0; i < MOST_UNINDEXED_PAIRS; i++)
            index_pair(q, pairs, i);
    if (pairs->count > MOST_UNINDEXED_PAIRS)
        index_pair(q, pairs, pairs->count - 1);
}

Datum pairs_as(Quota *q, DatumKind kind)
{
    return (Datum){kind, .pairs = ARENA_NEW(q->arena, Pairs, 1)};
}

Items pairs_tuples(Quota *q, const Pairs *pairs)
{
    Items tuples = {0};
    for (int i = 0; i < pairs->count; i++) {
        Items tuple = {0};
        items_push(q, &tuple, pairs->items[i].key);
        items_push(q, &tuple, pairs->items[i].value);
        items_push(q, &tuples, items_as(q, KIND_TUPLE, tuple));
    }
    return tuples;
}

/* Not qsort, since a comparison may raise. */
static void merge_sort(Quota *q, Pair *pairs, Pair *spare, int count, bool is_reversed)
{
    if (count < 2)
        return;
    int half = count / 2;
    merge_sort(q, pairs, spare, half, is_reversed);
    merge_sort(q, pairs + half, spare, count - half, is_reversed);
    memcpy(spare, pairs, half * sizeof *pairs);
    for (int left = 0, right = half, done = 0; left < half; done++) {
        bool takes_right =
            right < count &&
            (is_reversed ? datum_is_less(q, spare[left].key, pairs[right].key, false)
                         : datum_is_less(q, pairs[right].key, spare[left].key, false));
        pairs[done] = takes_right ? pairs[right++] : spare[left++];
    }
}

Pairs pairs_sorted(Quota *q, const Pairs *pairs, bool is_reversed)
{
    int count = pairs->count;
    Pairs sorted = {arena_copy(q->arena, pairs->items, count, sizeof(Pair)), count, count};
    merge_sort(q, sorted.items, ARENA_NEW(q->arena, Pair, count / 2), count, is_reversed);
    return sorted;
}

const char *datum_kind_name(Datum value)
{
    static const char *const names[] = {
        [KIND_UNDEFINED] = "an undefined value",
        [KIND_NONE] = "none",
        [KIND_BOOL] = "a boolean",
        [KIND_INT] = "an integer",
        [KIND_FLOAT] = "a float",
        [KIND_TEXT] = "a string",
        [KIND_LIST] = "a list",
        [KIND_TUPLE] = "a tuple",
        [KIND_RANGE] = "a range",
        [KIND_VIEW] = "a view of a dict",
        [KIND_ITERATOR] = "an iterator",
        [KIND_DICT] = "a dict",
        [KIND_NAMESPACE] = "a namespace",
        [KIND_LOOP] = "a loop",
        [KIND_MACRO] = "a macro",
        [KIND_FUNCTION] = "a function",
        [KIND_METHOD] = "a method",
    };
    return names[value.kind];
}

void datum_refuse(const char *what, Datum value)
{
    if (value.kind == KIND_UNDEFINED && value.text.length)
        raise_error(ERR_INVALID, "'%.*s' is undefined", SHOWN(value.text));
    raise_error(ERR_INVALID, "%s cannot take %s", what, datum_kind_name(value));
}

Marked datum_as_text(const char *what, Datum value)
{
    if (value.kind != KIND_TEXT)
        datum_refuse(what, value);
    return value.text;
}

int64_t datum_as_int(const char *what, Datum value)
{
    if (!is_whole(value))
        datum_refuse(what, value);
    return value.integer;
}

Datum datum_as_key(Quota *q, Datum value)
{
    require(value.kind != KIND_LIST && value.kind != KIND_DICT, "%s cannot be a key",
            datum_kind_name(value));
    descend(q);
    for (int64_t i = 0; value.kind == KIND_TUPLE && i < value.items->count; i++)
        datum_as_key(q, items_at(*value.items, i));
    ascend(q);
    return value;
}

bool datum_is_true(Datum value)
{
    if (is_number(value))
        return real_of(value) != 0;
    if (value.kind == KIND_TEXT)
        return value.text.length;
    if (value.kind == KIND_DICT)
        return value.pairs->count;
    if (has_items(value))
        return value.items->count || value.kind == KIND_ITERATOR;
    return value.kind > KIND_NONE;
}

/* It holds both an int64_t and a double exactly. */
static long double exact(Datum number)
{
    return number.kind == KIND_FLOAT ? (long double)number.real : (long double)number.integer;
}

static int64_t count_equal_items(Quota *q, Items a, Items b)
{
    int64_t count = 0;
    while (count < a.count && count < b.count &&
           datum_equals(q, items_at(a, count), items_at(b, count)))
        count++;
    return count;
}

static bool are_equal_dicts(Quota *q, const Pairs *a, const Pairs *b)
{
    bool are_equal = a->count == b->count;
    for (int i = 0; are_equal && i < a->count; i++) {
        const Datum *other = pairs_find(q, b, a->items[i].key);
        are_equal = other && datum_equals(q, a->items[i].value, *other);
    }
    return are_equal;
}

bool datum_equals(Quota *q, Datum a, Datum b)
{
    spend(q, STEP / 2);
    if (is_number(a) && is_number(b))
        return exact(a) == exact(b);
    if (a.kind != b.kind)
        return false;
    if (a.kind == KIND_TEXT) {
        spend(q, a.text.length == b.text.length ? a.text.length : 0);
        return is_same(a.text.string, b.text.string);
    }
    /* Every other kind is a pointer. */
    if (a.kind <= KIND_NONE || a.items == b.items)
        return true;
    descend(q);
    bool are_equal = a.kind == KIND_DICT && are_equal_dicts(q, a.pairs, b.pairs);
    if (is_indexed(a) && a.items->count == b.items->count)
        are_equal = count_equal_items(q, *a.items, *b.items) == a.items->count;
    ascend(q);
    return are_equal;
}

bool datum_is_less(Quota *q, Datum a, Datum b, bool or_equal)
{
    spend(q, STEP);
    if (is_number(a) && is_number(b))
        return or_equal ? exact(a) <= exact(b) : exact(a) < exact(b);
    require(a.kind == b.kind && is_within(a.kind, KIND_TEXT, KIND_TUPLE), "%s and %s have no order",
            datum_kind_name(a), datum_kind_name(b));
    if (a.kind == KIND_TEXT) {
        size_t shared = MIN(a.text.length, b.text.length);
        spend(q, shared);
        int order = memcmp(a.text.bytes, b.text.bytes, shared);
        return order ? order < 0 : a.text.length < b.text.length + or_equal;
    }
    int64_t shared = count_equal_items(q, *a.items, *b.items);
    if (shared == a.items->count || shared == b.items->count)
        return a.items->count < b.items->count + or_equal;
    descend(q);
    bool is_less =
        datum_is_less(q, items_at(*a.items, shared), items_at(*b.items, shared), or_equal);
    ascend(q);
    return is_less;
}

static Items points_of(Quota *q, Marked text)
{
    int64_t count = marked_count(q, text);
    size_t *offsets = ARENA_NEW(q->arena, size_t, count + 1);
    spend(q, 2 * count);
    for (int64_t i = 0; i < count; i++)
        offsets[i + 1] = offsets[i] + point_size(text.bytes[offsets[i]]);
    ItemStore store = {.text = text, .offsets = offsets};
    return (Items){arena_copy(q->arena, &store, 1, sizeof store), 0, 1, count};
}

Items datum_iterate(Quota *q, Datum value)
{
    Items items = {0};
    if (has_items(value)) {
        items = *value.items;
        if (value.kind == KIND_ITERATOR)
            value.items->count = 0;
    } else if (value.kind == KIND_DICT) {
        for (int i = 0; i < value.pairs->count; i++)
            items_push(q, &items, value.pairs->items[i].key);
    } else if (value.kind == KIND_TEXT) {
        items = points_of(q, value.text);
    } else {
        require(value.kind == KIND_UNDEFINED, "%s is not iterable", datum_kind_name(value));
    }
    return items;
}
