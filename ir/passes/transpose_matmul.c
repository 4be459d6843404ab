/* A product reads either operand transposed at no cost, so it needs no Transpose before it. */
#include "ir/passes/pass.h"

static bool swaps_last_axes(const Expr *e)
{
    if (!is_call(e, OP(Transpose)))
        return false;
    Ints perm = attr_ints(e->attrs, "perm");
    if (perm.count < 2)
        return perm.count == 0 && e->type.shape.rank == 2;
    for (int64_t axis = 0; axis < perm.count - 2; axis++)
        if (perm.items[axis] != axis)
            return false;
    return perm.items[perm.count - 1] == perm.count - 2;
}

/* What `e` is the transpose of, or NULL. A 16-bit weight has a Cast after its Transpose. */
static Expr *untransposed(Builder *b, const Expr *e)
{
    if (is_call(e, OP(Cast)) && swaps_last_axes(e->args[0]) && is_constant(e->args[0]->args[0]))
        return ir_cast(b, e->args[0]->args[0], e->type.dtype);
    return swaps_last_axes(e) ? e->args[0] : NULL;
}

static Expr *absorb_transposes(Rewriter *r, Expr *e)
{
    if (!is_call(e, OP(MatMul)))
        return e;
    Expr *x = untransposed(r->b, e->args[0]), *y = untransposed(r->b, e->args[1]);
    if (!x && !y)
        return e;
    return ir_matmul(r->b, x ? x : e->args[0], !x != !attr_int(e->attrs, "transA", 0),
                     y ? y : e->args[1], !y != !attr_int(e->attrs, "transB", 0));
}

const Pass pass_transpose_matmul = {"transpose-matmul", 2, .rewrite = absorb_transposes};
