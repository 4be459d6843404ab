#include "task/margins.h"

#include "ir/graph/emit.h"

enum { MOST_DEPTH = 32, MOST_ARGUMENTS = 1 << 16 };

typedef struct {
    Builder *b;
    int allowance; /* a shared value is looked at once for each way to it */
} Undoing;

static Expr *undo(Undoing *u, const Expr *e, int depth);

static bool is_one(const Expr *e)
{
    double value;
    return is_known_scalar(e, &value) && value == 1;
}

static bool is_positive(const Expr *e)
{
    double value;
    return is_known_scalar(e, &value) && value > 0;
}

/* SOFTMAX_ZERO hides its zeros first, within the same node. */
static Expr *unmasked(const Expr *transform)
{
    Expr *x = transform->args[0];
    return is_call(x, OP(Where)) && x->origin.items == transform->origin.items ? x->args[1] : x;
}

/* The same Call on the margins of its first `count` arguments. */
static Expr *undo_arguments(Undoing *u, const Expr *call, int count, int depth)
{
    Expr **args = arena_copy(u->b->arena, call->args, (size_t)call->arg_count, sizeof(Expr *));
    for (int i = 0; i < count; i++) {
        args[i] = undo(u, call->args[i], depth + 1);
        if (!args[i])
            return NULL;
        args[i] = ir_cast(u->b, args[i], call->args[i]->type.dtype);
    }
    return ir_call(u->b, call->op, call->attrs, args, call->arg_count, 1);
}

/* NULL if there is nothing to undo. */
static Expr *undo(Undoing *u, const Expr *e, int depth)
{
    if (e->kind != EXPR_CALL || !dtype_in(e->type.dtype, FLOAT_TYPES) || depth == MOST_DEPTH ||
        u->allowance < e->arg_count)
        return NULL;
    u->allowance -= e->arg_count;
    Builder *b = u->b;
    const Op *op = e->op;
    if (IS_ONE_OF(op, OP(Softmax), OP(LogSoftmax), OP(Sigmoid), OP(Probit), OP(Exp)))
        return unmasked(e);
    /* XGBoost's export applies the intercept of a logarithmic link last. */
    if (op == OP(Mul) && is_call(e->args[0], OP(Exp)) && is_positive(e->args[1]))
        return CALL(b, Add, e->args[0]->args[0], CALL(b, Log, e->args[1]));
    if (IS_ONE_OF(op, OP(Normalizer), OP(LpNormalization))) {
        Expr *inner = undo(u, e->args[0], depth + 1);
        return inner ? inner : ir_cast(b, e->args[0], e->type.dtype);
    }
    /* These two make one class's probability of the other's. */
    if (op == OP(Sub) && is_one(e->args[0]) && e->args[0]->type.shape.rank <= 1) {
        Expr *other = undo(u, e->args[1], depth + 1);
        return other ? CALL(b, Neg, other) : NULL;
    }
    if (op == OP(CouplePairs) && attr_int(e->attrs, "classes", 0) == 2) {
        Expr *first = undo(u, e->args[0], depth + 1);
        return first ? ir_concat(b, EXPRS(first, CALL(b, Neg, first)), 1) : NULL;
    }
    if (op == OP(Concat))
        return undo_arguments(u, e, e->arg_count, depth);
    bool moves = op->fusion == FUSE_VIEW ||
                 IS_ONE_OF(op, OP(Cast), OP(Slice), OP(Gather), OP(ArrayFeatureExtractor)) ||
                 (IS_ONE_OF(op, OP(Mul), OP(Div)) && is_one(e->args[1]));
    return moves ? undo_arguments(u, e, 1, depth) : NULL;
}

Expr *margins_of(Builder *b, Expr *scores)
{
    Expr *margins = undo(&(Undoing){b, MOST_ARGUMENTS}, scores, 0);
    return margins ? margins : scores;
}
