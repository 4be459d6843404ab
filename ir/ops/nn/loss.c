/* The two losses, on scores of shape [batch, classes, ...]. */
#include "ir/ops/math/reduce.h"
#include "ir/ops/shared/algebra.h"
#include "ir/ops/shared/arguments.h"

enum { SCORES, TARGET, CLASS_WEIGHTS };
enum { REDUCE_TO_MEAN, REDUCE_TO_SUM, REDUCE_NOT };
enum { CLASS_AXIS = 1 };

static int reduction_of(const Attrs *attrs)
{
    return ATTR_CHOICE(attrs, "reduction", "mean", "sum", "none");
}

static void loss_infer(const Infer *call)
{
    const Shape *scores = &call->args[SCORES]->shape, *target = &call->args[TARGET]->shape;
    infer_require_min_rank(call, SCORES, 2);
    if (scores->rank != UNKNOWN_RANK) {
        Shape expected = reduced_shape(scores, 1U << CLASS_AXIS, false);
        require(shape_compatible(target, &expected), "the target has shape %s, not %s",
                SHAPE_TEXT(target), SHAPE_TEXT(&expected));
        const Type *weights = call->args[CLASS_WEIGHTS];
        require(!weights || shape_compatible(&weights->shape, &SHAPE(scores->dims[CLASS_AXIS])),
                "there must be one weight for each class");
    }
    call->results[0].shape = reduction_of(call->attrs) == REDUCE_NOT ? *target : SCALAR_SHAPE;
    if (call->result_count > 1)
        call->results[1].shape = *scores;
}

static Expr *negative_log_likelihood(const Expansion *call, Expr *log_probabilities)
{
    Builder *b = call->b;
    Expr *target = ir_cast(b, call->args[TARGET], DT_I64), *ignored = NULL;
    const Shape *shape = &target->type.shape;
    if (attr_find(call->attrs, "ignore_index")) {
        ignored = CALL(b, Equal, target, IR_INTS(b, attr_int(call->attrs, "ignore_index", 0)));
        target = ir_fill_where(b, ignored, 0, target);
    }
    Shape column = reduced_shape(&log_probabilities->type.shape, 1U << CLASS_AXIS, true);
    Expr *chosen = CALL_WITH(b, GatherElements, ATTRS(b, INT_ATTR("axis", CLASS_AXIS)),
                             log_probabilities, ir_reshape(b, target, &column));
    Expr *weights = call->args[CLASS_WEIGHTS]
                        ? CALL(b, Gather, ir_widen(b, call->args[CLASS_WEIGHTS]), target)
                        : ir_full(b, chosen->type.dtype, shape, 1);
    Expr *losses = CALL(b, Neg, ir_mul(b, ir_reshape(b, chosen, shape), weights));
    if (ignored) {
        losses = ir_fill_where(b, ignored, 0, losses);
        weights = ir_fill_where(b, ignored, 0, weights);
    }

    int reduction = reduction_of(call->attrs);
    if (reduction == REDUCE_NOT)
        return losses;
    Expr *total = ir_sum_to(b, losses, &SCALAR_SHAPE);
    return reduction == REDUCE_TO_SUM ? total
                                      : ir_div(b, total, ir_sum_to(b, weights, &SCALAR_SHAPE));
}

static void loss_expand(const Expansion *call)
{
    Builder *b = call->b;
    DType dtype = call->args[SCORES]->type.dtype;
    Expr *x = ir_widen(b, call->args[SCORES]);
    if (call->op == OP(SoftmaxCrossEntropyLoss))
        x = CALL_WITH(b, LogSoftmax, ATTRS(b, INT_ATTR("axis", CLASS_AXIS)), x);
    call->results[0] = ir_cast(b, negative_log_likelihood(call, x), dtype);
    if (call->result_count > 1)
        call->results[1] = ir_cast(b, x, dtype);
}

#define LOSS(id, results)                                                                  \
    DEFINE_OP(id,                                                                          \
              .args = ARGS({"input", FLOAT_TYPES}, {"target", INDEX_TYPES},                \
                           {"weight", LIKE_ARG(0), ARG_OPTIONAL}),                         \
              .attrs = ATTR_SPECS({"reduction", ATTR_STRING}, {"ignore_index", ATTR_INT}), \
              .max_results = (results), .infer = loss_infer, .expand = loss_expand)

LOSS(NegativeLogLikelihoodLoss, 1);
LOSS(SoftmaxCrossEntropyLoss, 2);
