/* Mathematical functions of one argument. */
#include <tgmath.h>

#include "ir/ops/shared/elementwise.h"

#define FLOAT_FUNCTION(id, types, expression, ...)                                           \
    FLOAT_LOOPS(id, expression)                                                              \
    DEFINE_OP(id, .args = ARGS({"X", types}), ELEMENTWISE(ON_FLOATS(id)), ELEMENTWISE_HOOKS, \
              .vjp = __VA_ARGS__)

#define SMOOTH_FUNCTION(id, expression, gradient) \
    UNARY_GRADIENT(id, gradient)                  \
    FLOAT_FUNCTION(id, FLOAT_TYPES, expression, id##_vjp)

/* Reducing a huge angle takes a hundred times as long as a small one. */
#define PERIODIC_FUNCTION(id, expression, gradient) \
    UNARY_GRADIENT(id, gradient)                    \
    FLOAT_FUNCTION(id, FLOAT_TYPES, expression, id##_vjp, .cost = COST_BOUNDED)

static Expr *one_minus_square(Builder *b, Expr *x)
{
    return ir_one_minus(b, ir_square(b, x));
}

static Expr *over_root(Builder *b, Expr *numerator, Expr *x)
{
    return ir_div(b, numerator, CALL(b, Sqrt, x));
}

SMOOTH_FUNCTION(Reciprocal, 1 / x, CALL(b, Neg, ir_mul(b, dy, ir_square(b, y))));
SMOOTH_FUNCTION(Sqrt, sqrt(x), ir_div(b, ir_times(b, dy, 0.5), y));
SMOOTH_FUNCTION(Exp, exp(x), ir_mul(b, dy, y));
SMOOTH_FUNCTION(Log, log(x), ir_div(b, dy, x));
PERIODIC_FUNCTION(Sin, sin(x), ir_mul(b, dy, CALL(b, Cos, x)));
PERIODIC_FUNCTION(Cos, cos(x), CALL(b, Neg, ir_mul(b, dy, CALL(b, Sin, x))));
PERIODIC_FUNCTION(Tan, tan(x), ir_mul(b, dy, ir_plus(b, ir_square(b, y), 1)));
SMOOTH_FUNCTION(Asin, asin(x), over_root(b, dy, one_minus_square(b, x)));
SMOOTH_FUNCTION(Acos, acos(x), over_root(b, CALL(b, Neg, dy), one_minus_square(b, x)));
SMOOTH_FUNCTION(Atan, atan(x), ir_div(b, dy, ir_plus(b, ir_square(b, x), 1)));
SMOOTH_FUNCTION(Sinh, sinh(x), ir_mul(b, dy, CALL(b, Cosh, x)));
SMOOTH_FUNCTION(Cosh, cosh(x), ir_mul(b, dy, CALL(b, Sinh, x)));
SMOOTH_FUNCTION(Tanh, tanh(x), ir_mul(b, dy, one_minus_square(b, y)));
SMOOTH_FUNCTION(Asinh, asinh(x), over_root(b, dy, ir_plus(b, ir_square(b, x), 1)));
SMOOTH_FUNCTION(Acosh, acosh(x), over_root(b, dy, ir_plus(b, ir_square(b, x), -1)));
SMOOTH_FUNCTION(Atanh, atanh(x), ir_div(b, dy, one_minus_square(b, x)));

UNARY_GRADIENT(Erf,
               ir_mul(b, ir_times(b, dy, M_2_SQRTPI), CALL(b, Exp, CALL(b, Neg, ir_square(b, x)))))
FLOAT_FUNCTION(Erf, NUMBER_TYPES, erf(x), Erf_vjp);

FLOAT_FUNCTION(Floor, FLOAT_TYPES, floor(x), vjp_zero);
FLOAT_FUNCTION(Ceil, FLOAT_TYPES, ceil(x), vjp_zero);
FLOAT_FUNCTION(Round, FLOAT_TYPES, rint(x), vjp_zero);

FLOAT_LOOPS(Neg, -x)
WRAPPING_LOOP(Neg, -x)
UNARY_GRADIENT(Neg, CALL(b, Neg, dy))
DEFINE_OP(Neg, .args = ARGS({"X", FLOAT_TYPES | SIGNED_TYPES}),
          ELEMENTWISE(ON_FLOATS(Neg), ON_BITS(Neg)), ELEMENTWISE_HOOKS, .vjp = Neg_vjp);

FLOAT_LOOPS(Abs, fabs(x))
INTEGER_LOOPS(Abs, x < 0 ? -(uint64_t)x : (uint64_t)x, x)
UNARY_GRADIENT(Abs, ir_mul(b, dy, CALL(b, Sign, x)))
DEFINE_OP(Abs, .args = ARGS({"X", NUMBER_TYPES}), ELEMENTWISE(ON_FLOATS(Abs), ON_INTEGERS(Abs)),
          ELEMENTWISE_HOOKS, .vjp = Abs_vjp);

FLOAT_LOOPS(Sign, isnan(x) ? x : (T)((x > 0) - (x < 0)))
INTEGER_LOOPS(Sign, (x > 0) - (x < 0), x > 0)
DEFINE_OP(Sign, .args = ARGS({"X", NUMBER_TYPES}), ELEMENTWISE(ON_FLOATS(Sign), ON_INTEGERS(Sign)),
          ELEMENTWISE_HOOKS, .vjp = vjp_zero);
