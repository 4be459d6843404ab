#include "server/codec/items_json.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "server/codec/base64.h"
#include "server/codec/cursor.h"
#include "server/codec/labels_json.h"
#include "server/codec/number.h"
#include "server/codec/rows.h"
#include "task/generation.h"
#include "task/run.h"
#include "task/scores.h"

enum { DEFAULT_TOP_K = 5 };

/* The items of a list, or the one that stands alone. */
static Values list_or_one(const Value *value, const char *what)
{
    return value->kind == VALUE_LIST ? value_list(value, what) : (Values){value, 1};
}

static const char *item_name(const Value *all, const char *what, int index)
{
    return all->kind == VALUE_LIST ? arena_printf(json_arena(), "%s[%d]", what, index) : what;
}

static TextItem text_from_json(const Value *value, const char *name)
{
    if (value->kind != VALUE_LIST)
        return (TextItem){value_bytes(value, name)};
    String parts[2] = {0};
    Cursor pair = {*value};
    while (cursor_next(&pair))
        if (pair.count <= 2)
            parts[pair.count - 1] = value_bytes(&pair.item, name);
    require(pair.count == 2, "%s: a pair has two strings, not %d", name, pair.count);
    return (TextItem){parts[0], parts[1]};
}

Items texts_from_json(const Value *value, const char *what)
{
    VEC(TextItem) texts = {0};
    Cursor list = {value->kind == VALUE_LIST ? *value : (Value){VALUE_LIST, .parts = {value, 1}}};
    while (cursor_next(&list)) {
        if (list.count > MAX_TEXTS_OR_IMAGES)
            raise_error(ERR_TOO_LARGE, "%s has more than %d items, which is the limit", what,
                        MAX_TEXTS_OR_IMAGES);
        vec_push(json_arena(), &texts,
                 text_from_json(&list.item, item_name(value, what, texts.count)));
    }
    return (Items){ITEM_TEXT, texts.count, .texts = texts.items};
}

String image_bytes(String text, const char *what)
{
    const char *colon = memchr(text.bytes, ':', MIN(text.length, 16));
    if (!colon)
        return base64_decode(json_arena(), text, what);
    require(strncasecmp(text.bytes, "data:", 5) == 0,
            "%s is a URL, and none is fetched: send the image's bytes, in base64 or a data: URL",
            what);
    const char *data = memmem(text.bytes, text.length, ";base64,", 8);
    require(data, "%s: a data: URL needs ';base64,' before its bytes", what);
    data += 8;
    return base64_decode(json_arena(), (String){data, text.length - (size_t)(data - text.bytes)},
                         what);
}

static Items images_from_json(const Value *value)
{
    Values given = list_or_one(value, "images");
    ImageItem *images = ARENA_NEW(json_arena(), ImageItem, given.count);
    for (int i = 0; i < given.count; i++) {
        const char *name = item_name(value, "images", i);
        images[i].bytes = image_bytes(value_bytes(&given.items[i], name), name);
    }
    return (Items){ITEM_IMAGE, given.count, .images = images};
}

bool items_from_json(const Value *body, const Task *task, Items *items)
{
    const char *found = field(body, "inputs") ? "inputs" : NULL;
    const Value *value = NULL;
    for (ItemKind kind = 0; kind < ITEM_KIND_COUNT; kind++) {
        if (!field(body, item_kind_name(kind)))
            continue;
        require(!found, "give either '%s' or '%s', not both", found, item_kind_name(kind));
        value = field(body, found = item_kind_name(kind));
        items->kind = kind;
    }
    static const char *const options[] = {"truncate", "prompt_name", "top_k", "threshold", "iou"};
    for (size_t i = 0; !value && i < COUNT_OF(options); i++)
        require(!field(body, options[i]), "'%s' needs 'text', 'images' or 'rows'", options[i]);
    if (!value)
        return false;
    task_require_items(task, items->kind);
    *items = items->kind == ITEM_TEXT    ? texts_from_json(value, "text")
             : items->kind == ITEM_IMAGE ? images_from_json(value)
                                         : rows_from_json(value, task);
    return true;
}

static double read_fraction(const Value *body, const char *key, double fallback)
{
    double value = field_number(body, key, fallback);
    require(!field(body, key) || (value >= 0 && value <= 1),
            "%s: expected a number from 0 to 1, got %g", key, value);
    return value;
}

ItemOptions item_options_from_json(const Value *body)
{
    ItemOptions options = DEFAULT_ITEM_OPTIONS;
    options.truncates = field_bool(body, "truncate", options.truncates);
    options.prompt_name = field_string(body, "prompt_name", NULL);
    options.threshold = read_fraction(body, "threshold", options.threshold);
    options.iou = read_fraction(body, "iou", options.iou);
    return options;
}

