/* JSON bodies. jansson reads the envelope; arrays of numbers or strings, long strings and the
 * numbers that it cannot hold stay in the text until someone asks for them. So read a request's
 * values with the functions here, never with jansson's own getters (objects are plain jansson).
 * All of them raise ERR_INVALID, naming `what`, when a value is of another kind. */
#pragma once

#include "config/json/json.h"
#include "ir/support/containers.h"

enum { MAX_JSON_DEPTH = 64, MAX_ENVELOPE_BYTES = 4 << 20 };

/* A value that is still text. */
typedef struct {
    const char *begin, *end;
    const char *document; /* where its line and column count from; may be NULL */
} Span;

/* The JSON values of one request or command. Set `arena` and zero the rest. */
typedef struct {
    Arena *arena;
    VEC(Span) spans;
    Map splices;
} JsonScope;

/* Makes it the calling thread's. The server does so around every step of a request. */
void json_scope_enter(JsonScope *scope);
JsonScope *json_scope(void);

/* `text` must be followed by a NUL, and outlive the scope. */
json_t *document_parse(const char *text, size_t length);

const Span *value_span(const json_t *value); /* NULL unless it is still text */
_Noreturn void span_fail(const Span *span, const char *at, const char *what, const char *problem);

const char *value_kind(const json_t *value); /* "a string", for messages */
json_t *value_object(json_t *value, const char *what);
json_t *value_list(json_t *value, const char *what); /* a jansson array */
const char *value_string(json_t *value, const char *what);
int64_t value_int(json_t *value, const char *what);
Names value_names(json_t *value, const char *what); /* its items are never NULL */

/* A member of an object, or the fallback if it is absent or null. The object may be NULL. */
json_t *field(json_t *object, const char *key);
json_t *field_required(json_t *object, const char *key, const char *what);
const char *field_string(json_t *object, const char *key, const char *fallback);
int64_t field_int(json_t *object, const char *key, int64_t fallback);
double field_number(json_t *object, const char *key, double fallback);
bool field_bool(json_t *object, const char *key, bool fallback);

/* One of "name:type other?:type", as Route.body has them. The types may be left out. */
typedef struct {
    const char *name, *type;
    bool optional;
} FieldSpec;

bool field_spec_next(const char **specs, FieldSpec *spec);

/* Raises on a key that is not in `specs`, with the nearest names, and on a missing one. */
void fields_check(json_t *object, const char *specs, const char *what);
void field_check_known(const char *key, const char *specs, const char *what);

/* Text that goes into the output as it is. `write` returns its end, at most `limit` bytes on. */
json_t *json_splice(char *(*write)(char *out, const void *context), const void *context,
                    size_t limit);

/* The value as compact text in the scope's arena, with `spare` bytes of room after it. */
char *document_write(const json_t *value, size_t spare, size_t *length);
