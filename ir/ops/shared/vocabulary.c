#include "ir/ops/shared/vocabulary.h"

#include <math.h>

#include "ir/support/stop.h"

typedef union {
    int64_t integer;
    double real;
} NumberKey;

static NumberKey number_key(DType kind, const Tensor *tensor, int64_t index)
{
    if (!dtype_in(kind, FLOAT_TYPES))
        return (NumberKey){.integer = tensor_int(tensor, index)};
    double value = tensor_double(tensor, index);
    return (NumberKey){.real = isnan(value) ? NAN : value == 0 ? 0 : value};
}

static const char *bytes_of(String string)
{
    return string.bytes ? string.bytes : "";
}

Vocabulary vocabulary_of(Arena *arena, const Tensor *keys)
{
    Vocabulary vocabulary = {.dtype = keys->dtype};
    int64_t count = tensor_count(keys);
    int64_t *places = ARENA_NEW(arena, int64_t, count);
    NumberKey *numbers = ARENA_NEW(arena, NumberKey, keys->dtype == DT_STRING ? 0 : count);
    for (int64_t i = 0; i < count; i++) {
        places[i] = i;
        if (keys->dtype == DT_STRING) {
            String key = ((const String *)keys->data)[i];
            dict_put_bytes(arena, &vocabulary.places, bytes_of(key), key.length, &places[i]);
        } else {
            numbers[i] = number_key(keys->dtype, keys, i);
            dict_put_bytes(arena, &vocabulary.places, &numbers[i], sizeof *numbers, &places[i]);
        }
    }
    return vocabulary;
}

bool vocabulary_takes(const Vocabulary *vocabulary, DType dtype)
{
    return (vocabulary->dtype == DT_STRING) == (dtype == DT_STRING);
}

int64_t vocabulary_find_string(const Vocabulary *vocabulary, String string)
{
    stop_check(1 + (int64_t)string.length);
    const int64_t *place = dict_get_bytes(&vocabulary->places, bytes_of(string), string.length);
    return place ? *place : -1;
}

int64_t vocabulary_find(const Vocabulary *vocabulary, const Tensor *tensor, int64_t index)
{
    if (tensor->dtype == DT_STRING)
        return vocabulary_find_string(vocabulary, ((const String *)tensor->data)[index]);
    NumberKey key = number_key(vocabulary->dtype, tensor, index);
    return vocabulary_find_string(vocabulary, (String){(const char *)&key, sizeof key});
}
