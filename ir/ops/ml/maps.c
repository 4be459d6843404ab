/* The operators that make a tensor of a map. */
#include <inttypes.h>
#include <stdlib.h>

#include "ir/ops/ml/ml.h"
#include "ir/ops/shared/elements.h"
#include "ir/ops/shared/vocabulary.h"

#define MAP_ARG ARGS({"X", DT_SET(DT_MAP)})

typedef struct {
    const Tensor *keys, *values;
    int64_t count;
} Entries;

static Entries entries_of(const Tensor *map)
{
    const Tensor *keys = tensor_items(map)[0], *values = tensor_items(map)[1];
    require(tensor_count(keys) == tensor_count(values), "the map has not one value for each key");
    return (Entries){keys, values, tensor_count(keys)};
}

static void infer_row(const Infer *call, DType keys, int64_t width)
{
    const Type *map = call->args[0];
    require(map->fields[0].dtype == keys, "the map's keys are %s, expected %s",
            dtype_name(map->fields[0].dtype), dtype_name(keys));
    call->results[0] = tensor_type(map->fields[1].dtype, SHAPE(1, width));
}

static Tensor vocabulary_attr(const Attrs *attrs)
{
    return ATTR_ONE_VECTOR(attrs, "int64_vocabulary", "string_vocabulary");
}

static void vectorize_infer(const Infer *call)
{
    Tensor words = vocabulary_attr(call->attrs);
    infer_row(call, words.dtype, tensor_count(&words));
}

/* Each word is looked up in the map, since a vocabulary may repeat one. */
static void vectorize_eval(const Eval *call)
{
    Entries map = entries_of(call->args[0]);
    Vocabulary given = vocabulary_of(call->host->scratch, map.keys);
    Tensor words = vocabulary_attr(call->attrs), *y = &call->results[0];
    memset(y->data, 0, tensor_bytes(y));
    for (int64_t i = 0, count = tensor_count(&words); i < count; i++) {
        int64_t place = vocabulary_find(&given, &words, i);
        if (place >= 0)
            copy_item(y->data, i, map.values->data, place, dtype_size(y->dtype));
    }
}

DEFINE_OP(DictVectorizer, .domain = DOMAIN_ML, .args = MAP_ARG,
          .attrs = ATTR_SPECS(LABEL_SPECS("int64_vocabulary", "string_vocabulary")),
          .precision = EVAL_NATIVE, .infer = vectorize_infer, .eval = vectorize_eval);

/* Unknown for a dense map, which has a column for each key that is given. */
static int64_t sparse_width(const Attrs *attrs)
{
    if (!ATTR_CHOICE(attrs, "map_form", "DENSE", "SPARSE"))
        return UNKNOWN_DIM;
    int64_t width = attr_int(attrs, "max_map", 1);
    require(width > 0, "attribute 'max_map' must be positive");
    return width;
}

static void in_order_infer(const Infer *call)
{
    infer_row(call, DT_I64, sparse_width(call->attrs));
}

typedef struct {
    int64_t key, place;
} PlacedKey;

static int by_key(const void *left, const void *right)
{
    int64_t a = ((const PlacedKey *)left)->key, b = ((const PlacedKey *)right)->key;
    return (a > b) - (a < b);
}

static void in_order_eval(const Eval *call)
{
    Entries map = entries_of(call->args[0]);
    bool is_sparse = sparse_width(call->attrs) > 0;
    int64_t width = is_sparse ? sparse_width(call->attrs) : map.count;
    PlacedKey *keys = EVAL_SCRATCH(call, PlacedKey, map.count + 1);
    for (int64_t i = 0; i < map.count; i++)
        keys[i] = (PlacedKey){tensor_int(map.keys, i), i};
    qsort(keys, (size_t)map.count, sizeof *keys, by_key);
    require(!is_sparse || keys[0].key >= 0, "a sparse map cannot have the key %" PRId64,
            keys[0].key);

    void *y = eval_result(call, 0, &SHAPE(1, width));
    memset(y, 0, tensor_bytes(&call->results[0]));
    for (int64_t i = 0; map.values->dtype == DT_STRING && i < width; i++)
        ((String *)y)[i] = (String){"0", 1};
    for (int64_t i = 0; i < map.count; i++) {
        int64_t column = is_sparse ? keys[i].key : i;
        if (column < width)
            copy_item(y, column, map.values->data, keys[i].place, dtype_size(map.values->dtype));
    }
}

/* CastMap, but for the cast. */
DEFINE_OP(MapInOrder, .domain = DOMAIN_INTERNAL, .args = MAP_ARG,
          .attrs = ATTR_SPECS({"map_form", ATTR_STRING}, {"max_map", ATTR_INT}),
          .flags = OP_DYNAMIC, .precision = EVAL_NATIVE, .infer = in_order_infer,
          .eval = in_order_eval);
