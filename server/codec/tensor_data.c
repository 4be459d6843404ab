/* Reads the elements of a tensor from flat or nested JSON arrays, straight from the text. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "ir/value/convert.h"
#include "server/codec/lexing.h"
#include "server/codec/number.h"
#include "server/codec/tensor_json.h"

typedef struct {
    Span text;
    const char *what;
    DType dtype;
    char *data;
    int64_t count, capacity;
    Shape nesting; /* its rank is unknown until an element or an empty list shows it */
} Reader;

static bool is_null(const char *at)
{
    return strncmp(at, "null", 4) == 0;
}

static _Noreturn void fail_element(const Reader *reader, const char *at, const char *problem)
{
    int length = (int)MIN(MAX(strcspn(at, ",]} \t\r\n"), 1), 40);
    problem = is_null(at) ? "stands for NaN, and there is no NaN in" : problem;
    span_fail(&reader->text, at, reader->what,
              arena_printf(json_arena(), "element %" PRId64 " is %.*s, which %s %s", reader->count,
                           length, at, problem, dtype_name(reader->dtype)));
}

/* A number; NaN and the infinities may be in quotes, and null is NaN. */
static inline const char *read_number(const Reader *reader, const char *at, Number *number)
{
    const char *end = number_scan(at, reader->text.end, number);
    if (end)
        return end;
    if (*at == '"' && (end = number_scan(at + 1, reader->text.end, number)) &&
        number->kind != NUMBER_FINITE && *end == '"')
        return end + 1;
    if (!is_null(at))
        fail_element(reader, at, "is not a number of type");
    static const char nan[] = "NaN";
    number_scan(nan, nan + strlen(nan), number);
    return at + 4;
}

static inline const char *read_float(const Reader *reader, const char *at, float *element)
{
    Number number;
    const char *end = read_number(reader, at, &number);
    *element = number_to_float(&number);
    if (isinf(*element) && number.kind == NUMBER_FINITE)
        fail_element(reader, at, "does not fit");
    return end;
}

/* The least magnitude that no longer rounds to a finite value of the type. */
static double overflow_threshold(DType dtype)
{
    switch (dtype) {
    case DT_F16:
        return 65520;
    case DT_BF16:
        return 0x1.ffp127;
    case DT_F8E4M3FN:
        return 0x1.d000000000001p8;
    case DT_F8E4M3FNUZ:
        return 248;
    case DT_F8E5M2:
    case DT_F8E5M2FNUZ:
        return 61440;
    case DT_F4E2M1:
        return 7;
    case DT_F8E8M0:
        return 0x1.8p127;
    default:
        return INFINITY;
    }
}

static const char *read_other_float(const Reader *reader, const char *at, char *element)
{
    Number number;
    const char *end = read_number(reader, at, &number);
    /* FP8E8M0 rounds up, so the text of a float must first become that very float. */
    double value =
        reader->dtype == DT_F8E8M0 ? number_to_float(&number) : number_to_double(&number);
    double back;
    convert_elements(reader->dtype, element, DT_F64, &value, 1);
    if (reader->dtype == DT_F8E5M2 && isinf(value)) /* a cast saturates */
        *element = (char)(value > 0 ? 0x7C : 0xFC);
    convert_elements(DT_F64, &back, reader->dtype, element, 1);
    bool fits = number.kind == NUMBER_FINITE ? fabs(value) < overflow_threshold(reader->dtype)
                : number.kind == NUMBER_NAN  ? isnan(back)
                                             : back == value;
    if (!fits)
        fail_element(reader, at, "does not fit");
    return end;
}

static const char *read_integer(const Reader *reader, const char *at, char *element, size_t size)
{
    Number number;
    const char *end = read_number(reader, at, &number);
    bool is_signed = dtype_in(reader->dtype, SIGNED_TYPES | DT_SET(DT_I4) | DT_SET(DT_I2));
    int bits = reader->dtype == DT_BOOL ? 1 : dtype_bits(reader->dtype) - is_signed;
    uint64_t largest = UINT64_MAX >> (64 - bits), magnitude;
    if (number.negative)
        largest = is_signed ? largest + 1 : 0;
    if (!number_to_whole(&number, &magnitude) || magnitude > largest)
        fail_element(reader, at, "does not fit");
    uint64_t value = number.negative ? 0 - magnitude : magnitude;
    memcpy(element, &value, size);
    return end;
}

static const char *read_bool(const Reader *reader, const char *at, char *element)
{
    bool value = strncmp(at, "true", 4) == 0;
    if (!value && strncmp(at, "false", 5) != 0) {
        if (*at != '0' && *at != '1')
            fail_element(reader, at, "is not true or false, for type");
        return read_integer(reader, at, element, 1);
    }
    *element = (char)value;
    return at + (value ? 4 : 5);
}

static const char *read_string(const Reader *reader, const char *at, String *element)
{
    if (*at != '"')
        fail_element(reader, at, "is not a string, for type");
    const char *end = string_end(&reader->text, at);
    *element = string_decode(&reader->text, at, end, reader->what);
    return end;
}

