/* Makes one operator of a LayerNorm or an RMSNorm that an exporter spelled out. The division by
 * the deviation becomes a bare normalisation, which then takes in the scale and the bias. */
#include "ir/passes/pass.h"

static bool is_number(const Expr *e, double wanted)
{
    double value;
    return is_known_scalar(e, &value) && value == wanted && e->type.shape.rank <= 1;
}

/* For a mean over the last n axes that keeps them, -n; else 0. */
static int trailing_mean_axis(const Expr *e)
{
    if (!is_call(e, OP(ReduceMean)) || !attr_int(e->attrs, "keepdims", 1) || e->arg_count < 2)
        return 0;
    const Tensor *axes = e->args[1]->type.value;
    int64_t count = axes ? tensor_count(axes) : 0, rank = e->args[0]->type.shape.rank;
    unsigned seen = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t axis = tensor_int(axes, i);
        if (axis >= 0 && axis < rank)
            axis -= rank;
        if (axis >= 0 || axis < -MIN(count, MAX_RANK))
            return 0;
        seen |= 1U << -axis;
    }
    return __builtin_popcount(seen) == count ? (int)-count : 0;
}

/* v, if e is the root of v (for a power of 0.5) or one over it (for -0.5). */
static Expr *radicand(const Expr *e, double power)
{
    if (is_call(e, OP(Pow)) && is_number(e->args[1], power))
        return e->args[0];
    if (power > 0)
        return is_call(e, OP(Sqrt)) ? e->args[0] : NULL;
    if (is_call(e, OP(Reciprocal)))
        return radicand(e->args[0], -power);
    return is_call(e, OP(Div)) && is_number(e->args[0], 1) ? radicand(e->args[1], -power) : NULL;
}

static bool is_square_of(const Expr *e, const Expr *x)
{
    return (is_call(e, OP(Pow)) && e->args[0] == x && is_number(e->args[1], 2)) ||
           (is_call(e, OP(Mul)) && e->args[0] == x && e->args[1] == x);
}

/* x / sqrt(variance), if `variance` is the mean of x's squares plus a number. */
static Expr *normalization_of(Builder *b, Expr *x, const Expr *variance)
{
    for (int side = 0; is_call(variance, OP(Add)) && side < 2; side++) {
        const Expr *mean = variance->args[side], *small = variance->args[!side];
        double epsilon;
        int axis = trailing_mean_axis(mean);
        if (!axis || !is_square_of(mean->args[0], x) || !is_known_scalar(small, &epsilon) ||
            small->type.shape.rank > MAX(x->type.shape.rank, 1))
            continue;
        const Attrs *attrs =
            ATTRS(b, INT_ATTR("axis", axis), FLOAT_ATTR("epsilon", (float)epsilon));
        Expr *one = ir_scalar(b, DT_F32, 1);
        if (is_call(x, OP(Sub)) && trailing_mean_axis(x->args[1]) == axis &&
            x->args[1]->args[0] == x->args[0])
            return CALL_WITH(b, LayerNormalization, attrs, x->args[0], one);
        return CALL_WITH(b, RMSNormalization, attrs, x, one);
    }
    return NULL;
}

/* Whether `e` is a constant with one number for each element of the norm's rows. */
static bool spans_row(const Expr *norm, const Expr *e)
{
    const Shape *shape = &norm->type.shape, *own = &e->type.shape;
    if (!is_constant(e) || shape->rank < own->rank)
        return false;
    int first = axis_in(attr_int(norm->attrs, "axis", -1), shape->rank),
        missing = shape->rank - own->rank;
    for (int axis = MIN(first, missing); axis < shape->rank; axis++)
        if (axis < missing || own->dims[axis - missing] != (axis < first ? 1 : shape->dims[axis]))
            return false;
    return true;
}

static Expr *absorb_affine(Rewriter *r, const Expr *e, const Expr *norm, Expr *other)
{
    bool centres = is_call(norm, OP(LayerNormalization));
    if ((!centres && !is_call(norm, OP(RMSNormalization))) || norm->arg_count != 2 ||
        rewrite_uses(r, norm) != 1 || norm->type.shape.rank < 1 ||
        norm->args[0]->type.dtype != DT_F32 || !spans_row(norm, other))
        return NULL;
    if (e->op == OP(Mul) && is_number(norm->args[1], 1))
        return ir_call(r->b, norm->op, norm->attrs, EXPRS(norm->args[0], other), 1);
    if (e->op == OP(Add) && centres)
        return ir_call(r->b, norm->op, norm->attrs, EXPRS(norm->args[0], norm->args[1], other), 1);
    return NULL;
}

static Expr *recompose_norm(Rewriter *r, Expr *e)
{
    if (e->kind != EXPR_CALL || e->type.dtype != DT_F32)
        return e;
    Expr *found = NULL;
    if (e->op == OP(Div))
        found = normalization_of(r->b, e->args[0], radicand(e->args[1], 0.5));
    for (int side = 0; !found && side < 2 && (e->op == OP(Mul) || e->op == OP(Add)); side++) {
        found = absorb_affine(r, e, e->args[side], e->args[!side]);
        if (!found && e->op == OP(Mul))
            found = normalization_of(r->b, e->args[side], radicand(e->args[!side], -0.5));
    }
    return found ? found : e;
}

const Pass pass_recompose_norms = {"recompose-norms", 2, .rewrite = recompose_norm};
