/* Activation functions. Each passes NaN on. */
#include <tgmath.h>

#include "ir/ops/shared/elementwise.h"

#define SIGMOID(x) (1 / (1 + exp(-(x))))
#define SOFTPLUS(x) (((x) > 0 ? (x) : 0) + log1p(exp(-fabs(x))))
#define UNIT_CLAMP(x) ((x) < 0 ? 0 : (x) > 1 ? 1 : (x))

#define GELU_SCALE (M_2_SQRTPI * M_SQRT1_2)
#define GELU_CUBIC 0.044715

/* After the types come the attributes and the rest of the Elementwise. */
#define ACTIVATION(id, types, attr_specs, ...)                       \
    DEFINE_OP(id, .args = ARGS({"X", types}), .attrs = (attr_specs), \
              ELEMENTWISE(ON_FLOATS(id), __VA_ARGS__), ELEMENTWISE_HOOKS, .vjp = id##_vjp)
#define PLAIN_ACTIVATION(id) ACTIVATION(id, FLOAT_TYPES, NULL, .predicate = false)
#define ACTIVATION_WITH_ALPHA(id, fallback)                        \
    ACTIVATION(id, FLOAT_TYPES, ATTR_SPECS({"alpha", ATTR_FLOAT}), \
               .parameters = {{"alpha", fallback}})

static double alpha_of(const Backward *call)
{
    return elementwise_parameter(call->op, call->attrs, 0);
}

static double beta_of(const Backward *call)
{
    return elementwise_parameter(call->op, call->attrs, 1);
}

static Expr *by_sign(Builder *b, Expr *x, Expr *if_positive, Expr *otherwise)
{
    return CALL(b, Where, ir_above(b, x, 0), if_positive, otherwise);
}

/* The gradient uses the result only, so x need not outlive the forward pass. */
FLOAT_LOOPS(Relu, x < 0 ? 0 : x)
ELEMENT_LOOP(Relu_i64, int64_t, int64_t, x < 0 ? 0 : x)
UNARY_GRADIENT(Relu, ir_only_where(b, ir_above(b, y, 0), dy))
ACTIVATION(Relu, FLOAT_TYPES | SIGNED_TYPES, NULL, .i64 = Relu_i64);

FLOAT_LOOPS(LeakyRelu, x < 0 ? x * alpha : x)
UNARY_GRADIENT(LeakyRelu, by_sign(b, x, dy, ir_times(b, dy, alpha_of(call))))
ACTIVATION_WITH_ALPHA(LeakyRelu, 0.01F);

FLOAT_LOOPS(ThresholdedRelu, x <= alpha ? 0 : x)
UNARY_GRADIENT(ThresholdedRelu, ir_only_where(b, ir_above(b, x, alpha_of(call)), dy))
ACTIVATION_WITH_ALPHA(ThresholdedRelu, 1);

FLOAT_LOOPS(Elu, x < 0 ? alpha * expm1(x) : x)
UNARY_GRADIENT(Elu, by_sign(b, x, dy, ir_mul(b, dy, ir_plus(b, y, alpha_of(call)))))
ACTIVATION_WITH_ALPHA(Elu, 1);

FLOAT_LOOPS(Celu, x < 0 ? alpha * expm1(x / alpha) : x)
UNARY_GRADIENT(Celu,
               by_sign(b, x, dy, ir_mul(b, dy, ir_plus(b, ir_times(b, y, 1 / alpha_of(call)), 1))))
ACTIVATION_WITH_ALPHA(Celu, 1);

FLOAT_LOOPS(Selu, (x > 0 ? x : expm1(x) * alpha) * beta)
UNARY_GRADIENT(Selu, by_sign(b, x, ir_times(b, dy, beta_of(call)),
                             ir_mul(b, dy, ir_plus(b, y, alpha_of(call) * beta_of(call)))))
ACTIVATION(Selu, FLOAT_TYPES, ATTR_SPECS({"alpha", ATTR_FLOAT}, {"gamma", ATTR_FLOAT}),
           .parameters = {{"alpha", 1.67326319F}, {"gamma", 1.05070102F}});

FLOAT_LOOPS(Shrink, x < -alpha ? x + beta : x <= alpha ? 0 : x - beta)
UNARY_GRADIENT(Shrink, ir_only_where(b, ir_above(b, CALL(b, Abs, x), alpha_of(call)), dy))
ACTIVATION(Shrink, NUMBER_TYPES, ATTR_SPECS({"lambd", ATTR_FLOAT}, {"bias", ATTR_FLOAT}),
           .parameters = {{"lambd", 0.5F}, {"bias", 0}});

FLOAT_LOOPS(Sigmoid, SIGMOID(x))
UNARY_GRADIENT(Sigmoid, ir_mul(b, dy, ir_mul(b, y, ir_one_minus(b, y))))
PLAIN_ACTIVATION(Sigmoid);

FLOAT_LOOPS(Softplus, SOFTPLUS(x))
UNARY_GRADIENT(Softplus, ir_mul(b, dy, CALL(b, Sigmoid, x)))
PLAIN_ACTIVATION(Softplus);

FLOAT_LOOPS(Softsign, x / (1 + fabs(x)))
UNARY_GRADIENT(Softsign, ir_div(b, dy, ir_square(b, ir_plus(b, CALL(b, Abs, x), 1))))
PLAIN_ACTIVATION(Softsign);

static Expr *strictly_between(Builder *b, Expr *x, double low, double high)
{
    return CALL(b, And, ir_above(b, x, low), CALL(b, Less, x, ir_scalar_like(b, x, high)));
}

FLOAT_LOOPS(HardSigmoid, UNIT_CLAMP(x *alpha + beta))
UNARY_GRADIENT(HardSigmoid,
               ir_only_where(b, strictly_between(b, y, 0, 1), ir_times(b, dy, alpha_of(call))))
ACTIVATION(HardSigmoid, FLOAT_TYPES, ATTR_SPECS({"alpha", ATTR_FLOAT}, {"beta", ATTR_FLOAT}),
           .parameters = {{"alpha", 0.2F}, {"beta", 0.5F}});

static Expr *hard_swish_slope(Builder *b, Expr *x)
{
    Expr *ramp = ir_only_where(b, ir_above(b, x, -3), ir_plus(b, ir_times(b, x, 1.0 / 3), 0.5));
    return ir_fill_where(b, CALL(b, GreaterOrEqual, x, ir_scalar_like(b, x, 3)), 1, ramp);
}

FLOAT_LOOPS(HardSwish, UNIT_CLAMP(x / 6 + (T)0.5) * x)
UNARY_GRADIENT(HardSwish, ir_mul(b, dy, hard_swish_slope(b, x)))
PLAIN_ACTIVATION(HardSwish);

/* The slope of x * gate(x). */
static Expr *gated_slope(Builder *b, Expr *x, Expr *gate, Expr *gate_slope)
{
    return ir_add(b, gate, ir_mul(b, x, gate_slope));
}

/* The same, where the gate is the sigmoid of an inner function. */
static Expr *sigmoid_gated_slope(Builder *b, Expr *x_times_inner_slope, Expr *inner)
{
    Expr *gate = CALL(b, Sigmoid, inner);
    return gated_slope(b, x_times_inner_slope, gate, ir_mul(b, gate, ir_one_minus(b, gate)));
}

static Expr *swish_slope(Builder *b, Expr *scaled)
{
    return sigmoid_gated_slope(b, scaled, scaled);
}

FLOAT_LOOPS(Swish, SIGMOID(x *alpha) * x)
UNARY_GRADIENT(Swish, ir_mul(b, dy, swish_slope(b, ir_times(b, x, alpha_of(call)))))
ACTIVATION_WITH_ALPHA(Swish, 1);

static Expr *mish_slope(Builder *b, Expr *x)
{
    Expr *gate = CALL(b, Tanh, CALL(b, Softplus, x));
    return gated_slope(b, x, gate,
                       ir_mul(b, ir_one_minus(b, ir_square(b, gate)), CALL(b, Sigmoid, x)));
}

FLOAT_LOOPS(Mish, tanh(SOFTPLUS(x)) * x)
UNARY_GRADIENT(Mish, ir_mul(b, dy, mish_slope(b, x)))
PLAIN_ACTIVATION(Mish);

FLOAT_LOOPS(GeluSlope, (erfc((T)-M_SQRT1_2 * x) + (T)GELU_SCALE * x * exp(x * x / -2)) / 2)
DEFINE_OP(GeluSlope, .domain = DOMAIN_INTERNAL, .args = ARGS({"X", FLOAT_TYPES}),
          ELEMENTWISE(ON_FLOATS(GeluSlope)), ELEMENTWISE_HOOKS);

/* (1 + tanh(u)) / 2 is the sigmoid of 2u. */
static Expr *tanh_gelu_slope(Builder *b, Expr *x)
{
    Expr *linear = ir_times(b, x, 2 * GELU_SCALE);
    Expr *cubic = ir_mul(b, linear, ir_times(b, ir_square(b, x), GELU_CUBIC));
    return sigmoid_gated_slope(b, ir_add(b, linear, ir_times(b, cubic, 3)),
                               ir_add(b, linear, cubic));
}

FLOAT_LOOPS(Gelu, alpha != 0 ? SIGMOID((T)(2 * GELU_SCALE) * (x + (T)GELU_CUBIC * x * x * x)) * x
                             : erfc((T)-M_SQRT1_2 * x) * x / 2)
UNARY_GRADIENT(Gelu,
               ir_mul(b, dy, alpha_of(call) != 0 ? tanh_gelu_slope(b, x) : CALL(b, GeluSlope, x)))
ACTIVATION(Gelu, FLOAT_TYPES, ATTR_SPECS({"approximate", ATTR_STRING}),
           .parameters = {{"approximate", .choices = (const char *const[]){"none", "tanh", NULL}}});

static void prelu_infer(const Infer *call)
{
    require_broadcasts_to(&call->args[1]->shape, &call->args[0]->shape, "the slope");
    infer_like_first(call);
}

static void prelu_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *x = call->args[0], *dy = call->dy[0];
    SET_GRADIENT(call, 0, by_sign(b, x, dy, ir_mul(b, dy, call->args[1])));
    SET_GRADIENT(call, 1, ir_fill_where(b, ir_above(b, x, 0), 0, ir_mul(b, dy, x)));
}

FLOAT_LOOPS(PRelu, x < 0 ? x * y : x)
INTEGER_LOOPS(PRelu, (uint64_t)x *(uint64_t)(x < 0 ? y : 1), x)
DEFINE_OP(PRelu, .args = ARGS({"X", NUMBER_TYPES}, {"slope", LIKE_ARG(0)}),
          ELEMENTWISE(ON_FLOATS(PRelu), ON_INTEGERS(PRelu)), .infer = prelu_infer,
          .eval = elementwise_eval, .vjp = prelu_vjp);
