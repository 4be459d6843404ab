/* Makes expressions. A Call is type-checked as it is made, and a bad one raises. */
#pragma once

#include "ir/graph/op.h"

struct Builder {
    Arena *arena;
    Arena *expr_arena; /* for the expressions themselves; may die sooner, see ir_copy_since */
    WeightStore *weights;
    Names origin; /* given to new expressions, and named in errors */
    bool expands; /* composite operators are expanded as soon as their shapes allow */
};

Builder builder_in(Arena *arena);

/* The serial that the next expression will at least have. */
uint64_t ir_next_serial(void);

/* As attempt(), naming the node at which the builder stood in the error. */
bool builder_attempt(Builder *b, void (*body)(void *context), void *context, Error *err);

Expr *ir_var(Builder *b, const char *name, const Type *type);
Expr *ir_weight(Builder *b, Weight *weight, DType dtype, const Shape *shape);
Expr *ir_constant(Builder *b, const Tensor *tensor); /* copies it */
Expr *ir_tuple(Builder *b, Expr *const *fields, int count);
Expr *ir_function(Builder *b, Expr *const *params, int param_count, Expr *const *results,
                  int result_count);

/* With one result the Call is that value; with more, take them with ir_result. */
Expr *ir_call(Builder *b, const Op *op, const Attrs *attrs, Expr *const *args, int arg_count,
              int result_count);
Expr *ir_result(Builder *b, Expr *e, int index);

/* The same expression on other arguments, with its name and origin. */
Expr *ir_with_args(Builder *b, const Expr *e, Expr *const *args);

#define EXPRS(...) (Expr *[]){__VA_ARGS__}, (int)(sizeof((Expr *[]){__VA_ARGS__}) / sizeof(Expr *))

/* CALL(b, Mul, x, y) and CALL_WITH(b, Softmax, ATTRS(b, INT_ATTR("axis", 1)), x). They are
 * macros over lists, so nest them no more than two or three deep. */
#define CALL(b, id, ...) ir_call(b, OP(id), NULL, EXPRS(__VA_ARGS__), 1)
#define CALL_WITH(b, id, attrs, ...) ir_call(b, OP(id), attrs, EXPRS(__VA_ARGS__), 1)
