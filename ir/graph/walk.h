/* The post-order walk, without recursion: children left to right, each expression once. */
#pragma once

#include "ir/graph/expr.h"

enum {
    WALK_OPS = 1,       /* list each operator once, before the arguments of its first Call */
    WALK_FUNCTIONS = 2, /* enter Functions other than the root; otherwise they are leaves */
};

typedef struct {
    ExprList order; /* the root is last */
    /* By place: where each argument is (-1 if omitted), or NULL if the children were not listed. */
    VEC(const int *) arg_places;
    /* By place: how many listed expressions have it as an argument or as their body. */
    VEC(int) uses;
    Map places;
    Arena *arena;
} Walk;

Walk ir_walk(Arena *arena, Expr *root, unsigned flags);

/* As ir_walk, but an expression for which is_leaf holds is listed without its children. */
Walk ir_walk_until(Arena *arena, Expr *root, unsigned flags,
                   bool (*is_leaf)(const Expr *e, void *context), void *context);

/* Makes a plain walk, which has its arena to itself, that of `root`, unless it is that already. */
void walk_move_to(Walk *walk, Expr *root);

int walk_place(const Walk *walk, const Expr *e); /* in `order`, or -1 */
