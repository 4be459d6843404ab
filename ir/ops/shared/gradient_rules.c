#include "ir/ops/shared/gradient_rules.h"

const Attrs *with_result_shape(Builder *b, const Attrs *base, const Shape *shape)
{
    return ATTRS_WITH(b, base, INTS_ATTR("result_shape", shape->dims, shape->rank));
}

void infer_told_shape(const Infer *call)
{
    Ints dims = attr_ints(call->attrs, "result_shape");
    call->results[0].shape = SCALAR_SHAPE;
    for (int64_t i = 0; i < dims.count; i++)
        shape_append(&call->results[0].shape, dims.items[i]);
}

void infer_like_leading_args(const Infer *call)
{
    for (int i = 0; i < call->result_count; i++)
        call->results[i] = tensor_type(call->args[i]->dtype, call->args[i]->shape);
}

Expr *reapply(const Backward *call, Expr *first, int count)
{
    Expr **args = arena_copy(call->b->arena, call->args, (size_t)count, sizeof(Expr *));
    args[0] = first;
    return ir_call(call->b, call->op, call->attrs, args, count, 1);
}

Expr *ir_positions(Builder *b, const Shape *shape)
{
    Expr *one = ir_scalar(b, DT_I64, 1);
    Expr *end = ir_scalar(b, DT_I64, (double)shape_count(shape) + 1);
    return ir_reshape(b, CALL(b, Range, one, end, one), shape);
}

Expr *ir_sum_by_position(Builder *b, Expr *dy, Expr *positions, const Shape *shape)
{
    int64_t places = shape_count(shape) + 1;
    Expr *sums =
        CALL_WITH(b, GatherGrad, with_result_shape(b, NULL, &SHAPE(places)), dy, positions);
    return ir_reshape(b, ir_slice(b, sums, 0, 1, places), shape);
}

void vjp_by_position(const Backward *call)
{
    const Shape *shape = &call->args[0]->type.shape;
    Expr *places = reapply(call, ir_positions(call->b, shape), call->arg_count);
    call->dx[0] = ir_sum_by_position(call->b, call->dy[0], places, shape);
}
