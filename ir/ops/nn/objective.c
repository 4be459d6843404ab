#include "ir/ops/nn/objective.h"

#include <inttypes.h>

#include "ir/ops/shared/algebra.h"

enum { VALUE_SHAPE, TARGETS };

static Shape without_ones(const Shape *shape)
{
    Shape kept = SCALAR_SHAPE;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] != 1)
            shape_append(&kept, shape->dims[axis]);
    return kept;
}

static bool fits(const Shape *given, const Shape *expected)
{
    Shape a = without_ones(given), b = without_ones(expected);
    return shape_equal(&a, &b);
}

/* Labels may go on past a row's end, as they do where they were padded to the longest text. */
static bool is_padded(const Shape *given, const Shape *expected)
{
    return given->rank == 2 && expected->rank == 2 && given->dims[0] == expected->dims[0] &&
           given->dims[1] > expected->dims[1];
}

static Shape shape_in(const Tensor *dims)
{
    Shape shape = SCALAR_SHAPE;
    for (int64_t i = 0; i < tensor_count(dims); i++)
        shape_append(&shape, tensor_int(dims, i));
    return shape;
}

static void infer_targets(const Infer *call)
{
    const Type *given = call->args[TARGETS];
    call->results[0].dtype = given->dtype;
    if (!call->args[VALUE_SHAPE]->value || !type_is_static(given))
        return;
    const char *name = attr_string(call->attrs, "of", "");
    bool are_labels = given->dtype == DT_I64;
    Shape value = shape_in(call->args[VALUE_SHAPE]->value), expected = value;
    if (are_labels) {
        if (value.rank == 0 || value.dims[value.rank - 1] < 2)
            raise_coded(
                ERR_INVALID, BAD_TARGETS,
                "cross_entropy needs two classes or more on the last axis, and '%s' has shape %s; "
                "one score is trained with mse",
                name, SHAPE_TEXT(&value));
        expected.rank--;
    }
    if (!fits(&given->shape, &expected) && !(are_labels && is_padded(&given->shape, &expected)))
        raise_coded(ERR_INVALID, BAD_TARGETS,
                    "'%s' has shape %s, so the %s need the shape %s, not %s", name,
                    SHAPE_TEXT(&value), are_labels ? "labels" : "targets", SHAPE_TEXT(&expected),
                    SHAPE_TEXT(&given->shape));
    call->results[0].shape = expected;
}

static void eval_targets(const Eval *call)
{
    const Tensor *given = call->args[TARGETS], *result = &call->results[0];
    if (given->dtype != DT_I64) {
        bulk_copy(result->data, given->data, tensor_bytes(result));
        return;
    }
    const char *name = attr_string(call->attrs, "of", "");
    int64_t classes = tensor_int(call->args[VALUE_SHAPE], result->shape.rank);
    bool has_more = tensor_count(given) > tensor_count(result);
    int64_t stride = has_more ? given->shape.dims[1] : 1, *to = result->data;
    int64_t length = has_more ? result->shape.dims[1] : 1;
    for (int64_t i = 0, count = tensor_count(given); i < count; i++) {
        int64_t label = ((const int64_t *)given->data)[i];
        bool is_inside = i % stride < length;
        if (is_inside ? label == NO_LABEL : label != NO_LABEL && label != SKIPPED_LABEL)
            raise_coded(ERR_INVALID, BAD_TARGETS,
                        "an item has too %s labels: '%s' has %" PRId64 " rows for it",
                        is_inside ? "few" : "many", name,
                        result->shape.dims[result->shape.rank - 1]);
        if (is_inside && label != SKIPPED_LABEL && (label < 0 || label >= classes))
            raise_coded(ERR_INVALID, BAD_TARGETS,
                        "a label is %" PRId64 ", but '%s' has the classes 0 to %" PRId64, label,
                        name, classes - 1);
        if (is_inside)
            *to++ = label;
    }
}

/* The labels or targets, checked against the value that they are for and shaped like it. */
DEFINE_OP(Targets, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"shape", DT_SET(DT_I64)}, {"targets", DT_SET(DT_I64) | DT_SET(DT_F32)}),
          .attrs = ATTR_SPECS({"of", ATTR_STRING}), .shape_args = ARG_BIT(VALUE_SHAPE),
          .precision = EVAL_NATIVE, .infer = infer_targets, .eval = eval_targets);

static Expr *over_all(Builder *b, const Op *reduction, Expr *x)
{
    return ir_call(b, reduction, ATTRS(b, INT_ATTR("keepdims", 0)), &x, 1, 1);
}

Objective ir_objective(Builder *b, LossKind kind, Expr *value, Expr *targets)
{
    const char *name = value->name ? value->name : "";
    require(dtype_in(value->type.dtype, FLOAT_TYPES), "loss: '%s' is %s, expected a float tensor",
            name, dtype_name(value->type.dtype));
    Expr *x = ir_widen(b, value);
    if (kind != LOSS_VALUE)
        targets = CALL_WITH(b, Targets, ATTRS(b, STRING_ATTR("of", name)), CALL(b, Shape, value),
                            targets);
    if (kind == LOSS_MSE)
        x = ir_square(b, ir_sub(b, x, ir_cast(b, targets, x->type.dtype)));
    if (kind != LOSS_CROSS_ENTROPY)
        return (Objective){over_all(b, OP(ReduceMean), x), CALL(b, Size, value)};
    Expr *rows = CALL_WITH(b, Flatten, ATTRS(b, INT_ATTR("axis", -1)), x);
    Expr *labels = CALL(b, Reshape, targets, IR_INTS(b, -1));
    Expr *counts = ir_cast(b, CALL(b, Not, ir_equals(b, labels, SKIPPED_LABEL)), DT_I64);
    const Attrs *skipping = ATTRS(b, INT_ATTR("ignore_index", SKIPPED_LABEL));
    return (Objective){CALL_WITH(b, SoftmaxCrossEntropyLoss, skipping, rows, labels),
                       over_all(b, OP(ReduceSum), counts)};
}