int64_t top_k_from_json(const Value *body)
{
    int64_t top_k = field_int(body, "top_k", DEFAULT_TOP_K);
    require(top_k > 0, "top_k: expected a whole number from 1, got %lld", (long long)top_k);
    return top_k;
}

json_t *floats_to_json(const float *numbers, int64_t count)
{
    return tensor_data_to_json(&(Tensor){DT_F32, SHAPE(count), (void *)numbers}, ENCODING_STRICT,
                               "a result");
}

json_t *float_to_json(float number)
{
    if (!isfinite(number))
        return json_number(number);
    char *text = arena_zeroed(json_arena(), FLOAT_TEXT_MAX + 1, 1);
    *write_float(text, number) = '\0';
    return json_verbatim(text);
}

static json_t *labelled(const char *label, float score)
{
    return json_pack("{so so}", "label", json_text(label), "score", float_to_json(score));
}

json_t *best_labels_to_json(const Task *task, const ItemResult *result, int64_t top_k)
{
    const int64_t *best = scores_best(json_arena(), result->numbers, result->number_count, top_k);
    json_t *list = json_array();
    for (int64_t i = 0; i < MIN(top_k, result->number_count); i++)
        json_add(list, labelled(task_label(json_arena(), task, best[i]), result->numbers[best[i]]));
    return list;
}

static json_t *entities_to_json(const ItemResult *result)
{
    json_t *list = json_array();
    for (int i = 0; i < result->entities.count; i++) {
        const Entity *entity = &result->entities.items[i];
        json_t *object = labelled(entity->label, entity->score);
        json_put(object, "start", json_integer(entity->start));
        json_put(object, "end", json_integer(entity->end));
        json_put(object, "text", json_text_n(entity->text.bytes, entity->text.length));
        json_add(list, object);
    }
    return list;
}

static json_t *boxes_to_json(const Task *task, const ItemResult *result)
{
    json_t *list = json_array();
    for (int i = 0; i < result->boxes.count; i++) {
        const Box *box = &result->boxes.items[i];
        json_t *object = labelled(task_label(json_arena(), task, box->class_id), box->score);
        json_put(object, "box", floats_to_json(box->corners, COUNT_OF(box->corners)));
        json_add(list, object);
    }
    return list;
}

static json_t *result_to_json(const Task *task, const ItemResult *result)
{
    json_t *object = json_object();
    if (task->kind == TASK_EMBEDDING)
        json_put(object, "embedding", floats_to_json(result->numbers, result->number_count));
    else if (task->kind == TASK_TOKEN_CLASSIFICATION)
        json_put(object, "entities", entities_to_json(result));
    else
        json_put(object, "boxes", boxes_to_json(task, result));
    if (result->was_cut)
        json_put(object, "truncated", json_true());
    return object;
}

json_t *long_list_to_json(int count, json_t *(*item)(const void *context, int index),
                          const void *context)
{
    Arena *arena = json_arena(), *scratch = arena_child(arena);
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        size_t length;
        ambient_arena_set(scratch);
        const char *text = document_write(item(context, i), 0, &length);
        ambient_arena_set(arena);
        json_add(list, json_verbatim(arena_string(arena, text, length)));
        arena_reset(scratch);
    }
    arena_free(scratch);
    return list;
}

typedef struct {
    const Task *task;
    const ItemResult *results;
} Results;

static json_t *result_at(const void *context, int index)
{
    const Results *all = context;
    return result_to_json(all->task, &all->results[index]);
}

json_t *results_to_json(const Task *task, const ItemResult *results, int count, int64_t top_k)
{
    if (task->kind == TASK_CLASSIFICATION)
        return ranked_labels_to_json(task, results, count, top_k);
    return long_list_to_json(count, result_at, &(Results){task, results});
}

void task_to_json(json_t *object, const Task *task)
{
    json_t *accepts = json_array(), *metadata = json_object();
    for (ItemKind kind = 0; kind < ITEM_KIND_COUNT; kind++)
        if (task_accepts(task, kind))
            json_add(accepts, json_text(item_kind_name(kind)));
    const Module *module = model_module(task->model);
    for (int i = 0; i < module->metadata.count; i++)
        json_put(metadata, module->metadata.items[i].key,
                 json_text(module->metadata.items[i].value));
    json_put(object, "task", json_text(task_kind_name(task->kind)));
    json_put(object, "accepts", accepts);
    columns_to_json(object, task);
    const Generation *generation = task_generation(task);
    if (generation)
        json_put(object, "generation",
                 json_pack("{sb si sb}", "chat", generation->spec->template != NULL, "context",
                           generation->decoder->context, "cached",
                           generation->decoder->cached != NULL));
    json_put(object, "metadata", metadata);
}
