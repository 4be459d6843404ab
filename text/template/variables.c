/* The values that a caller makes. */
#include "text/template/datum.h"

static Datum *kept(Arena *arena, Datum value)
{
    return arena_copy(arena, &value, 1, sizeof value);
}

Datum *datum_none(Arena *arena)
{
    return kept(arena, NONE);
}

Datum *datum_bool(Arena *arena, bool truth)
{
    return kept(arena, BOOL(truth));
}

Datum *datum_int(Arena *arena, int64_t number)
{
    return kept(arena, INT(number));
}

Datum *datum_float(Arena *arena, double number)
{
    return kept(arena, FLOAT(number));
}

Datum *datum_text(Arena *arena, String text, bool is_plain)
{
    Marked marked = {.string = text.length ? text : LITERAL(""), .is_plain = is_plain};
    return kept(arena, TEXT(marked));
}

Datum *datum_list(Arena *arena)
{
    return kept(arena, (Datum){KIND_LIST, .items = ARENA_NEW(arena, Items, 1)});
}

Datum *datum_dict(Arena *arena)
{
    return kept(arena, (Datum){KIND_DICT, .pairs = ARENA_NEW(arena, Pairs, 1)});
}

void datum_append(Arena *arena, Datum *list, Datum *item)
{
    Quota quota = quota_unlimited(arena);
    items_push(&quota, list->items, *item);
}

void datum_put(Arena *arena, Datum *dict, Datum *key, Datum *value)
{
    Quota quota = quota_unlimited(arena);
    pairs_put(&quota, dict->pairs, *key, *value);
}
