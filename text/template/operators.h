/* Python's operators. Integers have 64 bits, and an overflow is an error. */
#pragma once

#include "text/template/datum.h"

typedef enum {
    OP_EQUAL,
    OP_UNEQUAL,
    OP_LESS,
    OP_AT_MOST,
    OP_GREATER,
    OP_AT_LEAST,
    OP_IN,
    OP_NOT_IN,
    OP_ADD,
    OP_SUBTRACT,
    OP_JOIN,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_POWER,
} Operator;

extern const char *const operator_symbols[];

Datum datum_operate(Quota *q, Operator op, Datum a, Datum b);
Datum datum_signed(Datum number, bool is_negated);

/* `object[key]`, without Jinja's second look among the methods. Undefined if it is absent. */
Datum datum_item(Quota *q, Datum object, Datum key);
/* A bound that is left out is none. */
Datum datum_slice(Quota *q, Datum object, Datum start, Datum stop, Datum step);
