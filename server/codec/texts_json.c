#include "server/codec/texts_json.h"

#include <strings.h>

#include "server/codec/cursor.h"
#include "task/run.h"

/* Strings and lists are left as text, so that only --max-body limits their total size. */
static Values read_items(const Value *list, const char *key)
{
    VEC(Value) items = {0};
    for (Cursor cursor = {*list}; cursor_next(&cursor);) {
        if (cursor.item.kind != VALUE_STRING && cursor.item.kind != VALUE_LIST)
            return value_list(list, key);
        if (cursor.count > MAX_TEXTS_OR_IMAGES)
            raise_error(ERR_TOO_LARGE, "%s has more than %d items, which is the limit", key,
                        MAX_TEXTS_OR_IMAGES);
        vec_push(json_arena(), &items, cursor.item);
    }
    return (Values){items.items, items.count};
}

Values field_items(const Value *body, const char *key)
{
    const Value *value = field_required(body, key, "the body");
    Values items = value->kind == VALUE_LIST ? read_items(value, key) : (Values){value, 1};
    if (items.count == 0)
        raise_coded(ERR_INVALID, "empty", "'%s' is empty", key);
    return items;
}

Items documents_from_json(const Value *body, const char *key)
{
    Values given = field_items(body, key);
    TextItem *texts = ARENA_NEW(json_arena(), TextItem, given.count);
    for (int i = 0; i < given.count; i++) {
        const Value *item = &given.items[i];
        texts[i].first =
            value_bytes(item->kind == VALUE_OBJECT ? field_required(item, "text", key) : item, key);
    }
    return (Items){ITEM_TEXT, given.count, .texts = texts};
}

/* A flat list of numbers is one item, not many. */
static Values sequences_of(const Value *body, const char *key)
{
    Values given = field_items(body, key);
    bool is_flat = given.items[0].kind == VALUE_INTEGER || given.items[0].kind == VALUE_NUMBER;
    return is_flat ? (Values){field(body, key), 1} : given;
}

static TokenIds read_ids(const Value *list, const char *what)
{
    Values given = value_list(list, what);
    int64_t *ids = ARENA_NEW(json_arena(), int64_t, given.count);
    for (int i = 0; i < given.count; i++)
        ids[i] = value_int(&given.items[i], what);
    return (TokenIds){ids, given.count};
}

Items texts_or_ids_from_json(const Value *body, const char *key)
{
    Values given = sequences_of(body, key);
    TextItem *texts = ARENA_NEW(json_arena(), TextItem, given.count);
    for (int i = 0; i < given.count; i++) {
        if (given.items[i].kind == VALUE_LIST) {
            TokenIds ids = read_ids(&given.items[i], key);
            texts[i].ids = arena_copy(json_arena(), &ids, 1, sizeof ids);
        } else {
            texts[i].first = value_bytes(&given.items[i], key);
        }
    }
    return (Items){ITEM_TEXT, given.count, .texts = texts};
}

const TokenIds *ids_from_json(const Value *body, const char *key, int *count)
{
    Values given = sequences_of(body, key);
    TokenIds *all = ARENA_NEW(json_arena(), TokenIds, given.count);
    for (int i = 0; i < given.count; i++)
        all[i] = read_ids(&given.items[i], key);
    *count = given.count;
    return all;
}

ItemOptions text_options_from_json(const Value *body)
{
    ItemOptions options = DEFAULT_ITEM_OPTIONS;
    options.truncates = field_bool(body, "truncate", options.truncates);
    const char *side = field_string(body, "truncation_direction", "right");
    options.cuts_left = strcasecmp(side, "left") == 0;
    require(options.cuts_left || strcasecmp(side, "right") == 0,
            "truncation_direction: expected left or right, got '%.40s'", side);
    options.prompt_name = field_string(body, "prompt_name", NULL);
    options.dimensions = field_int(body, "dimensions", 0);
    require(!field(body, "dimensions") || options.dimensions > 0,
            "dimensions: expected a whole number from 1, got %lld", (long long)options.dimensions);
    options.raw_scores = field_bool(body, "raw_scores", false);
    return options;
}
