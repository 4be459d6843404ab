/* LabelEncoder and OneHotEncoder. */
#include <inttypes.h>
#include <string.h>

#include "ir/ops/ml/ml.h"
#include "ir/ops/shared/vocabulary.h"

#define LABEL_TYPES (NUMBER_TYPES | DT_SET(DT_STRING))

typedef struct {
    Vocabulary keys;
    Tensor values, fallback;
} LabelMap;

static Tensor label_fallback(Arena *arena, const Attrs *attrs, DType dtype)
{
    const Tensor *given = attr_tensor(attrs, "default_tensor");
    if (given) {
        require(given->dtype == dtype && tensor_count(given) == 1,
                "attribute 'default_tensor' must be one %s value", dtype_name(dtype));
        return *given;
    }
    const char *text = attr_string(attrs, "default_string", "_Unused");
    String string = {text, strlen(text)};
    float real = attr_float(attrs, "default_float", -0.0F);
    int64_t integer = attr_int(attrs, "default_int64", -1);
    Tensor value = dtype == DT_STRING             ? (Tensor){DT_STRING, .data = &string}
                   : dtype_in(dtype, FLOAT_TYPES) ? (Tensor){DT_F32, .data = &real}
                                                  : (Tensor){DT_I64, .data = &integer};
    value = tensor_copy(arena, &value);
    return tensor_as(arena, &value, dtype);
}

static const void *label_prepare(Arena *arena, const Op *op, const Attrs *attrs)
{
    (void)op;
    Tensor keys =
        ATTR_ONE_VECTOR(attrs, "keys_int64s", "keys_strings", "keys_floats", "keys_tensor");
    Tensor values =
        ATTR_ONE_VECTOR(attrs, "values_int64s", "values_strings", "values_floats", "values_tensor");
    require(dtype_in(keys.dtype, LABEL_TYPES) && dtype_in(values.dtype, LABEL_TYPES),
            "keys and values must be numbers or strings");
    require(tensor_count(&keys) == tensor_count(&values),
            "has %" PRId64 " keys but %" PRId64 " values", tensor_count(&keys),
            tensor_count(&values));
    LabelMap map = {vocabulary_of(arena, &keys), values,
                    label_fallback(arena, attrs, values.dtype)};
    return arena_copy(arena, &map, 1, sizeof map);
}

static void require_lookup(const Vocabulary *keys, DType dtype)
{
    require(vocabulary_takes(keys, dtype), "the input is %s, but the keys are %s",
            dtype_name(dtype), dtype_name(keys->dtype));
}

static void label_infer(const Infer *call)
{
    const LabelMap *map = call->attrs->prepared;
    require_lookup(&map->keys, call->args[0]->dtype);
    call->results[0] = tensor_type(map->values.dtype, call->args[0]->shape);
}

static void label_eval(const Eval *call)
{
    const LabelMap *map = call->attrs->prepared;
    size_t size = dtype_size(map->values.dtype);
    char *y = call->results[0].data;
    for (int64_t i = 0, count = tensor_count(call->args[0]); i < count; i++, y += size) {
        int64_t place = vocabulary_find(&map->keys, call->args[0], i);
        memcpy(y, place < 0 ? map->fallback.data : (char *)map->values.data + (size_t)place * size,
               size);
    }
}

DEFINE_OP(LabelEncoder, .domain = DOMAIN_ML, .args = ARGS({"X", LABEL_TYPES}),
          .attrs = ATTR_SPECS(LABEL_SPECS("keys_int64s", "keys_strings"),
                              {"keys_floats", ATTR_FLOATS}, {"keys_tensor", ATTR_TENSOR},
                              LABEL_SPECS("values_int64s", "values_strings"),
                              {"values_floats", ATTR_FLOATS}, {"values_tensor", ATTR_TENSOR},
                              {"default_int64", ATTR_INT}, {"default_string", ATTR_STRING},
                              {"default_float", ATTR_FLOAT}, {"default_tensor", ATTR_TENSOR}),
          .precision = EVAL_NATIVE, .prepare = label_prepare, .infer = label_infer,
          .eval = label_eval, .cost = COST_BOUNDED);

static Tensor categories_of(const Attrs *attrs)
{
    return ATTR_ONE_VECTOR(attrs, "cats_int64s", "cats_strings");
}

static const void *one_hot_prepare(Arena *arena, const Op *op, const Attrs *attrs)
{
    (void)op;
    Tensor categories = categories_of(attrs);
    Vocabulary vocabulary = vocabulary_of(arena, &categories);
    return arena_copy(arena, &vocabulary, 1, sizeof vocabulary);
}

static void one_hot_infer(const Infer *call)
{
    require_lookup(call->attrs->prepared, call->args[0]->dtype);
    call->results[0] = tensor_type(DT_F32, call->args[0]->shape);
    if (infer_ranks_known(call))
        shape_append(&call->results[0].shape, categories_of(call->attrs).shape.dims[0]);
}

static _Noreturn void fail_category(const Tensor *x, int64_t index)
{
    require(x->dtype == DT_STRING, "element %" PRId64 " is of no known category: %.17g", index,
            tensor_double(x, index));
    String text = ((const String *)x->data)[index];
    raise_error(ERR_INVALID, "element %" PRId64 " is of no known category: '%.*s'", index,
                (int)MIN(text.length, 100), text.length ? text.bytes : "");
}

static void one_hot_eval(const Eval *call)
{
    const Tensor *x = call->args[0], *y = &call->results[0];
    int64_t width = y->shape.dims[x->shape.rank];
    bool allows_unknown = attr_int(call->attrs, "zeros", 1);
    memset(y->data, 0, tensor_bytes(y));
    for (int64_t i = 0, count = tensor_count(x); i < count; i++) {
        int64_t place = vocabulary_find(call->attrs->prepared, x, i);
        if (place < 0 && !allows_unknown)
            fail_category(x, i);
        if (place >= 0)
            ((float *)y->data)[i * width + place] = 1;
    }
}

DEFINE_OP(OneHotEncoder, .domain = DOMAIN_ML, .args = ARGS({"X", LABEL_TYPES}),
          .attrs = ATTR_SPECS(LABEL_SPECS("cats_int64s", "cats_strings"), {"zeros", ATTR_INT}),
          .precision = EVAL_NATIVE, .prepare = one_hot_prepare, .infer = one_hot_infer,
          .eval = one_hot_eval, .cost = COST_BOUNDED);
