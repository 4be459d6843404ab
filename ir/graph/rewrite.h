/* Rebuilds a Function from its parameters up. The driver owns traversal, sharing, names and
 * origins; a rule sees one expression, whose arguments are already rewritten. */
#pragma once

#include "ir/graph/emit.h"
#include "ir/graph/walk.h"

typedef struct {
    Builder *b;
    Arena *scratch; /* freed when the rewrite ends */
    void *context;
    const Walk *walk;
    Map gained_uses; /* by standing in for others */
} Rewriter;

/* Returns a replacement of the same type, or `e` to decline. It sees Calls, TupleGetItems and
 * Constants, and never what it returned itself. */
typedef Expr *(*RewriteRule)(Rewriter *r, Expr *e);

/* Returns the root of the walk itself if nothing changed, and moves the walk to what it returns. */
Expr *ir_rewrite(Builder *b, Walk *walk, RewriteRule rule, void *context);

/* How many users e has, being a result included. 1 for the inner parts of a replacement. */
int rewrite_uses(const Rewriter *r, const Expr *e);

/* A copy of `root` in which each key of `replacements` stands for its value. */
Expr *ir_substitute(Builder *b, Expr *root, const Map *replacements);

/* The body of a Function on the given arguments: a Tuple if it has several results. */
Expr *ir_inline(Builder *b, Expr *function, Expr *const *args);

/* Both lists' names, each once. */
Names origins_join(Arena *arena, Names a, Names b);

/* A copy of `root` that has nothing in common with it from that serial on. */
Expr *ir_copy_since(Builder *b, Expr *root, uint64_t first_serial);
