#include "ir/passes/coded_weights.h"

#include "ir/ops/quantized/bnb4.h"
#include "ir/ops/shared/elements.h"

#define CODE_TYPES (DT_SET(DT_U8) | DT_SET(DT_I8) | MINIINT_TYPES)

/* The file's weight, of one of these types, whose numbers `e` has in the same order. */
static Weight *weight_behind(const Builder *b, const Expr *e, DTypeSet types)
{
    while (e->kind == EXPR_CALL &&
           (e->op->fusion == FUSE_VIEW || (e->op == OP(Cast) && e->type.dtype == DT_F32 &&
                                           dtype_in(e->args[0]->type.dtype, HALF_TYPES))))
        e = e->args[0];
    return is_constant(e) && dtype_in(e->type.dtype, types) &&
                   weight_is_common(b->weights, e->weight)
               ? e->weight
               : NULL;
}

/* The scales must run along the first axis or the last. */
static bool lay_out_scales(const Expr *call, Coding *c)
{
    const Shape *shape = &call->type.shape;
    size_t count = (size_t)shape_count(shape);
    if (shape_count(&call->args[CODING_SCALES]->type.shape) == 1) {
        *c = (Coding){.rows = 1, .columns = count, .row_block = 1, .column_block = count};
        return true;
    }
    int axis = axis_in(attr_int(call->attrs, "axis", 1), shape->rank);
    size_t length = (size_t)shape->dims[axis], others = count / length;
    size_t block = MIN((size_t)attr_int(call->attrs, "block_size", 0), length);
    size_t along = block ? block : 1, across = block ? 1 : others;
    if (axis == 0)
        *c =
            (Coding){.rows = length, .columns = others, .row_block = along, .column_block = across};
    else
        *c =
            (Coding){.rows = others, .columns = length, .row_block = across, .column_block = along};
    return axis == 0 || axis == shape->rank - 1;
}

bool coding_of_call(const Builder *b, const Expr *e, Coding *c)
{
    if (e->kind != EXPR_CALL || e->type.dtype != DT_F32 ||
        !IS_ONE_OF(e->op, OP(Cast), OP(DequantizeLinear), OP(DequantizeBnb4)) ||
        !shape_is_static(&e->type.shape) ||
        !weight_is_shareable(b->weights, DT_F32, &e->type.shape))
        return false;
    *c = e->op == OP(DequantizeBnb4) ? bnb4_coding(e->attrs) : (Coding){0};
    for (int part = 0; part < e->arg_count; part++)
        if (e->args[part] && !shape_is_static(&e->args[part]->type.shape))
            return false;
    if (e->op == OP(DequantizeLinear) && !lay_out_scales(e, c))
        return false;
    for (int part = 0; part < e->arg_count; part++) {
        DTypeSet types = e->op == OP(Cast)       ? HALF_TYPES
                         : part == CODING_SCALES ? DT_SET(DT_F32) | HALF_TYPES
                                                 : CODE_TYPES;
        if (e->args[part] && !(c->parts[part] = weight_behind(b, e->args[part], types)))
            return false;
    }
    return true;
}
