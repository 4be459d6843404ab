#include "ir/graph/attrs.h"

#include <string.h>

const char *attr_kind_name(AttrKind kind)
{
    static const char *const names[] = {
        [ATTR_INT] = "an integer",
        [ATTR_FLOAT] = "a float",
        [ATTR_STRING] = "a string",
        [ATTR_TENSOR] = "a tensor",
        [ATTR_INTS] = "a list of integers",
        [ATTR_FLOATS] = "a list of floats",
        [ATTR_STRINGS] = "a list of strings",
        [ATTR_TYPE] = "a type",
    };
    return names[kind];
}

const Attr *attr_find(const Attrs *attrs, const char *name)
{
    for (int i = 0; attrs && i < attrs->count; i++)
        if (attrs->items[i].name[0] == name[0] && strcmp(attrs->items[i].name, name) == 0)
            return &attrs->items[i];
    return NULL;
}

const Attrs *attrs_with(Arena *arena, const Attrs *base, const Attr *changes, int count)
{
    Attrs *attrs = ARENA_NEW(arena, Attrs, 1);
    Attr *items = ARENA_NEW(arena, Attr, (base ? base->count : 0) + count);
    attrs->items = items;
    for (; base && attrs->count < base->count; attrs->count++)
        items[attrs->count] = base->items[attrs->count];
    for (int i = 0; i < count; i++) {
        Attr change = changes[i];
        if (change.kind == ATTR_INTS)
            change.ints = arena_copy(arena, change.ints, (size_t)change.count, sizeof(int64_t));
        if (change.kind == ATTR_FLOATS)
            change.floats = arena_copy(arena, change.floats, (size_t)change.count, sizeof(float));
        const Attr *old = attr_find(attrs, change.name);
        items[old ? old - items : attrs->count++] = change;
    }
    return attrs;
}

const Attrs *attrs_without(Arena *arena, const Attrs *base, const char *name)
{
    const Attr *dropped = attr_find(base, name);
    if (!dropped)
        return base;
    Attrs *attrs = ARENA_NEW(arena, Attrs, 1);
    Attr *items = ARENA_NEW(arena, Attr, base->count);
    attrs->items = items;
    for (int i = 0; i < base->count; i++)
        if (&base->items[i] != dropped)
            items[attrs->count++] = base->items[i];
    return attrs;
}

static const Attr *find_as(const Attrs *attrs, const char *name, AttrKind kind)
{
    const Attr *attr = attr_find(attrs, name);
    require(!attr || attr->kind == kind, "attribute '%s' is %s, expected %s", name,
            attr_kind_name(attr->kind), attr_kind_name(kind));
    return attr;
}

int64_t attr_int(const Attrs *attrs, const char *name, int64_t fallback)
{
    const Attr *attr = find_as(attrs, name, ATTR_INT);
    return attr ? attr->integer : fallback;
}

float attr_float(const Attrs *attrs, const char *name, float fallback)
{
    const Attr *attr = find_as(attrs, name, ATTR_FLOAT);
    return attr ? attr->real : fallback;
}

const char *attr_string(const Attrs *attrs, const char *name, const char *fallback)
{
    const Attr *attr = find_as(attrs, name, ATTR_STRING);
    return attr ? attr->string : fallback;
}

String attr_text(const Attrs *attrs, const char *name)
{
    const Attr *attr = find_as(attrs, name, ATTR_STRING);
    return attr ? (String){attr->string, attr->count ? (size_t)attr->count : strlen(attr->string)}
                : (String){"", 0};
}

const Tensor *attr_tensor(const Attrs *attrs, const char *name)
{
    const Attr *attr = find_as(attrs, name, ATTR_TENSOR);
    return attr ? attr->tensor : NULL;
}

Ints attr_ints(const Attrs *attrs, const char *name)
{
    const Attr *attr = find_as(attrs, name, ATTR_INTS);
    return attr ? (Ints){attr->ints, attr->count} : (Ints){0};
}

Floats attr_floats(const Attrs *attrs, const char *name)
{
    const Attr *attr = find_as(attrs, name, ATTR_FLOATS);
    return attr ? (Floats){attr->floats, attr->count} : (Floats){0};
}

Strings attr_strings(const Attrs *attrs, const char *name)
{
    const Attr *attr = find_as(attrs, name, ATTR_STRINGS);
    return attr ? (Strings){attr->strings, attr->count} : (Strings){0};
}

int attr_choice(const Attrs *attrs, const char *name, const char *const *choices)
{
    const char *given = attr_string(attrs, name, choices[0]);
    for (int i = 0; choices[i]; i++)
        if (strcmp(given, choices[i]) == 0)
            return i;
    Error err;
    fail(&err, ERR_INVALID, "attribute '%s' is '%.200s', expected '%s'", name, given, choices[0]);
    for (int i = 1; choices[i]; i++)
        fail(&err, ERR_INVALID, "%s%s'%s'", err.message, choices[i + 1] ? ", " : " or ",
             choices[i]);
    raise_again(&err);
}

static bool same_bytes(const void *a, const void *b, int64_t count, size_t size)
{
    return a == b || count == 0 || memcmp(a, b, (size_t)count * size) == 0;
}

static bool attr_equal(const Attr *a, const Attr *b)
{
    if (!b || a->kind != b->kind || a->count != b->count)
        return false;
    switch (a->kind) {
    case ATTR_INT:
        return a->integer == b->integer;
    case ATTR_FLOAT:
        return same_bytes(&a->real, &b->real, 1, sizeof(float));
    case ATTR_STRING:
        return strcmp(a->string, b->string) == 0 && same_bytes(a->string, b->string, a->count, 1);
    case ATTR_TENSOR:
        return tensor_equal(a->tensor, b->tensor);
    case ATTR_INTS:
        return same_bytes(a->ints, b->ints, a->count, sizeof(int64_t));
    case ATTR_FLOATS:
        return same_bytes(a->floats, b->floats, a->count, sizeof(float));
    case ATTR_STRINGS:
        for (int64_t i = 0; i < a->count; i++)
            if (!string_equal(a->strings[i], b->strings[i]))
                return false;
        return true;
    case ATTR_TYPE:
        return a->type == b->type;
    }
    return false;
}

bool attrs_equal(const Attrs *a, const Attrs *b)
{
    int count = a ? a->count : 0;
    if (count != (b ? b->count : 0))
        return false;
    for (int i = 0; a != b && i < count; i++)
        if (!attr_equal(&a->items[i], attr_find(b, a->items[i].name)))
            return false;
    return true;
}

Tensor attr_as_tensor(const Attr *attr)
{
    switch (attr->kind) {
    case ATTR_INT:
        return (Tensor){DT_I64, SCALAR_SHAPE, (void *)&attr->integer};
    case ATTR_FLOAT:
        return (Tensor){DT_F32, SCALAR_SHAPE, (void *)&attr->real};
    case ATTR_INTS:
        return (Tensor){DT_I64, SHAPE(attr->count), (void *)attr->ints};
    case ATTR_FLOATS:
        return (Tensor){DT_F32, SHAPE(attr->count), (void *)attr->floats};
    case ATTR_STRINGS:
        return (Tensor){DT_STRING, SHAPE(attr->count), (void *)attr->strings};
    default:
        raise_error(ERR_INVALID, "attribute '%s' is %s, expected numbers", attr->name,
                    attr_kind_name(attr->kind));
    }
}
