/* A Call's attributes: an immutable list, checked against its operator once. NULL is empty. */
#pragma once

#include "ir/graph/type.h"

typedef struct Op Op;

typedef enum {
    ATTR_INT,
    ATTR_FLOAT,
    ATTR_STRING,
    ATTR_TENSOR,
    ATTR_INTS,
    ATTR_FLOATS,
    ATTR_STRINGS,
    ATTR_TYPE,
} AttrKind;

typedef struct {
    const char *name;
    AttrKind kind;
    int64_t count; /* of a list, or of the bytes of a string that has a NUL among them */
    union {
        int64_t integer;
        float real;
        const char *string;
        const Tensor *tensor;
        const int64_t *ints;
        const float *floats;
        const String *strings; /* NUL-terminated too */
        const Type *type;
    };
} Attr;

typedef struct {
    const Attr *items;
    int count;
    const Op *op;         /* that they were checked against, or NULL */
    const void *prepared; /* what op->prepare made of them */
} Attrs;

#define INT_ATTR(key, value) ((Attr){key, ATTR_INT, .integer = (value)})
#define FLOAT_ATTR(key, value) ((Attr){key, ATTR_FLOAT, .real = (value)})
#define STRING_ATTR(key, value) ((Attr){key, ATTR_STRING, .string = (value)})
#define TENSOR_ATTR(key, value) ((Attr){key, ATTR_TENSOR, .tensor = (value)})
#define INTS_ATTR(key, values, length) ((Attr){key, ATTR_INTS, length, .ints = (values)})
#define FLOATS_ATTR(key, values, length) ((Attr){key, ATTR_FLOATS, length, .floats = (values)})

/* `base` with the changes added or put in place. Lists of numbers among the changes are copied;
 * names, strings, tensors and types must outlive the arena. */
const Attrs *attrs_with(Arena *arena, const Attrs *base, const Attr *changes, int count);
const Attrs *attrs_without(Arena *arena, const Attrs *base, const char *name);

/* ATTRS(b, INT_ATTR("axis", 1), ...), in the builder's arena. */
#define ATTRS(builder, ...) ATTRS_WITH(builder, NULL, __VA_ARGS__)
#define ATTRS_WITH(builder, base, ...)                        \
    attrs_with((builder)->arena, base, (Attr[]){__VA_ARGS__}, \
               (int)(sizeof((Attr[]){__VA_ARGS__}) / sizeof(Attr)))

typedef struct {
    const float *items;
    int64_t count;
} Floats;

typedef struct {
    const String *items;
    int64_t count;
} Strings;

/* The typed getters raise if the attribute is of another kind. An absent list has NULL items. */
const Attr *attr_find(const Attrs *attrs, const char *name);
int64_t attr_int(const Attrs *attrs, const char *name, int64_t fallback);
float attr_float(const Attrs *attrs, const char *name, float fallback);
const char *attr_string(const Attrs *attrs, const char *name, const char *fallback);
String attr_text(const Attrs *attrs, const char *name); /* past any NUL; empty if absent */
const Tensor *attr_tensor(const Attrs *attrs, const char *name);
Ints attr_ints(const Attrs *attrs, const char *name);
Floats attr_floats(const Attrs *attrs, const char *name);
Strings attr_strings(const Attrs *attrs, const char *name);

/* Which of the NULL-terminated choices a string attribute is; the first if it is absent. */
int attr_choice(const Attrs *attrs, const char *name, const char *const *choices);
#define ATTR_CHOICE(attrs, name, ...) \
    attr_choice(attrs, name, (const char *const[]){__VA_ARGS__, NULL})

/* A view of a number or a list. Raises on any other kind. */
Tensor attr_as_tensor(const Attr *attr);

bool attrs_equal(const Attrs *a, const Attrs *b);
const char *attr_kind_name(AttrKind kind);
