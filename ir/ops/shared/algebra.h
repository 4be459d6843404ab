/* Arithmetic on expressions, so that expansions and gradients read like their formulas. */
#pragma once

#include "ir/graph/emit.h"

static inline Expr *ir_add(Builder *b, Expr *x, Expr *y)
{
    return CALL(b, Add, x, y);
}

static inline Expr *ir_sub(Builder *b, Expr *x, Expr *y)
{
    return CALL(b, Sub, x, y);
}

static inline Expr *ir_mul(Builder *b, Expr *x, Expr *y)
{
    return CALL(b, Mul, x, y);
}

static inline Expr *ir_div(Builder *b, Expr *x, Expr *y)
{
    return CALL(b, Div, x, y);
}

static inline Expr *ir_square(Builder *b, Expr *x)
{
    return ir_mul(b, x, x);
}

/* x + y, where y may be omitted. */
static inline Expr *ir_add_optional(Builder *b, Expr *x, Expr *y)
{
    return y ? ir_add(b, x, y) : x;
}

static inline Expr *ir_plus(Builder *b, Expr *x, double term)
{
    return term == 0 ? x : ir_add(b, x, ir_scalar_like(b, x, term));
}

static inline Expr *ir_times(Builder *b, Expr *x, double factor)
{
    return factor == 1 ? x : ir_mul(b, x, ir_scalar_like(b, x, factor));
}

static inline Expr *ir_one_minus(Builder *b, Expr *x)
{
    return ir_sub(b, ir_scalar_like(b, x, 1), x);
}

static inline Expr *ir_above(Builder *b, Expr *x, double bound)
{
    return CALL(b, Greater, x, ir_scalar_like(b, x, bound));
}

static inline Expr *ir_equals(Builder *b, Expr *x, double value)
{
    return CALL(b, Equal, x, ir_scalar_like(b, x, value));
}

/* x where the condition holds and zero elsewhere, even if x is not finite there. */
static inline Expr *ir_only_where(Builder *b, Expr *condition, Expr *x)
{
    return CALL(b, Where, condition, x, ir_scalar_like(b, x, 0));
}

/* x, but `value` where the condition holds. */
static inline Expr *ir_fill_where(Builder *b, Expr *condition, double value, Expr *x)
{
    return CALL(b, Where, condition, ir_scalar_like(b, x, value), x);
}

/* 16-bit floats as float32, for arithmetic that would overflow or lose too much in them. */
static inline Expr *ir_widen(Builder *b, Expr *x)
{
    return dtype_in(x->type.dtype, HALF_TYPES) ? ir_cast(b, x, DT_F32) : x;
}

/* The axes in [begin, end), as ir_reduce takes them. */
static inline unsigned axis_range(int begin, int end)
{
    return (1U << end) - (1U << begin);
}

/* The shape under which a vector of `length` lies along `axis` of a tensor of that rank. */
static inline Shape shape_along(int64_t length, int axis, int rank)
{
    Shape shape = SHAPE(length);
    for (int i = axis + 1; i < rank; i++)
        shape_append(&shape, 1);
    return shape;
}

static inline Expr *ir_along(Builder *b, Expr *vector, int axis, int rank)
{
    Shape shape = shape_along(shape_count(&vector->type.shape), axis, rank);
    return ir_reshape(b, vector, &shape);
}

#define IR_RESHAPE(b, x, ...) ir_reshape(b, x, &SHAPE(__VA_ARGS__))
#define IR_TRANSPOSE(b, x, ...) \
    ir_transpose(b, x, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

/* The gradient of a broadcast argument, from one that has the result's shape. The expression is
 * built only if it is wanted. */
#define SET_GRADIENT(call, index, expression)                                       \
    do {                                                                            \
        if ((index) < (call)->arg_count && (call)->wanted[index])                   \
            (call)->dx[index] =                                                     \
                ir_sum_to((call)->b, expression, &(call)->args[index]->type.shape); \
    } while (0)

/* The rule of an operator that is constant almost everywhere. */
void vjp_zero(const Backward *call);

/* Raises unless `shape` could be broadcast to `target` without growing it. */
void require_broadcasts_to(const Shape *shape, const Shape *target, const char *what);
