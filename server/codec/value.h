/* The values of a JSON body. Arrays of numbers or strings, long strings, and numbers that a double
 * cannot hold stay in the body's text until someone asks for them, so that a tensor is read once,
 * straight into its own memory. Getters raise ERR_INVALID, naming `what`, on a value of another
 * kind. What they make is in the ambient arena. */
#pragma once

#include "ir/support/containers.h"
#include "ir/support/string.h"

/* A part of a body's text. */
typedef struct {
    const char *begin, *end;
    const char *document; /* where its line and column count from; may be NULL */
} Span;

typedef enum {
    VALUE_NULL,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_NUMBER,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_OBJECT,
} ValueKind;

typedef struct Value Value;

typedef struct {
    const Value *items;
    int count;
} Values;

struct Value {
    ValueKind kind;
    const char *key; /* of a member of an object */

    /* The codec's own. */
    bool is_text;
    union {
        Span text;
        bool boolean;
        int64_t integer;
        double number;
        String string;
        Values parts;
    };
};

const char *value_kind(const Value *value); /* "a string", for messages */
const Value *value_object(const Value *value, const char *what);
/* Both give none for NULL. */
Values value_members(const Value *object, const char *what);
Values value_list(const Value *value, const char *what);
String value_bytes(const Value *value, const char *what); /* may hold NULs */
const char *value_string(const Value *value, const char *what);
int64_t value_int(const Value *value, const char *what);
uint64_t value_unsigned(const Value *value, const char *what);
double value_number(const Value *value, const char *what);
Names value_names(const Value *value, const char *what); /* its items are never NULL */

/* A member of an object, or the fallback if it is absent or null, or if there is no object. */
const Value *field(const Value *object, const char *key);
const Value *field_required(const Value *object, const char *key, const char *what);
const char *field_string(const Value *object, const char *key, const char *fallback);
int64_t field_int(const Value *object, const char *key, int64_t fallback);
double field_number(const Value *object, const char *key, double fallback);
bool field_bool(const Value *object, const char *key, bool fallback);

/* One of "name:type other?:type", as Route.body has them. The types may be left out. */
typedef struct {
    const char *name, *type;
    bool optional;
} FieldSpec;

bool field_spec_next(const char **specs, FieldSpec *spec);

/* Raises on a key that is not in `specs`, with the nearest names, and on a missing one. */
void fields_check(const Value *object, const char *specs, const char *what);
void field_check_known(const char *key, const char *specs, const char *what);
