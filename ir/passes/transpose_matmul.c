/* A product reads either operand transposed at no cost, so it needs no Transpose before it. */
#include "ir/autodiff/gradient.h"
#include "ir/passes/matrices.h"
#include "ir/passes/pass.h"

/* What `e` is the transpose of, or NULL. A 16-bit weight has a Cast after its Transpose. */
static Expr *untransposed(Builder *b, const Expr *e)
{
    if (is_call(e, OP(Cast)) && swaps_last_axes(e->args[0]) && is_constant(e->args[0]->args[0]))
        return ir_cast(b, e->args[0]->args[0], e->type.dtype);
    return swaps_last_axes(e) ? e->args[0] : NULL;
}

/* Or folding would copy the weight for the gradient alone. */
static Expr *absorb_into_gradient(Builder *b, Expr *gradient, const Attrs *attrs)
{
    enum { DY = 3 };
    Expr *y = gradient_wants(gradient, 1) ? NULL : untransposed(b, gradient->args[1]), *dx[2];
    if (!y)
        return gradient;
    Expr *product = ir_matmul(b, gradient->args[0], attr_int(attrs, "transA", 0), y,
                              !attr_int(attrs, "transB", 0));
    ir_gradient(b, product, &gradient->args[DY], (bool[]){true, false}, dx);
    return dx[0];
}

static Expr *absorb_transposes(Rewriter *r, Expr *e)
{
    const Expr *forward = e->kind == EXPR_CALL ? gradient_forward(e) : NULL;
    if (is_call(forward, OP(MatMul)))
        return absorb_into_gradient(r->b, e, forward->attrs);
    if (!is_call(e, OP(MatMul)))
        return e;
    Expr *x = untransposed(r->b, e->args[0]), *y = untransposed(r->b, e->args[1]);
    if (!x && !y)
        return e;
    return ir_matmul(r->b, x ? x : e->args[0], !x != !attr_int(e->attrs, "transA", 0),
                     y ? y : e->args[1], !y != !attr_int(e->attrs, "transB", 0));
}

const Pass pass_transpose_matmul = {"transpose-matmul", 2, .rewrite = absorb_transposes};
