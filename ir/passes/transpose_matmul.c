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

static Expr *absorb_transposes(Rewriter *r, Expr *e)
{
    if (!is_call(e, OP(MatMul)))
        return e;
    Expr *x = e->args[0], *y = e->args[1];
    bool swaps_x = swaps_last_axes(x), swaps_y = swaps_last_axes(y);
    if (!swaps_x && !swaps_y)
        return e;
    return ir_matmul(r->b, swaps_x ? x->args[0] : x,
                     swaps_x != (attr_int(e->attrs, "transA", 0) != 0), swaps_y ? y->args[0] : y,
                     swaps_y != (attr_int(e->attrs, "transB", 0) != 0));
}

const Pass pass_transpose_matmul = {"transpose-matmul", 2, .rewrite = absorb_transposes};
