/* Filters, tests, methods and functions. Each is a row of a table. */
#pragma once

#include "text/template/datum.h"

enum { MOST_PARAMETERS = 4 };

/* As they were written. The key of one without a name is undefined, and those come first. */
typedef struct {
    const Pair *items;
    int count;
} Arguments;

typedef struct {
    Quota *q;
    const char *name;
    int variant;
    Datum self;                  /* a filter's or a test's input, or a method's object */
    Datum args[MOST_PARAMETERS]; /* none, where one was not given */
    bool is_given[MOST_PARAMETERS];
    Arguments rest; /* all of them, for a builtin that takes any */
} Invocation;

typedef struct Builtin {
    const char *name;
    Datum (*run)(const Invocation *call);
    const char *parameters[MOST_PARAMETERS];
    int required;
    int variant; /* for rows that share a function */
    bool takes_any;
} Builtin;

/* Each ends with a row that has no name. */
extern const Builtin text_filters[], text_methods[], collection_filters[], list_methods[],
    dict_methods[];
extern const Builtin value_filters[], value_tests[], template_functions[];

/* These give NULL for what we lack. */
const Builtin *builtin_filter(String name);
const Builtin *builtin_test(String name);
const Builtin *builtin_function(String name);
const Builtin *builtin_method(Datum object, Datum name);

Datum builtin_call(Quota *q, const Builtin *builtin, Datum self, Arguments arguments);

/* Jinja's `object.name` tries a method and then an item, and `object[key]` the other way round. */
Datum datum_attribute(Quota *q, Datum object, Datum name);
Datum datum_subscript(Quota *q, Datum object, Datum key);

/* Returns those without names, and puts the others in *named. */
Items arguments_split(Quota *q, Arguments arguments, Pairs *named);

/* The code of the error of raise_exception, while it unwinds the rendering. */
extern const char raised_by_template[];

static inline Marked text_argument(const Invocation *call, int index)
{
    return datum_as_text(call->name, call->args[index]);
}

static inline int64_t int_argument(const Invocation *call, int index, int64_t fallback)
{
    return call->args[index].kind == KIND_NONE ? fallback
                                               : datum_as_int(call->name, call->args[index]);
}
