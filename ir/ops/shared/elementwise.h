/* What element-wise operators share. Each gives dense loops over a few machine types, and
 * one driver broadcasts and converts every other case to those, a block at a time. */
#pragma once

#include "ir/ops/shared/algebra.h"

enum { ELEMENTWISE_MAX_ARGS = 3, ELEMENTWISE_MAX_PARAMETERS = 2, ELEMENTWISE_BLOCK = 512 };

/* `in` has ELEMENTWISE_MAX_ARGS valid entries, and `out` may be one of them. */
typedef void ElementLoop(void *out, const void *const *in, int64_t count, const float *parameters);

/* An attribute that the loops read as a number: its value, or its place among `choices`. */
typedef struct {
    const char *name;
    float fallback;
    const char *const *choices;
} ElementParameter;

/* Integers go to the first that exists of u64 (if they are of that type), i64 and f64. */
typedef struct {
    ElementLoop *f32, *f64, *i64, *u64;
    ElementLoop *bools; /* optional: masks can be large, and need no widening */
    bool predicate;     /* the loops write bools */
    ElementParameter parameters[ELEMENTWISE_MAX_PARAMETERS];
} Elementwise;

/* The expression sees the operands x, y and z, the parameters alpha and beta, and their type T. */
#define ELEMENT_LOOP(name, Operand, Result, expression)                                        \
    static void name(void *out, const void *const *in, int64_t count, const float *parameters) \
    {                                                                                          \
        typedef Operand T;                                                                     \
        typedef Result R;                                                                      \
        const T *xs = in[0], *ys = in[1], *zs = in[2];                                         \
        __attribute__((unused)) T alpha = (T)parameters[0], beta = (T)parameters[1];           \
        for (int64_t i = 0; i < count; i++) {                                                  \
            __attribute__((unused)) T x = xs[i], y = ys[i], z = zs[i];                         \
            ((R *)out)[i] = (R)(expression);                                                   \
        }                                                                                      \
    }

/* Each of these defines loops, and its partner lists them in an Elementwise. */
#define FLOAT_LOOPS(id, expression)                  \
    ELEMENT_LOOP(id##_f32, float, float, expression) \
    ELEMENT_LOOP(id##_f64, double, double, expression)
#define ON_FLOATS(id) .f32 = id##_f32, .f64 = id##_f64

/* For what is the same whether signed or not. Unsigned arithmetic wraps. */
#define WRAPPING_LOOP(id, expression) ELEMENT_LOOP(id##_bits, uint64_t, uint64_t, expression)
#define ON_BITS(id) .i64 = id##_bits

#define INTEGER_LOOPS(id, if_signed, if_unsigned)       \
    ELEMENT_LOOP(id##_i64, int64_t, int64_t, if_signed) \
    ELEMENT_LOOP(id##_u64, uint64_t, uint64_t, if_unsigned)
#define ON_INTEGERS(id) .i64 = id##_i64, .u64 = id##_u64

#define ELEMENTWISE(...)                                                               \
    .fusion = FUSE_ELEMENTWISE, .precision = EVAL_NATIVE, .data = &(const Elementwise) \
    {                                                                                  \
        __VA_ARGS__                                                                    \
    }
#define ELEMENTWISE_HOOKS .infer = elementwise_infer, .eval = elementwise_eval

/* Defines id##_vjp for one argument. The expression sees b, x, the result y and its gradient dy. */
#define UNARY_GRADIENT(id, expression)                                          \
    static void id##_vjp(const Backward *call)                                  \
    {                                                                           \
        Builder *b = call->b;                                                   \
        __attribute__((unused)) Expr *x = call->args[0], *y = call->results[0]; \
        Expr *dy = call->dy[0];                                                 \
        call->dx[0] = (expression);                                             \
    }

void elementwise_infer(const Infer *call);
void elementwise_eval(const Eval *call);

/* Runs the loops of `op` on arguments that broadcast to the result. */
void elementwise_apply(const Op *op, const Attrs *attrs, const Tensor *const *args, int arg_count,
                       const Tensor *result);

/* The loop of `op` for one of the machine types. */
ElementLoop *elementwise_loop(const Op *op, DType dtype);

/* What the loops see as alpha (0) or beta (1), defaults included. */
float elementwise_parameter(const Op *op, const Attrs *attrs, int index);
