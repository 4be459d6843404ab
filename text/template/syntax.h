/* A parsed template. The comments say what a node's members hold; one that is left out is NULL. */
#pragma once

#include "text/template/builtins.h"
#include "text/template/operators.h"

typedef enum {
    SYNTAX_CONSTANT,  /* value */
    SYNTAX_NAME,      /* value */
    SYNTAX_LIST,      /* [parts] */
    SYNTAX_TUPLE,     /* (parts) */
    SYNTAX_DICT,      /* {parts}, which are PAIRs */
    SYNTAX_PAIR,      /* a: b, or a=b among arguments */
    SYNTAX_SPREAD,    /* *a or **a among arguments, as op says */
    SYNTAX_ATTRIBUTE, /* a.value */
    SYNTAX_ITEM,      /* a[b] */
    SYNTAX_SLICE,     /* a[parts], which are three */
    SYNTAX_CALL,      /* a(parts) */
    SYNTAX_FILTER,    /* a | value(parts), with its builtin if we have it */
    SYNTAX_TEST,      /* a is value(parts), likewise */
    SYNTAX_SIGN,      /* op a */
    SYNTAX_BINARY,    /* a op b */
    SYNTAX_COMPARE,   /* a parts, where each part is `op b` */
    SYNTAX_NOT,       /* not a */
    SYNTAX_AND,       /* a and b */
    SYNTAX_OR,        /* a or b */
    SYNTAX_CHOICE,    /* a if b else c */
    SYNTAX_CAPTURE,   /* the output of the BLOCK a */

    SYNTAX_BLOCK, /* parts */
    SYNTAX_PRINT, /* a */
    SYNTAX_IF,    /* parts, which are PAIRs of a condition and a BLOCK; else c */
    SYNTAX_FOR,   /* for a in b if c, with parts: the body, and perhaps the else */
    SYNTAX_SET,   /* a = b */
    SYNTAX_MACRO, /* value(parts), with the body a. A part is a NAME, with its default in b. */
    SYNTAX_BREAK,
    SYNTAX_CONTINUE,
} SyntaxKind;

typedef struct Syntax {
    SyntaxKind kind;
    int line;
    Operator op;
    Datum value;
    const Builtin *builtin;
    const struct Syntax *a, *b, *c;
    VEC(const struct Syntax *) parts;
} Syntax;

struct Template {
    const Syntax *body;
    size_t source_bytes;
};

/* Raises an error again, with the line if the template or its variables are to blame. */
_Noreturn void template_blame(Error *fault, int line);
