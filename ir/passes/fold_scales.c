/* An epilogue adds and multiplies in registers, so after a product or a convolution a Sub or a Div
 * by a constant becomes the Add or Mul that gives the same bits. Nothing is regrouped: that would
 * lose the difference of two large numbers, or move a value across the edge of a Floor. */
#include <math.h>

#include "ir/passes/pass.h"

static bool follows_anchor(const Expr *e, int links)
{
    if (e->kind != EXPR_CALL || e->op->fusion == FUSE_ANCHOR)
        return e->kind == EXPR_CALL;
    return links > 0 && (e->op == OP(Add) || e->op == OP(Mul)) &&
           (follows_anchor(e->args[0], links - 1) || follows_anchor(e->args[1], links - 1));
}

static bool has_exact_reciprocals(const Tensor *value)
{
    const float *numbers = value->data;
    for (int64_t i = 0, count = tensor_count(value); i < count; i++) {
        int exponent;
        if (fabsf(frexpf(numbers[i], &exponent)) != 0.5F || !isnormal(1 / numbers[i]))
            return false;
    }
    return true;
}

static Expr *fold_scale(Rewriter *r, Expr *e)
{
    enum { LINKS_BEFORE_LAST = 2 }; /* of an epilogue: an offset and a scale */
    if ((!is_call(e, OP(Sub)) && !is_call(e, OP(Div))) || e->type.dtype != DT_F32)
        return e;
    Expr *x = e->args[0], *constant = e->args[1];
    if (!constant->type.value || !follows_anchor(x, LINKS_BEFORE_LAST))
        return e;
    if (e->op == OP(Sub))
        return CALL(r->b, Add, x, CALL(r->b, Neg, constant));
    return has_exact_reciprocals(constant->type.value)
               ? CALL(r->b, Mul, x, CALL(r->b, Reciprocal, constant))
               : e;
}

const Pass pass_fold_scales = {"fold-scales", 2, fold_scale};
