#include "ir/graph/emit.h"

#include "ir/value/convert.h"

Expr *ir_scalar(Builder *b, DType dtype, double value)
{
    require(dtype_in(dtype, TENSOR_TYPES & ~DT_SET(DT_STRING)), "expected numbers, got %s",
            dtype_name(dtype));
    uint64_t element;
    convert_elements(dtype, &element, DT_F64, &value, 1);
    return ir_constant(b, &(Tensor){dtype, SCALAR_SHAPE, &element});
}

Expr *ir_scalar_like(Builder *b, const Expr *like, double value)
{
    return ir_scalar(b, like->type.dtype, value);
}

Expr *ir_ints(Builder *b, const int64_t *values, int64_t count)
{
    return ir_constant(b, &(Tensor){DT_I64, SHAPE(count), (void *)values});
}

Expr *ir_cast(Builder *b, Expr *x, DType dtype)
{
    return x->type.dtype == dtype ? x : CALL_WITH(b, Cast, ATTRS(b, INT_ATTR("to", dtype)), x);
}

Expr *ir_transpose(Builder *b, Expr *x, const int64_t *perm, int rank)
{
    for (int axis = 0; axis < rank; axis++)
        if (perm[axis] != axis)
            return CALL_WITH(b, Transpose, ATTRS(b, INTS_ATTR("perm", perm, rank)), x);
    return x;
}

Expr *ir_concat(Builder *b, Expr *const *parts, int count, int axis)
{
    if (count == 1)
        return parts[0];
    return ir_call(b, OP(Concat), ATTRS(b, INT_ATTR("axis", axis)), parts, count, 1);
}

Expr *ir_slice(Builder *b, Expr *x, int axis, int64_t begin, int64_t end)
{
    const Shape *shape = &x->type.shape;
    if (begin == 0 && end >= 0 && axis >= 0 && axis < shape->rank && end == shape->dims[axis])
        return x;
    Expr *starts = ir_ints(b, &begin, 1), *ends = ir_ints(b, &end, 1), *axes = IR_INTS(b, axis);
    return CALL(b, Slice, x, starts, ends, axes);
}

Expr *ir_matmul(Builder *b, Expr *x, bool transpose_x, Expr *y, bool transpose_y)
{
    const Attrs *attrs = transpose_x ? ATTRS(b, INT_ATTR("transA", 1)) : NULL;
    if (transpose_y)
        attrs = ATTRS_WITH(b, attrs, INT_ATTR("transB", 1));
    return CALL_WITH(b, MatMul, attrs, x, y);
}

Expr *ir_reduce(Builder *b, const Op *op, Expr *x, unsigned axes, bool keep_dims)
{
    int64_t listed[MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (axes & 1u << axis)
            listed[count++] = axis;
    if (!count && (op == OP(ReduceSum) || op == OP(ReduceMean)))
        return x;
    const Attrs *attrs = ATTRS(b, INT_ATTR("keepdims", keep_dims));
    if (!count)
        attrs = ATTRS_WITH(b, attrs, INT_ATTR("noop_with_empty_axes", 1));
    return ir_call(b, op, attrs, EXPRS(x, ir_ints(b, listed, count)), 1);
}

Expr *ir_reshape(Builder *b, Expr *x, const Shape *shape)
{
    if (shape_equal(&x->type.shape, shape))
        return x;
    const Attrs *attrs = shape_count(shape) == 0 ? ATTRS(b, INT_ATTR("allowzero", 1)) : NULL;
    return CALL_WITH(b, Reshape, attrs, x, ir_ints(b, shape->dims, shape->rank));
}

Expr *ir_broadcast_to(Builder *b, Expr *x, const Shape *shape)
{
    if (shape_equal(&x->type.shape, shape))
        return x;
    return CALL(b, Expand, x, ir_ints(b, shape->dims, shape->rank));
}

Expr *ir_sum_to(Builder *b, Expr *x, const Shape *shape)
{
    const Shape *wide = &x->type.shape;
    int lead = wide->rank - shape->rank;
    unsigned axes = 0;
    for (int axis = 0; axis < wide->rank; axis++)
        if (wide->dims[axis] != 1 && (axis < lead || shape->dims[axis - lead] == 1))
            axes |= 1u << axis;
    return ir_reshape(b, ir_reduce(b, OP(ReduceSum), x, axes, true), shape);
}

Expr *ir_full(Builder *b, DType dtype, const Shape *shape, double value)
{
    return ir_broadcast_to(b, ir_scalar(b, dtype, value), shape);
}
