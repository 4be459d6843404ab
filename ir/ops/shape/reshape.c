/* Operators that give the same elements another shape, and those that only read a shape. */
#include "ir/ops/shape/reshape.h"

#include <string.h>

#include "ir/ops/shared/arguments.h"

void view_vjp(const Backward *call)
{
    call->dx[0] = ir_reshape(call->b, call->dy[0], &call->args[0]->type.shape);
}

/* A copy of a sequence could not grow in place. */
static void identity_expand(const Expansion *call)
{
    if (call->args[0]->type.dtype == DT_SEQUENCE)
        call->results[0] = call->args[0];
}

DEFINE_OP(Identity, VIEW, .args = ARGS({"input", VALUE_TYPES}), .infer = infer_like_first,
          .expand = identity_expand);

/* The product of the dimensions whose bit is not in `skipped`. A lone unknown keeps its name. */
static int64_t product_without(const Shape *shape, unsigned skipped)
{
    if (shape->rank == UNKNOWN_RANK)
        return UNKNOWN_DIM;
    int64_t product = 1;
    for (int i = 0; i < shape->rank; i++)
        if (!(skipped >> i & 1))
            product = product == 1 ? shape->dims[i] : dim_mul(product, shape->dims[i]);
    return product;
}

static void reshape_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    int64_t rank = infer_list_length(call, 1);
    if (rank < 0)
        return;
    Shape asked = call->results[0].shape = shape_of_rank(rank);
    if (rank > 0 && !call->args[1]->value)
        return;

    Shape *y = &call->results[0].shape;
    bool zero_copies = !attr_int(call->attrs, "allowzero", 0);
    unsigned copied = 0;
    int open = -1;
    for (int i = 0; i < y->rank; i++) {
        int64_t dim = y->dims[i] = asked.dims[i] = tensor_int(call->args[1]->value, i);
        require(dim >= -1, "'shape' holds the size %" PRId64, dim);
        if (dim == -1) {
            require(open < 0, "'shape' holds -1 more than once");
            open = i;
        } else if (dim == 0 && zero_copies) {
            require(x->rank == UNKNOWN_RANK || i < x->rank,
                    "'shape' copies axis %d, which %s does not have", i, SHAPE_TEXT(x));
            y->dims[i] = x->rank == UNKNOWN_RANK ? UNKNOWN_DIM : x->dims[i];
            copied |= 1u << i;
        }
    }
    if (open < 0) {
        int64_t have = product_without(x, 0), want = product_without(y, 0);
        require(have < 0 || want < 0 || have == want, "cannot reshape %s to %s", SHAPE_TEXT(x),
                SHAPE_TEXT(&asked));
        return;
    }
    /* Copied axes cancel, so they may be unknown or empty. */
    int64_t have = product_without(x, copied), rest = product_without(y, copied | 1u << open);
    require(rest > 0 && (have < 0 || have % rest == 0), "cannot reshape %s to %s", SHAPE_TEXT(x),
            SHAPE_TEXT(&asked));
    y->dims[open] = have >= 0 ? have / rest : UNKNOWN_DIM;
}

DEFINE_OP(Reshape, VIEW, .args = ARGS({"data", TENSOR_TYPES}, {"shape", INT64_ONLY}),
          .attrs = ATTR_SPECS({"allowzero", ATTR_INT}), .shape_args = ARG_BIT(1),
          .infer = reshape_infer);

static void flatten_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    call->results[0].shape = shape_of_rank(2);
    if (x->rank == UNKNOWN_RANK)
        return;
    int64_t given = attr_int(call->attrs, "axis", 1);
    unsigned front = (1u << (given == x->rank ? x->rank : axis_in(given, x->rank))) - 1;
    call->results[0].shape = SHAPE(product_without(x, ~front), product_without(x, front));
}

DEFINE_OP(Flatten, VIEW, .args = ARGS({"input", TENSOR_TYPES}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}), .infer = flatten_infer);