/* Elements past the capacity are still read, so that the error can say how many there were. */
static inline const char *read_element(Reader *reader, const char *at, size_t size)
{
    void *element = reader->data + (size_t)MIN(reader->count, reader->capacity) * size;
    if (reader->dtype == DT_F32)
        at = read_float(reader, at, element);
    else if (dtype_in(reader->dtype, INTEGER_TYPES | MINIINT_TYPES))
        at = read_integer(reader, at, element, size);
    else if (reader->dtype == DT_BOOL)
        at = read_bool(reader, at, element);
    else if (reader->dtype == DT_STRING)
        at = read_string(reader, at, element);
    else
        at = read_other_float(reader, at, element);
    reader->count++;
    return at;
}

static _Noreturn void fail_ragged(const Reader *reader, const char *at, const char *problem)
{
    span_fail(&reader->text, at, reader->what,
              arena_printf(json_arena(), "the array is ragged: %s", problem));
}

static const char *read_list(Reader *reader, const char *bracket, int depth)
{
    Shape *nesting = &reader->nesting;
    if (depth == MAX_RANK)
        span_fail(&reader->text, bracket, reader->what,
                  arena_printf(json_arena(), "a tensor has at most %d dimensions", MAX_RANK));
    const char *at = skip_space(bracket + 1);
    if (nesting->rank == UNKNOWN_RANK && *at != '[')
        nesting->rank = depth + 1;
    bool innermost = nesting->rank == depth + 1;
    size_t size = dtype_size(reader->dtype);
    int64_t length = 0;
    for (bool more = *at != ']'; more; length++) {
        if (innermost && reader->dtype == DT_F32 && reader->count < reader->capacity) {
            int64_t read = (int64_t)scan_plain_floats(&at, reader->text.end,
                                                      (float *)reader->data + reader->count,
                                                      (size_t)(reader->capacity - reader->count));
            reader->count += read;
            length += read;
            at = skip_space(at);
        }
        if (*at == ']')
            span_fail(&reader->text, at, reader->what, "malformed JSON: a comma before ']'");
        if (innermost == (*at == '['))
            fail_ragged(reader, at, innermost ? "expected an element" : "expected a list");
        at = innermost ? read_element(reader, at, size) : read_list(reader, at, depth + 1);
        at = skip_space(at);
        more = *at == ',';
        if (!more && *at != ']')
            span_fail(&reader->text, at, reader->what, "malformed JSON: expected ',' or ']'");
        at = more ? skip_space(at + 1) : at;
    }
    if (nesting->dims[depth] >= 0 && nesting->dims[depth] != length)
        fail_ragged(reader, bracket,
                    arena_printf(json_arena(),
                                 "a list of %" PRId64 " where the one before had %" PRId64, length,
                                 nesting->dims[depth]));
    nesting->dims[depth] = length;
    return at + 1;
}

static int64_t count_commas(const Span *text)
{
    enum { BLOCK = 128 }; /* a fixed length, so that the compiler uses vectors */
    int64_t total = 0;
    const char *at = text->begin;
    for (; text->end - at >= BLOCK; at += BLOCK) {
        uint8_t commas = 0;
        for (int i = 0; i < BLOCK; i++)
            commas += at[i] == ',';
        total += commas;
    }
    for (; at < text->end; at++)
        total += *at == ',';
    return total;
}

static json_t *scalar_to_json(const Value *value)
{
    switch (value->kind) {
    case VALUE_BOOLEAN:
        return json_boolean(value->boolean);
    case VALUE_INTEGER:
        return json_integer(value->integer);
    case VALUE_NUMBER:
        return json_real(value->number);
    case VALUE_STRING:
        return json_text_n(value->string.bytes, value->string.length);
    default:
        return json_null();
    }
}

/* A scalar is written out again, so that one reader serves every tensor. */
static Span text_of(const Value *value, const char *what)
{
    if (value->is_text)
        return value->text;
    require(value->kind != VALUE_LIST, "%s: expected elements, got a list of objects", what);
    require(value->kind != VALUE_OBJECT, "%s: expected elements, got an object", what);
    size_t length;
    const char *text = document_write(scalar_to_json(value), 0, &length);
    return (Span){text, text + length};
}

Tensor tensor_from_data(const Value *data, DType dtype, const Shape *shape, const char *what)
{
    Reader reader = {text_of(data, what), what, dtype, .nesting = shape_of_rank(MAX_RANK)};
    const Span *text = &reader.text;
    /* The text bounds the memory, whatever shape it claims. */
    int64_t most = (text->end - text->begin + 1) / 2;
    int64_t claimed = shape ? shape_count(shape) : count_commas(text) + 1;
    reader.capacity = MIN(claimed, most);
    reader.data = arena_buffer(json_arena(), (size_t)reader.capacity + 1, dtype_size(dtype));

    if (*text->begin == '[') {
        reader.nesting.rank = UNKNOWN_RANK;
        read_list(&reader, text->begin, 0);
    } else {
        reader.nesting.rank = 0;
        if (read_element(&reader, text->begin, dtype_size(dtype)) != text->end)
            span_fail(text, text->begin, what, "malformed JSON: not a number");
    }
    shape = shape ? shape : &reader.nesting;
    require(reader.count == shape_count(shape),
            "%s: got %" PRId64 " elements, but shape %s holds %" PRId64, what, reader.count,
            SHAPE_TEXT(shape), shape_count(shape));
    Tensor tensor = {dtype, {shape->rank}, reader.data};
    memcpy(tensor.shape.dims, shape->dims, (size_t)shape->rank * sizeof shape->dims[0]);
    return tensor;
}
