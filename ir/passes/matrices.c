#include "ir/passes/matrices.h"

#include <math.h>

bool regroups_matrices(const Expr *e)
{
    if (e->kind != EXPR_CALL || e->op->fusion != FUSE_VIEW ||
        e->type.dtype != e->args[0]->type.dtype)
        return false;
    const Shape *to = &e->type.shape, *from = &e->args[0]->type.shape;
    return to->rank >= 2 && from->rank >= 2 && shape_is_static(from) &&
           from_end(to, 1) == from_end(from, 1) && from_end(to, 2) == from_end(from, 2);
}

bool swaps_last_axes(const Expr *e)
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

Expr *scaled_tensor(const Expr *e, double *scale)
{
    bool divides = is_call(e, OP(Div));
    for (int side = divides; (divides || is_call(e, OP(Mul))) && side < 2; side++) {
        double factor;
        Expr *tensor = e->args[!side];
        if (!is_known_scalar(e->args[side], &factor) ||
            !shape_equal(&tensor->type.shape, &e->type.shape))
            continue;
        /* Extreme factors stay where they are, lest moving them overflow the product. */
        factor = *scale * (divides ? 1 / factor : factor);
        if (!(fabs(factor) > 1e-6 && fabs(factor) < 1e6))
            continue;
        *scale = factor;
        return tensor;
    }
    return NULL;
}

bool is_matrix_product(const Expr *e)
{
    if (!is_call(e, OP(MatMul)) || e->type.dtype != DT_F32 || attr_int(e->attrs, "transA", 0))
        return false;
    for (int i = 0; i < 2; i++)
        if (e->args[i]->type.shape.rank < 2 || shape_count(&e->args[i]->type.shape) <= 0)
            return false;
    return true;
}