static void squeeze_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    bool every_unit_axis = !call->args[1] || infer_list_length(call, 1) == 0;
    if (x->rank == UNKNOWN_RANK ||
        (every_unit_axis ? !shape_is_static(x) : !infer_shape_args_known(call)))
        return;
    IntList axes = int_list(value_of(call->args[1]), "axes");
    unsigned dropped = 0;
    for (int i = 0; i < axes.count; i++)
        dropped |= 1u << axis_in(axes.items[i], x->rank);
    Shape y = SCALAR_SHAPE;
    for (int i = 0; i < x->rank; i++) {
        if (every_unit_axis ? x->dims[i] != 1 : !(dropped >> i & 1))
            shape_append(&y, x->dims[i]);
        else
            require(x->dims[i] < 0 || x->dims[i] == 1, "axis %d of %s is not of size 1", i,
                    SHAPE_TEXT(x));
    }
    call->results[0].shape = y;
}

DEFINE_OP(Squeeze, VIEW, .args = ARGS({"data", TENSOR_TYPES}, {"axes", INT64_ONLY, ARG_OPTIONAL}),
          .shape_args = ARG_BIT(1), .infer = squeeze_infer);

static void unsqueeze_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    int64_t added = infer_list_length(call, 1);
    if (x->rank == UNKNOWN_RANK || added < 0)
        return;
    Shape *y = &call->results[0].shape;
    *y = shape_of_rank(x->rank + added);
    if (!call->args[1]->value)
        return;
    IntList axes = int_list(call->args[1]->value, "axes");
    unsigned inserted = resolve_axes(&axes, y->rank);
    for (int i = 0, from = 0; i < y->rank; i++)
        y->dims[i] = inserted >> i & 1 ? 1 : x->dims[from++];
}

DEFINE_OP(Unsqueeze, VIEW, .args = ARGS({"data", TENSOR_TYPES}, {"axes", INT64_ONLY}),
          .shape_args = ARG_BIT(1), .infer = unsqueeze_infer);

static int clamp_axis(int64_t axis, int rank)
{
    return (int)(axis < 0 ? MAX(axis + rank, 0) : MIN(axis, rank));
}

static Shape selected_dims(const Attrs *attrs, const Shape *x)
{
    Shape part = SCALAR_SHAPE;
    int end = clamp_axis(attr_int(attrs, "end", x->rank), x->rank);
    for (int i = clamp_axis(attr_int(attrs, "start", 0), x->rank); i < end; i++)
        shape_append(&part, x->dims[i]);
    return part;
}

static void shape_infer(const Infer *call)
{
    call->results[0] = tensor_type(DT_I64, shape_of_rank(1));
    if (!infer_ranks_known(call))
        return;
    Shape part = selected_dims(call->attrs, &call->args[0]->shape);
    call->results[0].shape = SHAPE(part.rank);
    if (shape_is_static(&part))
        infer_set_ints(call, part.dims);
}

static void shape_eval(const Eval *call)
{
    Shape part = selected_dims(call->attrs, &call->args[0]->shape);
    memcpy(call->results[0].data, part.dims, tensor_bytes(&call->results[0]));
}

DEFINE_OP(Shape, .args = ARGS({"data", TENSOR_TYPES}),
          .attrs = ATTR_SPECS({"start", ATTR_INT}, {"end", ATTR_INT}), .flags = OP_SHAPE_ONLY,
          .precision = EVAL_NATIVE, .infer = shape_infer, .eval = shape_eval,
          .cost = COST_BY_SHAPES);

static void size_infer(const Infer *call)
{
    call->results[0] = tensor_type(DT_I64, SCALAR_SHAPE);
    if (shape_is_static(&call->args[0]->shape))
        infer_set_ints(call, &(int64_t){shape_count(&call->args[0]->shape)});
}

static void size_eval(const Eval *call)
{
    *(int64_t *)call->results[0].data = tensor_count(call->args[0]);
}

DEFINE_OP(Size, .args = ARGS({"data", TENSOR_TYPES}), .flags = OP_SHAPE_ONLY,
          .precision = EVAL_NATIVE, .infer = size_infer, .eval = size_eval, .cost = COST_BY_SHAPES);
