/* Tries inputs on the type rules, without running anything. */
#pragma once

#include "ir/graph/builder.h"

/* Its expressions are those of the Function on the given parameters. An If whose condition is
 * known is its branch, and a composite stays whole, with the type of what it expands to. */
typedef struct {
    Expr *body;    /* NULL if a Call was refused */
    Expr *refused; /* with its arguments, but not its type */
    Error why;
    int64_t passed; /* how many expressions came before the refusal */
    int64_t work;   /* how many were looked at */
} Trial;

/* A parameter for that tensor. Its type has the value if `data` is not NULL and it is a few
 * integers, which may decide a shape, a branch or an index. */
Expr *trial_parameter(Builder *b, const Expr *declared, const Tensor *tensor);
bool trial_reads_data(DType dtype, const Shape *shape);

Trial *trial_run(Builder *b, Expr *function, Expr *const *parameters);

/* One expression on other arguments, or NULL, with *why filled, if they are refused. */
Expr *trial_expression(Builder *b, const Expr *e, Expr *const *args, Error *why);

/* The axis of its first argument that a Call indexes by its second, or -1. */
int indexed_axis(const Expr *call);
