/* Makes one operator of an activation that an exporter spelled out: x times a gate of x. The
 * arithmetic is multiplied out first, so the order and grouping of its terms do not matter. */
#include <math.h>

#include "ir/passes/pass.h"

enum { MAX_DEGREE = 3, MAX_DEPTH = 6, SEARCH_DEPTH = 4 };

/* at[i][j] is the coefficient of x^i gate^j. */
typedef struct {
    double at[MAX_DEGREE + 1][2];
} Polynomial;

typedef struct {
    Expr *product, *x, *gate;
} Candidate;

static bool is_arithmetic(const Expr *e)
{
    return is_call(e, OP(Mul)) || is_call(e, OP(Add)) || is_call(e, OP(Div)) ||
           is_call(e, OP(Sub)) || is_call(e, OP(Pow));
}

static bool multiply(Polynomial *p, const Polynomial *q)
{
    const Polynomial left = *p;
    *p = (Polynomial){0};
    for (int a = 0; a < 2 * (MAX_DEGREE + 1); a++) {
        for (int b = 0; b < 2 * (MAX_DEGREE + 1); b++) {
            double term = left.at[a / 2][a % 2] * q->at[b / 2][b % 2];
            int i = a / 2 + b / 2, j = a % 2 + b % 2;
            if (term == 0)
                continue;
            if (i > MAX_DEGREE || j > 1)
                return false;
            p->at[i][j] += term;
        }
    }
    return true;
}

static bool multiply_out(const Candidate *c, const Expr *e, int depth, Polynomial *p)
{
    *p = (Polynomial){0};
    if (e == c->x || e == c->gate) {
        p->at[e == c->x][e == c->gate] = 1;
        return true;
    }
    /* A constant of a higher rank would change the shape. */
    if (is_known_scalar(e, &p->at[0][0]))
        return e->type.shape.rank <= MAX(c->x->type.shape.rank, 0);
    Polynomial q;
    if (depth == MAX_DEPTH || !is_arithmetic(e) || !multiply_out(c, e->args[0], depth + 1, p) ||
        !multiply_out(c, e->args[1], depth + 1, &q))
        return false;
    if (e->op == OP(Mul))
        return multiply(p, &q);
    if (e->op == OP(Add) || e->op == OP(Sub)) {
        for (int i = 0; i <= MAX_DEGREE; i++)
            for (int j = 0; j < 2; j++)
                p->at[i][j] += e->op == OP(Add) ? q.at[i][j] : -q.at[i][j];
        return true;
    }
    double number;
    if (!is_known_scalar(e->args[1], &number))
        return false;
    if (e->op == OP(Div))
        return multiply(p, &(Polynomial){{{1 / number}}});
    q = *p;
    return (number == 2 || number == 3) && multiply(p, &q) && (number == 2 || multiply(p, &q));
}

/* A 16-bit model holds the constants only as exactly as its type can. */
static bool is_near(const Expr *e, double value, double wanted)
{
    DType dtype = e->type.dtype;
    double error = dtype == DT_F16 ? 0x1p-11 : dtype == DT_BF16 ? 0x1p-8 : 2e-6;
    return fabs(value - wanted) <= error * fabs(wanted);
}

static bool equals(const Candidate *c, const Expr *e, Polynomial wanted)
{
    Polynomial p;
    if (!multiply_out(c, e, 0, &p))
        return false;
    for (int i = 0; i <= MAX_DEGREE; i++)
        if (!is_near(e, p.at[i][0], wanted.at[i][0]) || !is_near(e, p.at[i][1], wanted.at[i][1]))
            return false;
    return true;
}

/* Whether the product is x (offset + slope gate(shift + linear x + cubic x^3)). */
static bool has_form(const Candidate *c, double offset, double slope, double shift, double linear,
                     double cubic)
{
    return equals(c, c->product, (Polynomial){{{0}, {offset, slope}}}) &&
           equals(c, c->gate->args[0], (Polynomial){{{shift}, {linear}, {0}, {cubic}}});
}

static bool is_relu6(const Expr *e)
{
    double low, high;
    return is_call(e, OP(Clip)) && e->arg_count == 3 && e->args[1] &&
           is_known_scalar(e->args[1], &low) && is_known_scalar(e->args[2], &high) && low == 0 &&
           high == 6;
}

static bool is_gate(const Expr *e)
{
    if (is_call(e, OP(HardSigmoid)))
        return is_near(e, attr_float(e->attrs, "alpha", 0.2F), 1.0 / 6) &&
               attr_float(e->attrs, "beta", 0.5F) == 0.5F;
    return is_call(e, OP(Erf)) || is_call(e, OP(Tanh)) || is_call(e, OP(Sigmoid)) || is_relu6(e);
}

static Expr *activation_of(Builder *b, const Candidate *c)
{
    const double root_two_over_pi = M_2_SQRTPI * M_SQRT1_2;
    const Op *gate = c->gate->op;
    if (gate == OP(Erf) && has_form(c, 0.5, 0.5, 0, M_SQRT1_2, 0))
        return CALL(b, Gelu, c->x);
    if (gate == OP(Tanh) && has_form(c, 0.5, 0.5, 0, root_two_over_pi, 0.044715 * root_two_over_pi))
        return CALL_WITH(b, Gelu, ATTRS(b, STRING_ATTR("approximate", "tanh")), c->x);
    if (gate == OP(Sigmoid) && has_form(c, 0, 1, 0, 1, 0))
        return CALL(b, Swish, c->x);
    if ((gate == OP(HardSigmoid) && has_form(c, 0, 1, 0, 1, 0)) ||
        (gate == OP(Clip) && has_form(c, 0, 1.0 / 6, 3, 1, 0)))
        return CALL(b, HardSwish, c->x);
    return NULL;
}

/* Tries each operand near the product as the gate, and then each as x. */
static Expr *search(Builder *b, Candidate c, Expr *e, int depth)
{
    if (!c.gate && is_gate(e))
        return search(b, (Candidate){c.product, NULL, e}, c.product, 0);
    c.x = e;
    bool may_be_x = c.gate && depth > 0 && e != c.gate && !is_constant(e) &&
                    e->type.dtype == c.product->type.dtype;
    Expr *found = may_be_x ? activation_of(b, &c) : NULL;
    for (int i = 0; !found && depth < SEARCH_DEPTH && is_arithmetic(e) && i < 2; i++)
        found = search(b, c, e->args[i], depth + 1);
    return found;
}

static Expr *recompose_activation(Rewriter *r, Expr *e)
{
    if (!dtype_in(e->type.dtype, DT_SET(DT_F32) | HALF_TYPES) ||
        (!is_call(e, OP(Mul)) && !is_call(e, OP(Div))))
        return e;
    Expr *found = search(r->b, (Candidate){e}, e, 0);
    return found ? found : e;
}

const Pass pass_recompose_activations = {"recompose-activations", 2,
                                         .rewrite = recompose_activation};
