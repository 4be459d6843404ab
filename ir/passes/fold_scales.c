/* Collapses per-channel arithmetic after a product or a convolution (a bias, BatchNormalization,
 * a layer scale) to at most one Mul and then one Add, which an epilogue applies in registers. The
 * weights stay as the file has them. */
#include <math.h>

#include "ir/passes/pass.h"

/* x * scale + shift, where either may be NULL. */
typedef struct {
    Expr *x, *scale, *shift;
} Affine;

typedef struct {
    Map affine_of; /* from an expression to its Affine */
} Scales;

/* The one axis, counted from the end, along which a constant varies: 0 for none, -1 for many. */
static int varying_axis(const Expr *e)
{
    const Shape *shape = &e->type.shape;
    int found = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] != 1)
            found = found ? -1 : shape->rank - axis;
    return found;
}

static bool is_channel_constant(const Expr *e, bool divides)
{
    const Tensor *value = e->type.value;
    if (!value || varying_axis(e) < 0)
        return false;
    const float *numbers = value->data;
    for (int64_t i = 0, count = tensor_count(value); i < count; i++)
        if (divides ? !isnormal(numbers[i]) : !isfinite(numbers[i]))
            return false;
    return true;
}

static bool along_same_axis(const Expr *held, const Expr *constant)
{
    return !held || !varying_axis(held) || !varying_axis(constant) ||
           varying_axis(held) == varying_axis(constant);
}

static Expr *apply(Builder *b, const Op *op, Expr *left, Expr *right)
{
    return ir_call(b, op, NULL, EXPRS(left, right), 1);
}

static Affine compose(Builder *b, Affine affine, const Op *op, Expr *constant)
{
    if (op == OP(Add) || op == OP(Sub)) {
        if (affine.shift)
            affine.shift = apply(b, op, affine.shift, constant);
        else
            affine.shift = op == OP(Add) ? constant : CALL(b, Neg, constant);
        return affine;
    }
    if (affine.scale)
        affine.scale = apply(b, op, affine.scale, constant);
    else
        affine.scale = op == OP(Mul) ? constant : CALL(b, Reciprocal, constant);
    if (affine.shift)
        affine.shift = apply(b, op, affine.shift, constant);
    return affine;
}

static Expr *fold_scale(Rewriter *r, Expr *e)
{
    Scales *scales = r->context;
    const Op *op = e->op;
    bool commutes = op == OP(Add) || op == OP(Mul);
    if (e->kind != EXPR_CALL || e->type.dtype != DT_F32 ||
        !(commutes || op == OP(Sub) || op == OP(Div)))
        return e;
    int side = commutes && e->args[0]->type.value ? 0 : 1;
    Expr *x = e->args[1 - side], *constant = e->args[side];
    const Affine *before = map_get(&scales->affine_of, x);
    bool is_anchor = x->kind == EXPR_CALL && x->op->fusion == FUSE_ANCHOR;
    if (!(before || is_anchor) || rewrite_uses(r, x) != 1 ||
        !shape_equal(&x->type.shape, &e->type.shape) ||
        !is_channel_constant(constant, op == OP(Div)) ||
        (before &&
         !(along_same_axis(before->scale, constant) && along_same_axis(before->shift, constant))))
        return e;

    Affine affine = compose(r->b, before ? *before : (Affine){x}, op, constant);
    bool in_form = commutes && (!before || (op == OP(Add) && !before->shift));
    if (!in_form) {
        e = affine.scale ? CALL(r->b, Mul, affine.x, affine.scale) : affine.x;
        e = affine.shift ? CALL(r->b, Add, e, affine.shift) : e;
    }
    map_put(r->scratch, &scales->affine_of, e, arena_copy(r->scratch, &affine, 1, sizeof affine));
    return e;
}

static Expr *fold_scales(PassContext *context, Expr *function)
{
    (void)function;
    return ir_rewrite(context->b, &context->walk, fold_scale, &(Scales){0});
}

const Pass pass_fold_scales = {"fold-scales", 2, .run = fold_scales};
