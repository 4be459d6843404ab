/* Drops operators that change nothing at these shapes, and merges runs of data movement. */
#include "ir/ops/shape/transpose.h"
#include "ir/passes/pass.h"

static bool is_all(const Expr *e, double number)
{
    const Tensor *value = e->type.value;
    for (int64_t i = 0; value && i < tensor_count(value); i++)
        if (tensor_double(value, i) != number)
            return false;
    return value;
}

static bool is_view(const Expr *e)
{
    return e->kind == EXPR_CALL && e->op->fusion == FUSE_VIEW &&
           dtype_in(e->type.dtype, TENSOR_TYPES) && e->type.dtype == e->args[0]->type.dtype;
}

/* The argument that is already the call's result, if one is. */
static Expr *unchanged_argument(const Expr *e)
{
    const Op *op = e->op;
    Expr *first = e->args[0], *second = call_arg(e, 1);
    double condition;
    if (op == OP(Where) && is_known_scalar(first, &condition)) {
        Expr *chosen = e->args[condition != 0 ? 1 : 2];
        return type_matches(&e->type, &chosen->type) ? chosen : NULL;
    }
    for (int i = 0; op == OP(Concat) && i < e->arg_count; i++)
        if (type_matches(&e->type, &e->args[i]->type))
            return e->args[i];
    if ((op == OP(Add) || op == OP(Mul)) && type_matches(&e->type, &second->type) &&
        is_all(first, op == OP(Mul)))
        return second;
    if (!type_matches(&e->type, &first->type))
        return NULL;
    bool idle = is_view(e) || op == OP(Cast) || op == OP(Expand) || op == OP(Tile) ||
                op == OP(Split) ||
                (op == OP(Slice) && (!call_arg(e, 4) || is_all(e->args[4], 1))) ||
                ((op == OP(Add) || op == OP(Sub) || op == OP(Pad)) && is_all(second, 0)) ||
                ((op == OP(Mul) || op == OP(Div) || op == OP(Pow)) && is_all(second, 1));
    return idle ? first : NULL;
}

static Expr *merge_transposes(Builder *b, Expr *e)
{
    int rank = e->type.shape.rank;
    int64_t outer[MAX_RANK], inner[MAX_RANK], both[MAX_RANK];
    transpose_perm(e->attrs, rank, outer);
    Expr *x = e->args[0];
    if (!is_call(x, OP(Transpose))) {
        for (int axis = 0; axis < rank; axis++)
            if (outer[axis] != axis)
                return e;
        return x;
    }
    transpose_perm(x->attrs, rank, inner);
    for (int axis = 0; axis < rank; axis++)
        both[axis] = inner[outer[axis]];
    return ir_transpose(b, x->args[0], both, rank);
}

static Expr *simplify(Rewriter *r, Expr *e)
{
    if (e->kind != EXPR_CALL || !call_arg(e, 0))
        return e;
    Expr *unchanged = unchanged_argument(e);
    if (unchanged)
        return unchanged;
    if (is_view(e) && is_view(e->args[0]))
        return ir_reshape(r->b, e->args[0]->args[0], &e->type.shape);
    return e->op == OP(Transpose) ? merge_transposes(r->b, e) : e;
}

const Pass pass_simplify = {"simplify", 2, simplify};
