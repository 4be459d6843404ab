/* Arithmetic on broadcast operands. Integers wrap, and dividing one by zero is an error. */
#include <tgmath.h>

#include "ir/ops/shared/elementwise.h"

#define TWO_NUMBERS ARGS({"A", NUMBER_TYPES}, {"B", LIKE_ARG(0)})
#define ARITHMETIC(id, on_integers, gradient)                                       \
    DEFINE_OP(id, .args = TWO_NUMBERS, ELEMENTWISE(ON_FLOATS(id), on_integers(id)), \
              ELEMENTWISE_HOOKS, .vjp = (gradient))

static void add_vjp(const Backward *call)
{
    SET_GRADIENT(call, 0, call->dy[0]);
    SET_GRADIENT(call, 1, call->dy[0]);
}

FLOAT_LOOPS(Add, x + y)
WRAPPING_LOOP(Add, x + y)
ARITHMETIC(Add, ON_BITS, add_vjp);

static void sub_vjp(const Backward *call)
{
    add_vjp(call);
    if (call->wanted[1])
        call->dx[1] = CALL(call->b, Neg, call->dx[1]);
}

FLOAT_LOOPS(Sub, x - y)
WRAPPING_LOOP(Sub, x - y)
ARITHMETIC(Sub, ON_BITS, sub_vjp);

static void mul_vjp(const Backward *call)
{
    SET_GRADIENT(call, 0, ir_mul(call->b, call->dy[0], call->args[1]));
    SET_GRADIENT(call, 1, ir_mul(call->b, call->dy[0], call->args[0]));
}

FLOAT_LOOPS(Mul, (x * y))
WRAPPING_LOOP(Mul, (x * y))
ARITHMETIC(Mul, ON_BITS, mul_vjp);

static uint64_t divisor(uint64_t y)
{
    require(y != 0, "integer division by zero");
    return y;
}

static int64_t signed_quotient(int64_t x, int64_t y)
{
    return y == -1 ? (int64_t) - (uint64_t)x : x / (int64_t)divisor((uint64_t)y);
}

static void div_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *share = ir_div(b, call->dy[0], call->args[1]);
    SET_GRADIENT(call, 0, share);
    SET_GRADIENT(call, 1, CALL(b, Neg, ir_mul(b, share, call->results[0])));
}

FLOAT_LOOPS(Div, x / y)
INTEGER_LOOPS(Div, signed_quotient(x, y), x / divisor(y))
ARITHMETIC(Div, ON_INTEGERS, div_vjp);

static int64_t signed_remainder(int64_t x, int64_t y, bool sign_of_x)
{
    int64_t rest = y == -1 ? 0 : x % (int64_t)divisor((uint64_t)y);
    return !sign_of_x && rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

static double float_remainder(double x, double y, bool sign_of_x)
{
    double rest = fmod(x, y);
    if (sign_of_x)
        return rest;
    return rest == 0 ? copysign(0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

static void mod_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *minus_multiple = ir_sub(b, call->results[0], call->args[0]);
    SET_GRADIENT(call, 0, call->dy[0]);
    SET_GRADIENT(call, 1,
                 ir_mul(b, call->dy[0], CALL(b, Round, ir_div(b, minus_multiple, call->args[1]))));
}

FLOAT_LOOPS(Mod, float_remainder(x, y, alpha != 0))
INTEGER_LOOPS(Mod, signed_remainder(x, y, alpha != 0), x % divisor(y))
DEFINE_OP(Mod, .args = TWO_NUMBERS, .attrs = ATTR_SPECS({"fmod", ATTR_INT}),
          ELEMENTWISE(ON_FLOATS(Mod), ON_INTEGERS(Mod), .parameters = {{"fmod"}}),
          ELEMENTWISE_HOOKS, .vjp = mod_vjp, .cost = COST_BOUNDED);

static uint64_t wrapping_power(uint64_t base, uint64_t exponent)
{
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        power *= exponent & 1 ? base : 1;
    return power;
}

static int64_t signed_power(int64_t base, int64_t exponent)
{
    if (exponent >= 0)
        return (int64_t)wrapping_power((uint64_t)base, (uint64_t)exponent);
    int64_t inverse = signed_quotient(1, base);
    return exponent & 1 ? inverse : inverse * inverse;
}

/* x to the power n - 1, in the cheap forms where n is known. */
static Expr *lowered_power(Builder *b, Expr *x, Expr *n)
{
    double known;
    if (is_known_scalar(n, &known) && (known == 2 || known == 3))
        return known == 2 ? x : ir_square(b, x);
    return CALL(b, Pow, x, ir_fill_where(b, ir_equals(b, n, 0), 0, ir_plus(b, n, -1)));
}

static void pow_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *x = call->args[0], *n = ir_cast(b, call->args[1], x->type.dtype), *dy = call->dy[0];
    SET_GRADIENT(call, 0, ir_mul(b, ir_mul(b, dy, n), lowered_power(b, x, n)));
    if (call->wanted[1]) {
        Expr *slope = ir_mul(b, call->results[0], CALL(b, Log, x));
        slope = ir_fill_where(b, ir_equals(b, x, 0), 0, slope);
        SET_GRADIENT(call, 1, ir_cast(b, ir_mul(b, dy, slope), call->args[1]->type.dtype));
    }
}

FLOAT_LOOPS(Pow, y == 2 ? x * x : y == 3 ? x * x * x : y == (T)0.5 && x > 0 ? sqrt(x) : pow(x, y))
INTEGER_LOOPS(Pow, signed_power(x, y), wrapping_power(x, y))
DEFINE_OP(Pow, .args = ARGS({"X", FLOAT_TYPES | INDEX_TYPES}, {"Y", NUMBER_TYPES}),
          ELEMENTWISE(ON_FLOATS(Pow), ON_INTEGERS(Pow)), ELEMENTWISE_HOOKS, .vjp = pow_vjp,
          .cost = COST_BOUNDED);

/* Operands that tie share the gradient equally. */
static void extremum_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *tie = CALL(b, Equal, call->args[0], call->args[1]);
    Expr *share = CALL(b, Where, tie, ir_times(b, call->dy[0], 0.5), call->dy[0]);
    for (int i = 0; i < 2; i++)
        SET_GRADIENT(call, i,
                     ir_only_where(b, CALL(b, Equal, call->args[i], call->results[0]), share));
}

