/* Writes a jansson value, with tensors spliced in, into one buffer that is sized beforehand. */
#include <string.h>

#include "server/codec/lexing.h"
#include "server/codec/number.h"

/* A kind of value beside jansson's own, which its containers hold without looking into it. */
typedef struct {
    json_t json;
    char *(*write)(char *out, const void *context);
    const void *context;
    size_t limit;
} Splice;

enum { JSON_SPLICE = JSON_NULL + 1 };

json_t *json_splice(char *(*write)(char *out, const void *context), const void *context,
                    size_t limit)
{
    const size_t uncounted = (size_t)-1;
    Splice splice = {{(json_type)JSON_SPLICE, uncounted}, write, context, limit};
    return arena_copy(json_arena(), &splice, 1, sizeof splice);
}

static char *write_verbatim(char *out, const void *text)
{
    return stpcpy(out, text);
}

json_t *json_verbatim(const char *text)
{
    return json_splice(write_verbatim, text, strlen(text));
}

size_t quoted_length(const char *bytes, size_t length)
{
    size_t total = length + 2;
    for (size_t i = 0; i < length; i++)
        total += (unsigned char)bytes[i] < ' ' ? 5 : bytes[i] == '"' || bytes[i] == '\\';
    return total;
}

char *write_quoted(char *out, const char *bytes, size_t length)
{
    *out++ = '"';
    for (size_t i = 0; i < length; i++) {
        unsigned char c = (unsigned char)bytes[i];
        if (c < ' ') {
            out = mempcpy(out, c < 16 ? "\\u000" : "\\u001", 5);
            c = (unsigned char)"0123456789abcdef"[c % 16];
        } else if (c == '"' || c == '\\') {
            *out++ = '\\';
        }
        *out++ = (char)c;
    }
    *out++ = '"';
    return out;
}

static size_t size_limit(json_t *value)
{
    size_t total = 2;
    const char *key;
    json_t *member;
    switch ((int)json_typeof(value)) {
    case JSON_OBJECT:
        json_object_foreach(value, key, member)
        {
            total += quoted_length(key, strlen(key)) + size_limit(member) + 2;
        }
        return total;
    case JSON_ARRAY:
        for (size_t i = 0; i < json_array_size(value); i++)
            total += size_limit(json_array_get(value, i)) + 1;
        return total;
    case JSON_SPLICE:
        return ((const Splice *)value)->limit;
    case JSON_STRING:
        return quoted_length(json_string_value(value), json_string_length(value));
    default:
        return DOUBLE_TEXT_MAX;
    }
}

static char *write_value(char *out, json_t *value);

static char *write_object(char *out, json_t *object)
{
    const char *key;
    json_t *member;
    *out++ = '{';
    json_object_foreach(object, key, member)
    {
        out = write_quoted(out, key, strlen(key));
        *out++ = ':';
        out = write_value(out, member);
        *out++ = ',';
    }
    out -= json_object_size(object) > 0;
    *out++ = '}';
    return out;
}

static char *write_array(char *out, json_t *array)
{
    *out++ = '[';
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (i > 0)
            *out++ = ',';
        out = write_value(out, json_array_get(array, i));
    }
    *out++ = ']';
    return out;
}

static char *write_value(char *out, json_t *value)
{
    switch ((int)json_typeof(value)) {
    case JSON_OBJECT:
        return write_object(out, value);
    case JSON_ARRAY:
        return write_array(out, value);
    case JSON_SPLICE:
        return ((const Splice *)value)->write(out, ((const Splice *)value)->context);
    case JSON_STRING:
        return write_quoted(out, json_string_value(value), json_string_length(value));
    case JSON_INTEGER:
        return write_signed(out, json_integer_value(value));
    case JSON_REAL:
        return write_double(out, json_real_value(value));
    case JSON_TRUE:
        return stpcpy(out, "true");
    case JSON_FALSE:
        return stpcpy(out, "false");
    default:
        return stpcpy(out, "null");
    }
}

char *document_write(const json_t *value, size_t spare, size_t *length)
{
    json_t *root = (json_t *)value; /* jansson's iterators take no const */
    char *text = arena_buffer(json_arena(), size_limit(root) + spare + 1, 1);
    *length = (size_t)(write_value(text, root) - text);
    text[*length] = '\0';
    return text;
}
