/* Python's values. They are passed by value, and once made only a namespace changes. */
#pragma once

#include "ir/support/containers.h"
#include "text/template/marked.h"
#include "text/template/template.h"

typedef enum {
    KIND_UNDEFINED, /* `text` is the name that was missing, or empty */
    KIND_NONE,
    KIND_BOOL,
    KIND_INT,
    KIND_FLOAT,
    KIND_TEXT,
    KIND_LIST,
    KIND_TUPLE,
    KIND_RANGE,
    KIND_VIEW,     /* a dict's keys, values or items */
    KIND_ITERATOR, /* what `map` and its like give: always true, and empty once read */
    KIND_DICT,
    KIND_NAMESPACE,
    KIND_LOOP,
    KIND_MACRO,
    KIND_FUNCTION,
    KIND_METHOD,
} DatumKind;

/* A window on a store, so that a slice copies nothing. A range has no store, and its items are
 * the positions themselves. */
typedef struct {
    struct ItemStore *store;
    int64_t start, step, count;
} Items;

struct Datum {
    DatumKind kind;
    bool is_safe; /* a text that was marked as HTML */
    union {
        Marked text;
        int64_t integer; /* or a bool */
        double real;
        Items *items;
        struct Pairs *pairs;
        struct LoopState *loop;
        const struct Macro *macro;
        const struct Builtin *builtin;
    };
};

typedef struct {
    Datum key, value;
} Pair;

/* In the order of insertion. Zeroed, it is empty. */
typedef struct Pairs {
    Pair *items;
    int count, capacity;
    Dict by_text; /* once there are many */
} Pairs;

#define UNDEFINED ((Datum){KIND_UNDEFINED, .text = MARKED("")})
#define NONE ((Datum){KIND_NONE})
#define BOOL(truth) ((Datum){KIND_BOOL, .integer = (bool)(truth)})
#define INT(number) ((Datum){KIND_INT, .integer = (number)})
#define FLOAT(number) ((Datum){KIND_FLOAT, .real = (number)})
#define TEXT(marked) ((Datum){KIND_TEXT, .text = (marked)})

static inline bool is_whole(Datum value)
{
    return value.kind == KIND_BOOL || value.kind == KIND_INT;
}

static inline bool is_number(Datum value)
{
    return is_whole(value) || value.kind == KIND_FLOAT;
}

static inline bool has_items(Datum value)
{
    return is_within(value.kind, KIND_LIST, KIND_ITERATOR);
}

static inline bool is_indexed(Datum value)
{
    return is_within(value.kind, KIND_LIST, KIND_RANGE);
}

static inline double real_of(Datum number)
{
    return number.kind == KIND_FLOAT ? number.real : (double)number.integer;
}

Datum items_at(Items items, int64_t index);
/* As with marked_append, a run of these is linear, and other holders of *items see no change. */
void items_push(Quota *q, Items *items, Datum item);
Datum items_as(Quota *q, DatumKind kind, Items items);
int64_t items_find(Quota *q, Items items, Datum wanted); /* or -1 */

Datum *pairs_find(Quota *q, const Pairs *pairs, Datum key); /* or NULL */
void pairs_put(Quota *q, Pairs *pairs, Datum key, Datum value);
Datum pairs_as(Quota *q, DatumKind kind); /* a new, empty one */
Items pairs_tuples(Quota *q, const Pairs *pairs);
/* A copy in the order of the keys. It is stable. */
Pairs pairs_sorted(Quota *q, const Pairs *pairs, bool is_reversed);

const char *datum_kind_name(Datum value); /* "a string" */
/* Says that `what` cannot take the value, or else that the value is undefined. */
_Noreturn void datum_refuse(const char *what, Datum value);
Marked datum_as_text(const char *what, Datum value);
int64_t datum_as_int(const char *what, Datum value);
Datum datum_as_key(Quota *q, Datum value);

bool datum_is_true(Datum value);
bool datum_equals(Quota *q, Datum a, Datum b);
bool datum_is_less(Quota *q, Datum a, Datum b, bool or_equal);
/* What a `for` would see. It uses up an iterator. */
Items datum_iterate(Quota *q, Datum value);