/* These two take two operands: import makes a chain of more. */
FLOAT_LOOPS(Max, isnan(x) ? x : MAX(x, y))
INTEGER_LOOPS(Max, MAX(x, y), MAX(x, y))
ARITHMETIC(Max, ON_INTEGERS, extremum_vjp);

FLOAT_LOOPS(Min, isnan(x) ? x : MIN(x, y))
INTEGER_LOOPS(Min, MIN(x, y), MIN(x, y))
ARITHMETIC(Min, ON_INTEGERS, extremum_vjp);

static void clip_infer(const Infer *call)
{
    for (int i = 1; i <= 2; i++) {
        if (call->args[i])
            require_broadcasts_to(&call->args[i]->shape, &SHAPE(1), i == 1 ? "min" : "max");
    }
    infer_like_first(call);
}

static void clip_eval(const Eval *call)
{
    Tensor bounds[2];
    const Tensor *args[3] = {call->args[0]};
    int count = 1;
    for (int i = 0; i < 2; i++) {
        if (call->args[1 + i]) {
            bounds[i] = (Tensor){args[0]->dtype, SCALAR_SHAPE, call->args[1 + i]->data};
            args[count++] = &bounds[i];
        }
    }
    if (count == 1)
        eval_copy_first(call);
    else
        elementwise_apply(count == 3      ? call->op
                          : call->args[1] ? OP(Max)
                                          : OP(Min),
                          NULL, args, count, &call->results[0]);
}

static void clip_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *x = call->args[0], *dy = call->dy[0];
    Expr *low = call->args[1] ? ir_reshape(b, call->args[1], &SCALAR_SHAPE) : NULL;
    Expr *high = call->args[2] ? ir_reshape(b, call->args[2], &SCALAR_SHAPE) : NULL;
    Expr *for_bound[3] = {0};
    if (high) {
        Expr *over = CALL(b, Greater, low ? CALL(b, Max, x, low) : x, high);
        for_bound[2] = ir_only_where(b, over, dy);
        dy = ir_fill_where(b, over, 0, dy);
    }
    if (low) {
        Expr *under = CALL(b, Less, x, low);
        for_bound[1] = ir_only_where(b, under, dy);
        dy = ir_fill_where(b, under, 0, dy);
    }
    SET_GRADIENT(call, 0, dy);
    for (int i = 1; i < call->arg_count; i++) {
        if (call->wanted[i])
            call->dx[i] = ir_reshape(b, ir_sum_to(b, for_bound[i], &SCALAR_SHAPE),
                                     &call->args[i]->type.shape);
    }
}

#define CLIPPED MIN(z, MAX(y, x))
FLOAT_LOOPS(Clip, CLIPPED)
INTEGER_LOOPS(Clip, CLIPPED, CLIPPED)
DEFINE_OP(Clip,
          .args = ARGS({"input", NUMBER_TYPES}, {"min", LIKE_ARG(0), ARG_OPTIONAL},
                       {"max", LIKE_ARG(0), ARG_OPTIONAL}),
          ELEMENTWISE(ON_FLOATS(Clip), ON_INTEGERS(Clip)), .infer = clip_infer, .eval = clip_eval,
          .vjp = clip_vjp);

static void bias_add_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape, *bias = &call->args[1]->shape;
    infer_require_rank(call, 1, 1);
    infer_like_first(call);
    if (!infer_ranks_known(call))
        return;
    require(x->rank >= 2, "the input has no channel axis: its shape is %s", SHAPE_TEXT(x));
    call->results[0].shape.dims[1] =
        dim_unify(x->dims[1], bias->dims[0], "the channels and the bias's length");
}

static void bias_add_eval(const Eval *call)
{
    Tensor bias = *call->args[1];
    bias.shape = shape_along(bias.shape.dims[0], 1, call->args[0]->shape.rank);
    elementwise_apply(OP(Add), NULL, (const Tensor *[]){call->args[0], &bias}, 2,
                      &call->results[0]);
}

static void bias_add_vjp(const Backward *call)
{
    Expr *dy = call->dy[0];
    SET_GRADIENT(call, 0, dy);
    SET_GRADIENT(
        call, 1,
        ir_reduce(call->b, OP(ReduceSum), dy, 1 | axis_range(2, dy->type.shape.rank), false));
}

/* Adds a vector along axis 1, whatever the rank turns out to be. */
DEFINE_OP(BiasAdd, .domain = DOMAIN_INTERNAL, .args = ARGS({"X", NUMBER_TYPES}, {"B", LIKE_ARG(0)}),
          .precision = EVAL_NATIVE, .infer = bias_add_infer, .eval = bias_add_eval,
          .vjp = bias_add_vjp);
