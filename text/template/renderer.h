/* What the evaluation of expressions and the running of statements share. */
#pragma once

#include "text/template/syntax.h"

/* A loop's body, a macro and a captured block have one. An `if` has none. */
typedef struct Scope {
    struct Scope *outer;
    Pairs names;
} Scope;

typedef struct Macro {
    const Syntax *definition;
    Scope *scope;
} Macro;

typedef struct {
    Quota *q;
    Scope *scope;
    Marked out;
    VEC(Pair) arguments; /* a stack */
    int line;
} Renderer;

Datum renderer_evaluate(Renderer *r, const Syntax *node);

Scope *renderer_new_scope(Renderer *r, Scope *outer);
/* Runs a block in that scope, and returns what it printed. */
Marked renderer_capture(Renderer *r, const Syntax *block, Scope *scope);
Datum renderer_loop_attribute(Renderer *r, struct LoopState *loop, Datum name);
